//! Keeping a dataset, so that later actions or later runs need not compute it again.

use crate::dataset::Facts;
use crate::engine::{Site, host, wit};
use crate::{Boxed, Dataset, Pipe, Record, Records};
use wasmgrid_core::codec::{BLOCK_BYTES, Decoder, Encoder};

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    /// Keeps each partition on the worker that first computes it: in memory, and then on disk.
    /// Later tasks go to that worker if they can, and compute what has been lost again.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let squares = job.range(0..4).map(|x| x * x).cache();
    /// assert_eq!((squares.sum(), squares.max()), (14, Some(9)));
    /// squares.uncache();
    /// ```
    #[track_caller]
    pub fn cache(&self) -> Dataset<T, Cached<T>> {
        let node = wit::Node::Cached(self.facts.node.id);
        let facts = Facts::declare(Site::here("cache"), node, self.partitions(), &[&self.facts]);
        let pipe = Cached { node: facts.node.id, parent: self.boxed().pipe };
        Dataset::new(facts, pipe).partitioned_as(&self.facts)
    }

    /// Frees what [`cache`](Self::cache) kept for this dataset, and keeps no more. That happens
    /// anyway once nothing can read the dataset.
    pub fn uncache(&self) {
        host::uncache(self.facts.node.id);
    }

    /// Writes the dataset to the store now, and returns one that reads it from there.
    ///
    /// A later run reuses the snapshot if the component, arguments, inputs and every answer that
    /// `main` has had so far are the same. Reading the clock before this call prevents that.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let expensive = job.range(0..100).map(|x| x % 3).distinct().snapshot();
    /// assert_eq!(expensive.count(), 3);
    /// ```
    #[track_caller]
    pub fn snapshot(&self) -> Dataset<T> {
        let site = Site::here("snapshot");
        let stored = self.store(site, wit::Node::Snapshot);
        stored.act(site, wit::Sink::Store, |_, _| {});
        stored.boxed()
    }
}

/// The pipe of a cached dataset. Its records are decoded in the loop that uses them.
pub struct Cached<T> {
    node: u32,
    parent: Boxed<T>,
}

impl<T> Clone for Cached<T> {
    fn clone(&self) -> Self {
        Self { node: self.node, parent: self.parent.clone() }
    }
}

impl<T: Record> Pipe<T> for Cached<T> {
    type Records = Decoder<T, Box<dyn Iterator<Item = Vec<u8>>>>;

    fn open(&self, partition: u32) -> Self::Records {
        Decoder::new(match host::Blocks::cached(self.node, partition) {
            Some(blocks) => Box::new((0..).map_while(move |index| blocks.get(index))),
            None => Box::new(keeping(self.parent.open(partition), self.node, partition)),
        })
    }
}

/// Passes records on as blocks, and caches those if it gets to the end.
fn keeping<T: Record>(
    mut records: Records<T>,
    node: u32,
    partition: u32,
) -> impl Iterator<Item = Vec<u8>> {
    let (mut encoder, mut kept) = (Encoder::default(), Some(host::Blocks::new(true)));
    std::iter::from_fn(move || {
        let (blocks, mut block) = (kept.as_ref()?, None);
        let is_full = records.any(|record| {
            encoder.push(&record);
            encoder.has_reached(BLOCK_BYTES)
        });
        encoder.flush(|bytes| blocks.append(block.insert(bytes.to_vec())));
        if !is_full {
            blocks.cache_as(node, partition);
            kept = None;
        }
        block
    })
}
