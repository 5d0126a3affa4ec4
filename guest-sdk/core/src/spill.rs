//! Where records go when they do not fit in memory.

use crate::codec::{Decoder, Encoder};
use crate::{Record, hash};
use std::cell::Cell;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

/// A temporary list of blocks, deleted when dropped.
pub trait SpillFile: Send + Sync {
    /// Adds a block at the end.
    fn append(&self, block: &[u8]);
    /// A block that was appended, counting from 0.
    fn read(&self, index: u32) -> Vec<u8>;
}

/// The memory that an operator may fill, and where the rest goes.
#[derive(Clone, Copy)]
pub struct Budget {
    /// The estimated size at which the operator spills.
    pub bytes: usize,
    /// Makes an empty spill file.
    pub(crate) create_file: fn() -> Arc<dyn SpillFile>,
    /// How many keys the operator's last table had. The next starts with room for as many.
    pub(crate) last_keys: &'static Cell<usize>,
}

impl Budget {
    /// The budget of one operator.
    pub fn new(bytes: usize, create_file: fn() -> Arc<dyn SpillFile>) -> Self {
        Self { bytes, create_file, last_keys: Box::leak(Box::default()) }
    }

    /// The budget of an operator that has `upstream` others holding records in the same task. Each
    /// gets half of the one before, so together they stay under four fifths of the task's memory.
    pub fn in_task(memory: usize, upstream: u32, create_file: fn() -> Arc<dyn SpillFile>) -> Self {
        Self::new((memory / 5 * 2) >> upstream.min(8), create_file)
    }
}

/// Writes records to a spill file.
pub(crate) struct SpillWriter<T> {
    file: Arc<dyn SpillFile>,
    encoder: Encoder<T>,
    blocks: u32,
    len: u64,
}

impl<T: Record> SpillWriter<T> {
    pub fn new(budget: Budget) -> Self {
        Self { file: (budget.create_file)(), encoder: Encoder::default(), blocks: 0, len: 0 }
    }

    #[inline]
    pub fn push(&mut self, record: &T) {
        self.len += 1;
        self.encoder.write(record, |block| {
            self.file.append(block);
            self.blocks += 1;
        });
    }

    pub fn finish(mut self) -> Spilled<T> {
        self.encoder.flush(|block| {
            self.file.append(block);
            self.blocks += 1;
        });
        Spilled { file: self.file, blocks: self.blocks, len: self.len, record: PhantomData }
    }
}

/// Records in a spill file, which can be read any number of times.
pub(crate) struct Spilled<T> {
    file: Arc<dyn SpillFile>,
    pub blocks: u32,
    pub len: u64,
    record: PhantomData<fn() -> T>,
}

impl<T> Clone for Spilled<T> {
    fn clone(&self) -> Self {
        Self { file: self.file.clone(), ..*self }
    }
}

impl<T: Record> Spilled<T> {
    pub fn write(records: impl Iterator<Item = T>, budget: Budget) -> Self {
        let mut writer = SpillWriter::new(budget);
        records.for_each(|record| writer.push(&record));
        writer.finish()
    }

    pub fn read(&self) -> SpillReader<T> {
        Decoder::new(Blocks { file: self.file.clone(), indices: 0..self.blocks })
    }
}

pub(crate) type SpillReader<T> = Decoder<T, Blocks>;

pub(crate) struct Blocks {
    file: Arc<dyn SpillFile>,
    indices: std::ops::Range<u32>,
}

impl Iterator for Blocks {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        self.indices.next().map(|index| self.file.read(index))
    }
}

/// Splitting this often divides the keys by 16^8. Whatever is still too large is one key, or keys
/// with one hash, and splitting again would not help.
pub(crate) const DEEPEST_SPLIT: u32 = 8;

/// Spreads pairs over spill files by key, keeping their order, so that each file can be handled
/// alone. Each `depth` spreads differently.
pub(crate) struct Split<K, V> {
    files: Vec<SpillWriter<(K, V)>>,
    depth: u32,
}

impl<K: Record + Hash, V: Record> Split<K, V> {
    const WAYS: u32 = 16;

    pub fn new(budget: Budget, depth: u32) -> Self {
        Self { files: (0..Self::WAYS).map(|_| SpillWriter::new(budget)).collect(), depth }
    }

    #[inline]
    pub fn push(&mut self, pair: &(K, V)) {
        self.files[hash::partition_of(&(self.depth, &pair.0), Self::WAYS) as usize].push(pair);
    }

    pub fn finish(self) -> impl Iterator<Item = SpillReader<(K, V)>> {
        let files: Vec<_> = self.files.into_iter().map(SpillWriter::finish).collect();
        files.into_iter().map(|file| file.read())
    }
}
