//! What a worker is asked to do, and what it reports.

use crate::contract::{Layout, NodeId, Save, Span, Tally};
use crate::ids::{AttemptId, Digest, TaskId};
use crate::location::Location;
use crate::plan::Segment;
use crate::runs::{Piece, Run};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The most tasks that wait for one slot with their input already being fetched.
pub const FETCHED_AHEAD: u64 = 4;

/// One attempt at a task, with the whereabouts of all that it may read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The task.
    pub id: TaskId,
    /// Everything that the attempt writes is named after this.
    pub attempt: AttemptId,
    /// The action that it is part of, counting all of the job's.
    pub action: u64,
    /// The fingerprint that a replica must have on getting there.
    pub fingerprint: u64,
    /// What to compute.
    pub work: Work,
    /// Stored data. A merge or a regrouping has one read.
    pub reads: Vec<Read>,
    /// Files.
    pub inputs: Vec<InputRead>,
    /// The nodes whose partitions may be cached.
    pub caches: Vec<NodeId>,
    /// Where the result goes.
    pub target: Target,
}

/// What a task computes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// These partitions of a stored node's parent.
    Store(NodeId, Span),
    /// These partitions of the action's node.
    Act(Span),
    /// The one result of the action's other tasks.
    Merge,
    /// Nothing: it copies many small pieces of a shuffle into a few large ones, with no guest.
    Regroup,
}

/// Some partitions of a stored node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    /// The node.
    pub node: NodeId,
    /// Its partitions.
    pub partitions: Span,
    /// A cached node that may make the read needless.
    pub behind_cache: Option<NodeId>,
    /// In the order of the tasks that wrote them.
    pub pieces: Vec<Piece>,
}

/// Some partitions of an input node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputRead {
    /// The node.
    pub node: NodeId,
    /// The directory that holds the files.
    pub root: Location,
    /// What is in them.
    pub layout: Layout,
    /// The first partition.
    pub first: u32,
    /// The segments of each partition.
    pub partitions: Vec<Arc<[Segment]>>,
}

/// Where a task's result goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    /// Into runs for these partitions.
    Runs(Span, Purpose),
    /// Into part files whose number has this many digits.
    Parts(Save, u8),
    /// It is dropped, because the task is run only to be watched.
    Nowhere,
}

/// What runs are for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// Later stages of the job.
    Shuffle,
    /// An action's answer, whose contents go into the keys of snapshots.
    Answer,
    /// The snapshot with this key.
    Snapshot(Digest),
}

/// What a task made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Product {
    /// Stored records.
    pub runs: Vec<Run>,
    /// Files that wait to be committed.
    pub parts: Vec<StagedPart>,
    /// A hash of the records, which tells whether a second computation gave the same.
    pub digest: Digest,
}

/// A part file that is written but not yet visible.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedPart {
    /// Its final path below the output.
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// The path below the output of the file, or of the note of its upload.
    pub staged: String,
    /// In object storage, an upload that lacks only its completion: its id, and its parts' ids.
    pub upload: Option<(String, Vec<String>)>,
}

/// What a job saved to one output.
#[derive(Clone, Debug, Default)]
pub struct SavedOutput {
    /// Whether it is in `name=value/` directories.
    pub is_partitioned: bool,
    /// Its files.
    pub parts: Vec<StagedPart>,
}

/// A task's success.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// What it made.
    pub product: Product,
    /// The bytes of records, before compression, in each stripe of its runs.
    pub sizes: Vec<u64>,
    /// What it added to accumulators.
    pub tallies: Vec<Tally>,
    /// The partitions that it left in the worker's cache.
    pub cached: Vec<(NodeId, u32)>,
    /// What it cost.
    pub metrics: Metrics,
}

macro_rules! metrics {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What one or more tasks cost.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct Metrics {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Metrics {
            /// Each figure with its name.
            pub fn named(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name)),*]
            }
        }

        impl std::ops::AddAssign for Metrics {
            fn add_assign(&mut self, other: Self) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
            }
        }
    };
}

metrics! {
    /// Time in a slot, replay included.
    run_micros,
    /// Time spent replaying `main` to get to the task.
    replay_micros,
    /// Bytes given to the guest from files, after decompression.
    input_bytes,
    /// Lines or rows read from files.
    input_records,
    /// Bytes read from stored nodes.
    shuffle_read_bytes,
    /// Bytes written to stored nodes.
    shuffle_written_bytes,
    /// Bytes written to spill files.
    spilled_bytes,
    /// Bytes of part files.
    output_bytes,
    /// Lines or rows of part files.
    output_records,
    /// Reads and writes of the store.
    store_requests,
    /// Partitions found in the cache.
    cache_hits,
    /// Partitions looked for there in vain.
    cache_misses,
}
