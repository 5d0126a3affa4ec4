//! The stated limits. Past each, a job gets an error that names it.

use bytesize::ByteSize;

/// Files in one listing.
pub const INPUT_FILES: u64 = 10_000_000;
/// Partitions in a dataset.
pub const PARTITIONS: u64 = 1_000_000;
/// Workers of one coordinator.
pub const WORKERS: u64 = 10_000;
/// Actions, not counting those of finished `iterate` rounds.
pub const ACTIONS: u64 = 5000;
/// Nodes in a plan, and the dependencies between them.
pub const PLAN_NODES: u64 = 1_000_000;
/// Answers of all kinds in a journal, reads of the clock and of entropy included.
pub const JOURNAL_ENTRIES: u64 = 1_000_000;
/// The encoded answer of one action, and all that `main` prints.
pub const ANSWER_BYTES: u64 = 1 << 30;
/// A component file.
pub const COMPONENT_BYTES: u64 = 256 << 20;
/// The memory of `main`, which leaves room for a task's in 4 GiB.
pub const MAIN_MEMORY: u64 = 3 << 30;
/// What one task may print.
pub const TASK_LOG_BYTES: u64 = 16 << 20;
/// What all of a job's tasks may print.
pub const JOB_LOG_BYTES: u64 = 1 << 30;
/// What one task may add to accumulators.
pub const TALLY_BYTES: u64 = 16 << 20;
/// One message between processes.
pub const MESSAGE_BYTES: usize = 2 << 30;

/// The size of one record, for a job's `--memory`.
pub fn record_bytes(task_memory: u64) -> u64 {
    (task_memory / 4).min(256 << 20)
}

/// A limit that has been passed.
#[derive(Debug, thiserror::Error)]
#[error("{what} is over the limit of {limit}{remedy}")]
pub struct Exceeded {
    what: &'static str,
    limit: String,
    remedy: &'static str,
}

impl Exceeded {
    /// Adds what the user can do about it.
    pub fn remedy(self, remedy: &'static str) -> Self {
        Self { remedy, ..self }
    }
}

/// Refuses more than `limit` of something.
pub fn check_count(
    what: &'static str,
    count: impl TryInto<u64>,
    limit: u64,
) -> Result<(), Exceeded> {
    match count.try_into() {
        Ok(count) if count <= limit => Ok(()),
        _ => Err(Exceeded { what, limit: limit.to_string(), remedy: "" }),
    }
}

/// Refuses more than `limit` bytes of something.
pub fn check_size(
    what: &'static str,
    bytes: impl TryInto<u64>,
    limit: u64,
) -> Result<(), Exceeded> {
    check_count(what, bytes, limit)
        .map_err(|error| Exceeded { limit: ByteSize(limit).to_string(), ..error })
}

/// Refuses a record, or a block that holds one, that is too large for a job's `--memory`.
pub fn check_record(bytes: usize, task_memory: u64) -> Result<(), Exceeded> {
    // A block has smaller records before the one that fills it.
    check_size(
        "a record",
        bytes.saturating_sub(wasmgrid_core::codec::BLOCK_BYTES),
        record_bytes(task_memory),
    )
    .map_err(|error| error.remedy(", which is a quarter of --memory"))
}
