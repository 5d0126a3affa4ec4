//! Where stored records lie: those of shuffles, snapshots and large answers.
//!
//! A task writes *runs*. A run is one object of checksummed frames, ordered by partition; its index
//! goes to the coordinator, which cuts out for each reader the *piece* that it needs.

use crate::contract::Span;
use crate::ids::TaskId;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

/// The most entries in a run's index. With more partitions than this an entry covers a *stripe* of
/// them, and the shuffle is regrouped before it is read.
pub const INDEX_ENTRIES: u32 = 1024;

/// The partitions in a stripe, for runs that hold these partitions.
pub fn stride(partitions: Span) -> u32 {
    partitions.count.div_ceil(INDEX_ENTRIES).max(1)
}

/// The stripes of runs that hold these partitions.
pub fn stripes(partitions: Span) -> usize {
    partitions.count.div_ceil(stride(partitions)) as usize
}

/// Where a run's bytes are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Data {
    /// Here, because they are few.
    Inline(Bytes),
    /// At this path in the store.
    Object(Arc<str>),
}

/// Frames, and an index to them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// The frames.
    pub data: Data,
    /// Where each stripe starts, and where the last ends.
    pub offsets: Vec<u32>,
}

/// The part of a run that a reader needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// The task to run again if it is lost.
    pub origin: TaskId,
    /// The partition at `offsets[0]`.
    pub first: u32,
    /// The frames, with an offset for each partition.
    pub run: Run,
}

impl Run {
    /// Whether the index can be that of a run with this many stripes.
    pub fn is_well_formed(&self, stripes: usize) -> bool {
        let fits =
            |end: &u32| !matches!(&self.data, Data::Inline(bytes) if bytes.len() < *end as usize);
        self.offsets.len() == stripes + 1
            && self.offsets.is_sorted()
            && self.offsets.last().is_some_and(fits)
    }

    /// The bytes in all its frames.
    pub fn len(&self) -> u64 {
        u64::from(self.offsets[self.offsets.len() - 1] - self.offsets[0])
    }

    /// Whether it has no frames.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The path of its object.
    pub fn object(&self) -> Option<&Arc<str>> {
        if let Data::Object(path) = &self.data { Some(path) } else { None }
    }

    /// Some of its stripes, unless they are empty. Without `indexed` they become one.
    pub fn cut(&self, stripes: Range<usize>, indexed: bool) -> Option<Self> {
        let (start, end) = (self.offsets[stripes.start], self.offsets[stripes.end]);
        if start == end {
            return None;
        }
        let mut offsets = if indexed {
            self.offsets[stripes.start..=stripes.end].to_vec()
        } else {
            vec![start, end]
        };
        let data = match &self.data {
            Data::Object(_) => self.data.clone(),
            Data::Inline(bytes) => {
                offsets.iter_mut().for_each(|offset| *offset -= start);
                Data::Inline(bytes.slice(start as usize..end as usize))
            }
        };
        Some(Self { data, offsets })
    }
}

impl Piece {
    /// Where the frames of some partitions lie.
    pub fn bytes_of(&self, partitions: Range<u32>) -> Range<u64> {
        let offsets = &self.run.offsets;
        let at = |partition: u32| {
            offsets[(partition.saturating_sub(self.first) as usize).min(offsets.len() - 1)]
        };
        at(partitions.start).into()..at(partitions.end).into()
    }
}
