//! What a user asks to be run.

use crate::ids::{Digest, JobId};
use crate::location::Location;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What one `--input` lets a job read: all that lies at `base` and matches `glob`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// A file or a directory.
    pub base: Location,
    /// Relative to the base. Empty for everything.
    pub glob: String,
}

impl std::fmt::Display for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.base.join(&self.glob).fmt(f)
    }
}

/// A job's command line. Its inputs are locations until the coordinator has checked them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec<Input = Grant> {
    /// Unique in a store.
    pub id: JobId,
    /// The component's file name, for people.
    pub name: String,
    /// The hash under which the component is stored.
    pub component: Digest,
    /// All that the job may read.
    pub inputs: Vec<Input>,
    /// All that the job may write.
    pub outputs: Vec<Location>,
    /// Whether outputs may replace earlier part files.
    pub overwrite: bool,
    /// The bytes that a task may add to an instance's memory.
    pub memory: u64,
    /// Whether NaNs are canonical even if all workers are alike.
    pub portable_floats: bool,
    /// How long the job may take.
    pub timeout: Option<Duration>,
    /// How long the job's code may run without reading or writing anything.
    pub stall_timeout: Duration,
    /// What follows `--`.
    pub args: Vec<String>,
}

impl JobSpec<Location> {
    /// The job with its places checked.
    pub fn granted(self, inputs: Vec<Grant>, outputs: Vec<Location>) -> JobSpec {
        let Self {
            id,
            name,
            component,
            overwrite,
            memory,
            portable_floats,
            timeout,
            stall_timeout,
            args,
            ..
        } = self;
        JobSpec {
            id,
            name,
            component,
            inputs,
            outputs,
            overwrite,
            memory,
            portable_floats,
            timeout,
            stall_timeout,
            args,
        }
    }
}

/// How a job keeps its floating-point results the same on all its workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Floats {
    /// Every NaN is made canonical, which costs time.
    Portable,
    /// It runs only on this CPU family.
    Native(String),
}

/// What a worker has to offer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// For people.
    pub name: String,
    /// The CPU family, such as `x86_64`.
    pub cpu: String,
    /// The cores that it may use.
    pub cores: u32,
    /// How many tasks it runs at once.
    pub slots: u32,
    /// The bytes that it may use.
    pub memory: u64,
}

impl Machine {
    /// What a task needs, with the host's buffers, for a job's `--memory`.
    pub fn footprint(task_memory: u64) -> u64 {
        task_memory + task_memory / 2
    }

    /// How many of a job's tasks it can run at once.
    pub fn slots_for(&self, task_memory: u64) -> u32 {
        (self.memory / Self::footprint(task_memory).max(1)).min(self.slots.into()) as u32
    }
}
