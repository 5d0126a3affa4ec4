//! Keeping a dataset, so that later actions or later runs need not compute it again.

use crate::dataset::Facts;
use crate::engine::{Site, host, wit};
use crate::{Boxed, Dataset, Pipe, Record, Records};
use wasmgrid_core::codec::{Decoder, Encoder};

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
    pub fn cache(&self) -> Dataset<T> {
        let node = wit::Node::Cached(self.facts.node.id);
        let facts = Facts::declare(Site::here("cache"), node, self.partitions(), &[&self.facts]);
        let (node, parent) = (facts.node.id, self.boxed().pipe);
        let pipe = Boxed::choosing(move |partition| match host::Blocks::cached(node, partition) {
            Some(blocks) => {
                Records::new(Decoder::new((0..).map_while(move |index| blocks.get(index))))
            }
            None => Records::new(keeping(parent.open(partition), node, partition)),
        });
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

/// Passes records on, and caches them if it gets to the end.
fn keeping<T: Record>(
    mut records: impl Iterator<Item = T>,
    node: u32,
    partition: u32,
) -> impl Iterator<Item = T> {
    let (mut encoder, mut kept) = (Encoder::default(), Some(host::Blocks::new(true)));
    std::iter::from_fn(move || {
        let blocks = kept.as_ref()?;
        let record = records.next();
        if let Some(record) = &record {
            encoder.write(record, |block| blocks.append(block));
        } else {
            encoder.flush(|block| blocks.append(block));
            blocks.cache_as(node, partition);
            kept = None;
        }
        record
    })
}
