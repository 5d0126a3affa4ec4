//! The writing side of a shuffle.

use crate::Record;
use crate::batch::BATCH;
use crate::codec::{BLOCK_BYTES, Encoder};

/// How many partitions a shuffle gets by default. They are many and small, so that their tables and
/// sorts fit the CPU's cache. The scheduler puts neighbours into one task by their measured size, so
/// their number costs little.
pub fn default_partitions(source_bytes: u64) -> u32 {
    (source_bytes >> 24).next_power_of_two().clamp(256, 1 << 18) as u32
}

/// A small buffer for each new partition.
pub struct Buckets<T, W = fn(u32, &[u8])> {
    encoders: Vec<Encoder<T>>,
    block_bytes: usize,
    write: W,
}

impl<T: Record, W: FnMut(u32, &[u8])> Buckets<T, W> {
    /// `write` is given each full block, with its partition.
    pub fn new(partitions: u32, task_memory: usize, write: W) -> Self {
        let block_bytes = (task_memory / 64 / partitions as usize).clamp(16, BLOCK_BYTES);
        Self { encoders: (0..partitions).map(|_| Encoder::default()).collect(), block_bytes, write }
    }

    /// The number of partitions.
    pub fn partitions(&self) -> u32 {
        self.encoders.len() as u32
    }

    /// Adds a record to a partition.
    #[inline(always)]
    pub fn push(&mut self, partition: u32, record: &T) {
        let encoder = &mut self.encoders[partition as usize];
        encoder.push(record);
        if encoder.has_reached(self.block_bytes) {
            encoder.flush(|block| (self.write)(partition, block));
        }
    }

    /// Adds each record to the partition that `route` gives. A whole batch is routed first, so that
    /// no write waits for a hash or a search.
    #[inline(never)]
    pub fn push_all(&mut self, records: &[T], mut route: impl FnMut(&T) -> u32) {
        let mut partitions = [0; BATCH];
        for batch in records.chunks(BATCH) {
            partitions
                .iter_mut()
                .zip(batch)
                .for_each(|(partition, record)| *partition = route(record));
            for (&partition, record) in partitions.iter().zip(batch) {
                self.push(partition, record);
            }
        }
    }

    /// Writes what is left.
    pub fn finish(mut self) {
        for (partition, encoder) in (0..).zip(&mut self.encoders) {
            encoder.flush(|block| (self.write)(partition, block));
        }
    }
}
