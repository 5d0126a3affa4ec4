//! What users are told about jobs and workers. This is also the JSON of the API and of `--json`.

use crate::contract::Site;
use crate::failure::Failure;
use crate::ids::JobId;
use crate::spec::Machine;
use crate::task::Metrics;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// No worker can run it yet.
    Waiting,
    /// `main` has not ended.
    Running,
    /// Its outputs are being published.
    Committing,
    /// Its outputs are complete.
    Succeeded,
    /// It has left its outputs as they were.
    Failed,
    /// Somebody stopped it, which left its outputs as they were.
    Cancelled,
}

impl State {
    /// Whether the job is over.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A job in a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSummary {
    /// Its id.
    pub id: JobId,
    /// Its component's file name.
    pub name: String,
    /// The name of the token that submitted it.
    pub owner: String,
    /// Where it is in its life.
    pub state: State,
    /// When it was submitted, in milliseconds since 1970.
    pub submitted_ms: u64,
    /// How long it has taken.
    pub elapsed_ms: u64,
    /// Its tasks that have finished.
    pub tasks_done: u64,
}

impl JobSummary {
    /// When it was submitted, in UTC.
    pub fn submitted(&self) -> String {
        humantime::format_rfc3339_seconds(
            std::time::UNIX_EPOCH + std::time::Duration::from_millis(self.submitted_ms),
        )
        .to_string()
    }
}

/// A job in full.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobStatus {
    /// As in a list.
    pub job: JobSummary,
    /// Why it is not getting on, if it is not.
    pub waiting_for: Option<String>,
    /// Its latest stages.
    pub stages: Vec<StageStatus>,
    /// The cost of all its tasks.
    pub totals: Metrics,
    /// Accumulators and skipped records, by name.
    pub reports: Vec<(String, String)>,
    /// What could make it faster.
    pub advice: Vec<String>,
    /// Why it failed.
    pub failure: Option<Failure>,
}

/// A stage of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageStatus {
    /// Counts from 1.
    pub number: u32,
    /// The operator that ends it.
    pub site: Site,
    /// The stages whose results it reads.
    pub parents: Vec<u32>,
    /// All its tasks.
    pub tasks: u32,
    /// Those that have finished.
    pub done: u32,
    /// Those that are running.
    pub running: u32,
    /// Attempts that failed or were lost.
    pub retries: u32,
    /// When it started, in milliseconds after the job.
    pub started_ms: u64,
    /// How long it has taken.
    pub elapsed_ms: u64,
    /// The time of its median task.
    pub median_micros: u64,
    /// Its slowest task, finished or not.
    pub slowest: Option<TaskTime>,
    /// The cost of its tasks.
    pub metrics: Metrics,
}

impl StageStatus {
    /// The headings of [`cells`](Self::cells).
    pub const COLUMNS: [&str; 12] = [
        "Stage",
        "Source",
        "Tasks",
        "Time",
        "Median",
        "Slowest",
        "Skew",
        "Read",
        "Written",
        "Spilled",
        "Cache hits",
        "Replay",
    ];

    /// The stage as a row of a table.
    pub fn cells(&self) -> [String; 12] {
        let size =
            |bytes| if bytes == 0 { "-".into() } else { bytesize::ByteSize(bytes).to_string() };
        let Metrics { cache_hits: hits, cache_misses: misses, .. } = self.metrics;
        let retried =
            if self.retries > 0 { format!(", {} retried", self.retries) } else { String::new() };
        [
            self.number.to_string(),
            self.site.to_string(),
            format!("{}/{}{retried}", self.done, self.tasks),
            duration(self.elapsed_ms * 1000),
            duration(self.median_micros),
            self.slowest.as_ref().map_or("-".into(), |task| {
                format!("{} (task {}.{})", duration(task.micros), task.stage, task.index)
            }),
            if self.done > 0 { format!("{:.1}x", self.skew()) } else { "-".into() },
            size(self.metrics.input_bytes + self.metrics.shuffle_read_bytes),
            size(self.metrics.output_bytes + self.metrics.shuffle_written_bytes),
            size(self.metrics.spilled_bytes),
            if hits + misses == 0 { "-".into() } else { format!("{hits}/{}", hits + misses) },
            duration(self.metrics.replay_micros),
        ]
    }

    /// How many times the median task's time the slowest took.
    pub fn skew(&self) -> f64 {
        self.slowest
            .as_ref()
            .map_or(1.0, |task| task.micros as f64 / self.median_micros.max(1) as f64)
    }
}

/// When and where a task ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskTime {
    /// Its stage's number.
    pub stage: u32,
    /// Its number in the stage.
    pub index: u32,
    /// The worker's name.
    pub worker: Arc<str>,
    /// When it started, in microseconds after the job.
    pub started_micros: u64,
    /// How long it took.
    pub micros: u64,
}

/// A connected worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerStatus {
    /// What it has.
    pub machine: Machine,
    /// Tasks that it has been given and has not finished.
    pub running: u32,
    /// Tasks that it has finished.
    pub tasks_done: u64,
    /// `ready`, `draining` or `quarantined`.
    pub state: String,
}

/// A time in microseconds, as people read it.
pub fn duration(micros: u64) -> String {
    match micros {
        ..1000 => format!("{micros} µs"),
        1000..1_000_000 => format!("{} ms", micros / 1000),
        1_000_000..60_000_000 => format!("{:.1} s", micros as f64 / 1e6),
        _ => humantime::format_duration(std::time::Duration::from_secs(micros / 1_000_000))
            .to_string(),
    }
}
