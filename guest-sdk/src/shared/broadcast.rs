//! Large read-only values that stay out of the journal.

use super::tables::Lookup;
use crate::dataset::Facts;
use crate::engine::{self, Site, host, wit};
use crate::{Dataset, Job, Key, Pipe, Record};
use std::sync::{Arc, OnceLock};
use wasmgrid_core::codec;

/// A value that was computed once by the grid. A worker fetches it once, and an instance decodes
/// it when it first dereferences it, so those that never do pay nothing.
///
/// Cloning copies only the reference. [`Lookup`] and [`Numbers`](crate::Numbers) need no decoding.
pub struct Broadcast<T> {
    answer: u32,
    decode: fn(u32) -> T,
    value: Arc<OnceLock<T>>,
}

impl<T> Clone for Broadcast<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..*self }
    }
}

impl<T> std::ops::Deref for Broadcast<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.get_or_init(|| (self.decode)(self.answer))
    }
}

impl<T: Record> Broadcast<T> {
    /// Runs `make` on the only partition of `source`.
    fn made_from<U: 'static, P: Pipe<U>>(
        site: Site,
        source: &Dataset<U, P>,
        make: impl Fn(&mut dyn Iterator<Item = U>) -> T,
    ) -> Self {
        let answer = source.act(site, wit::Sink::Collect, |mut records, scope| {
            scope.enter();
            // In pieces, because the limit on a record's size is not meant for these.
            let block = codec::to_block(&make(&mut records));
            block.chunks(4 * codec::BLOCK_BYTES).for_each(|piece| host::write(0, piece));
        });
        let decode = |answer| {
            let mut block = Vec::new();
            engine::answer(answer).for_each(|piece| block.extend_from_slice(&piece));
            codec::from_block(block)
        };
        Self { answer, decode, value: Arc::default() }
    }
}

impl Job {
    /// Runs `work` once, as a task. Work done directly in `main` is repeated by every replica.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let squares = job.compute(|| (0..1000).map(|n| n * n).collect::<Vec<u64>>());
    /// assert_eq!(job.range(2..4).map(move |n| squares[n as usize]).collect(), [4, 9]);
    /// ```
    #[track_caller]
    pub fn compute<T: Record>(&self, work: impl Fn() -> T + Sync) -> Broadcast<T> {
        let site = Site::here("compute");
        let source = Dataset::new(Facts::generated(site, 1, 0), |_| std::iter::empty::<()>());
        Broadcast::made_from(site, &source, |_| work())
    }
}

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    /// An action that makes all the records available to later tasks.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let primes = job.parallelize([2, 3, 5]).broadcast();
    /// assert_eq!(job.range(0..5).filter(move |n| primes.contains(n)).count(), 2);
    /// ```
    #[track_caller]
    pub fn broadcast(&self) -> Broadcast<Vec<T>> {
        let answer = self.encode_to(Site::here("broadcast"), wit::Sink::Collect);
        let decode = |answer| codec::Decoder::new(engine::answer(answer)).collect();
        Broadcast { answer, decode, value: Arc::default() }
    }
}

impl<K: Key, V: Record, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// An action that makes the pairs available to later tasks as a table. A repeated key has its
    /// last value. The table is built in one task's memory.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let names = job.parallelize([(1, 'a'), (2, 'b')]).broadcast_lookup();
    /// assert_eq!(job.range(0..3).filter_map(move |n| names.get(&n)).collect(), ['a', 'b']);
    /// ```
    #[track_caller]
    pub fn broadcast_lookup(&self) -> Broadcast<Lookup<K, V>> {
        let site = Site::here("broadcast_lookup");
        Broadcast::made_from(site, &self.gather(site), |pairs| pairs.collect())
    }
}
