//! The messages between the coordinator, workers and jobs' processes.
//!
//! They are postcard, which is positional: any change needs a new [`VERSION`].

use crate::contract::{Action, NodeId, Site, Tally};
use crate::failure::Failure;
use crate::ids::{AttemptId, JobId, TaskId};
use crate::journal::Entry;
use crate::location::Location;
use crate::plan::PlanChange;
use crate::spec::{Floats, JobSpec, Machine};
use crate::task::{Report, Task};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// Clients and workers send this in [`VERSION_HEADER`], and the coordinator refuses any other.
pub const VERSION: u32 = 1;
/// See [`VERSION`].
pub const VERSION_HEADER: &str = "wasmgrid-protocol";

/// How often each end of a link sends something.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a link may be silent before its other end counts as gone.
pub const SILENCE: Duration = Duration::from_secs(10);
/// How long a job process that is told to end may take to finish a request to the store.
pub const LAST_WORDS: Duration = Duration::from_secs(1);

/// From the coordinator to a worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToWorker {
    /// The first message: the store, and what its identity file says.
    Welcome(Location, String),
    /// Start a process for a job.
    Open(Arc<JobSpec>, Floats),
    /// Pass this to a job's process.
    Job(JobId, ToRunner),
    /// Kill a job's process, and say so.
    Close(JobId),
    /// The worker asked to drain, and now has nothing left to do.
    Drained,
}

/// From a worker to the coordinator.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromWorker {
    /// The first message, with the jobs whose processes it killed when it lost its last link.
    Hello(Machine, Vec<JobId>),
    /// From a job's process.
    Job(JobId, FromRunner),
    /// A job's process has ended: because it was closed, or for this reason.
    Closed(JobId, Option<Failure>),
    /// It wants no more work.
    Draining,
}

/// What a job's process is started with.
#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// The job.
    pub spec: Arc<JobSpec>,
    /// Its NaN mode.
    pub floats: Floats,
    /// The grid's store.
    pub store: Location,
    /// The worker.
    pub machine: Machine,
}

/// To a job's process.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToRunner {
    /// Keep this many entries of the journal, and add these.
    Journal(usize, Vec<Arc<Entry>>),
    /// Run `main` from the start. Of what it prints after the journal's end, drop this many bytes.
    StartDriver(AttemptId, u64),
    /// The journal now has the answer that the driver waits for.
    Resume,
    /// Run a task when a slot is free.
    Run(Box<Task>),
    /// Stop a task.
    Cancel(AttemptId),
    /// Free what is cached for these nodes.
    Uncache(Vec<NodeId>),
}

/// From a job's process.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromRunner {
    /// The driver has done something.
    Step(AttemptId, Step),
    /// The driver has failed.
    DriverFailed(AttemptId, Failure),
    /// A task has left its slot, and is still writing.
    Computed(AttemptId),
    /// A task has ended.
    Finished(AttemptId, Result<Box<Report>, Failure>),
    /// What a task printed, or `main` printed to stderr.
    Log(Option<TaskId>, Bytes),
    /// The process is not frozen. The worker keeps this to itself.
    Alive,
}

/// Something that the driver has done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// It has printed to stdout.
    Print(Bytes),
    /// It has made a journaled call, after doing these things since the last.
    Call(Effects, Call),
}

/// What the driver does between journaled calls. It reaches the coordinator with the next one, so
/// that a new driver does it again exactly when it was not recorded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Effects {
    /// To the plan.
    pub changes: Vec<PlanChange>,
    /// To accumulators.
    pub tallies: Vec<Tally>,
    /// To the closing summary.
    pub reports: Vec<(String, String)>,
}

/// A journaled call. The driver waits after all but the first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    /// One that the worker has answered itself.
    Answered(Arc<Entry>),
    /// An action, with its fingerprint.
    Start(u64, Action, Site),
    /// A read of an accumulator, with its fingerprint.
    Tallies(u64, u32),
    /// The end of a round of the loop at this place in the journal.
    EndRound(u32, Bytes),
    /// `main` has succeeded.
    Finish,
}
