//! Copies of the runs that this process has lately written, which spare it fetching them back.

use bytes::Bytes;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// A run's chunks, each with the offset of its end.
pub struct OwnRun(Vec<(u64, Bytes)>);

impl OwnRun {
    /// Shares the chunks, and copies nothing.
    pub fn new(chunks: &[Bytes]) -> Self {
        let with_end = |end: &mut u64, chunk: &Bytes| {
            *end += chunk.len() as u64;
            Some((*end, chunk.clone()))
        };
        Self(chunks.iter().scan(0, with_end).collect())
    }

    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(end, _)| *end)
    }

    /// Some of its bytes, unless it is too short.
    pub fn read(&self, range: Range<u64>) -> Option<Bytes> {
        let len = (range.end <= self.len()).then(|| (range.end - range.start) as usize)?;
        let first = self.0.partition_point(|(end, _)| *end <= range.start);
        let (mut bytes, mut chunks) = (Vec::with_capacity(len), self.0[first..].iter());
        while bytes.len() < len {
            let (end, chunk) = chunks.next()?;
            let left = (end - range.start) as usize - bytes.len();
            bytes.extend_from_slice(&chunk[chunk.len() - left..][..left.min(len - bytes.len())]);
        }
        Some(bytes.into())
    }
}

/// The newest runs that fit. None goes stale, because a run's path is never written twice.
#[derive(Default)]
pub struct OwnRuns {
    room: u64,
    held: u64,
    by_path: HashMap<Arc<str>, Arc<OwnRun>>,
    oldest_first: VecDeque<Arc<str>>,
}

impl OwnRuns {
    /// With room for this many bytes.
    pub fn new(room: u64) -> Self {
        Self { room, ..Self::default() }
    }

    /// Adds a run, and drops the oldest until all fit.
    pub fn add(&mut self, path: Arc<str>, run: OwnRun) {
        self.held += run.len();
        self.by_path.insert(path.clone(), run.into());
        self.oldest_first.push_back(path);
        while self.held > self.room
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.held -= self.by_path.remove(&oldest).map_or(0, |run| run.len());
        }
    }

    /// A run, if it is still held.
    pub fn get(&self, path: &str) -> Option<Arc<OwnRun>> {
        self.by_path.get(path).cloned()
    }
}
