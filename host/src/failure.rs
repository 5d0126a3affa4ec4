//! Why an attempt or a job ended badly. The cause stays typed all the way to the scheduler, which
//! decides by it what to try again.

use crate::contract::Site;
use crate::ids::TaskId;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Whose fault a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The job's code, input or settings. Trying again would not help.
    Job,
    /// The store, an input or an output did not answer.
    Storage,
    /// The worker's own disk or set-up.
    Worker,
    /// The job's process, or its worker, died.
    Crash,
    /// What this task wrote is missing or damaged.
    LostData(TaskId),
    /// Somebody asked for it to stop.
    Cancelled,
}

/// What went wrong, and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure(pub Box<Details>);

/// The contents of a [`Failure`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Details {
    /// Whose fault it is.
    pub cause: Cause,
    /// What happened.
    pub message: String,
    /// The line of the job's source.
    pub site: Option<Site>,
    /// The file and the place in it.
    pub input: Option<String>,
    /// The guest's innermost functions.
    pub backtrace: Vec<String>,
    /// The task, and what it was doing.
    pub task: Option<(TaskId, String)>,
    /// The name of the worker.
    pub worker: Option<String>,
}

impl Failure {
    /// A failure with no context yet.
    pub fn new(cause: Cause, message: impl ToString) -> Self {
        let message = message.to_string();
        Self(Box::new(Details {
            cause,
            message,
            site: None,
            input: None,
            backtrace: Vec::new(),
            task: None,
            worker: None,
        }))
    }

    /// A failure that is the job's own fault.
    pub fn job(message: impl ToString) -> Self {
        Self::new(Cause::Job, message)
    }

    /// A failure of the worker's own disk.
    pub fn local_disk(error: std::io::Error) -> Self {
        Self::new(Cause::Worker, format!("cannot use the worker's temporary directory: {error}"))
    }
}

impl std::ops::Deref for Failure {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl std::ops::DerefMut for Failure {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

impl From<crate::limits::Exceeded> for Failure {
    fn from(error: crate::limits::Exceeded) -> Self {
        Self::job(error)
    }
}

impl std::error::Error for Failure {}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(site) = &self.site {
            write!(f, "\n  source: {site}")?;
        }
        if let Some(input) = &self.input {
            write!(f, "\n   input: {input}")?;
        }
        if let Some((task, work)) = &self.task {
            write!(f, "\n    task: {task}, {work}")?;
        }
        if let Some(worker) = &self.worker {
            write!(f, "\n  worker: {worker}")?;
        }
        for (index, frame) in self.backtrace.iter().enumerate() {
            write!(f, "\n{:>9} {frame}", if index == 0 { "stack:" } else { "" })?;
        }
        Ok(())
    }
}
