//! Stable sorts: sample the keys, cut them into ranges, shuffle by range, and sort each range.
//!
//! Sampling is a stage of the plan and not an action, so it runs only if the sort does.

use super::partition_rng;
use crate::dataset::{Spread, StoredPipe};
use crate::engine::{self, Site};
use crate::{Dataset, Pipe, Record};
use rand::RngExt;
use std::iter::repeat_with;
use wasmgrid_core::batch::for_each_batch;
use wasmgrid_core::inspect::heap_size;
use wasmgrid_core::sort::{self, Bounds, ByKey};

/// A record's task and its position there. It breaks ties, so that equal keys can span partitions.
type Place = (u32, u64);

/// Where each partition but the first starts.
pub(super) struct Cuts<K> {
    pub bounds: Bounds<K>,
    places: Vec<Place>,
}

impl<K: Record + Ord> Cuts<K> {
    pub fn read(stored: &StoredPipe<(K, Place)>, descending: bool) -> Self {
        let (keys, places) = stored.open(0).unzip();
        Self { bounds: Bounds::new(keys, descending), places }
    }

    #[inline]
    fn partition(&self, key: &K, place: Place) -> u32 {
        let equal = self.bounds.locate(key);
        (equal.start + self.places[equal].partition_point(|cut| *cut <= place)) as u32
    }
}

/// Between `wanted` and twice as many keys, evenly spaced at random, with their positions; and the
/// number of all keys.
fn sample<K: Record>(
    keys: impl Iterator<Item = K>,
    wanted: usize,
    task: u32,
) -> (Vec<(K, u64)>, u64) {
    const HEAP: usize = 4 << 20;
    let mut rng = partition_rng(0, task);
    let (mut samples, mut held, mut stride, mut next, mut seen) = (Vec::new(), 0, 1, 0, 0);
    keys.for_each(|key| {
        if seen == next {
            held += heap_size(&key);
            samples.push((key, seen));
            if samples.len() >= 2 * wanted || held > HEAP {
                // Either of each pair, as always the first would miss keys that alternate.
                let mut keep =
                    repeat_with(|| rng.random::<bool>()).flat_map(|first| [first, !first]);
                samples.retain(|_| keep.next() == Some(true));
                (held, stride) = (held / 2, u64::saturating_mul(stride, 2).min(1 << 40));
            }
            next += rng.random_range(stride.div_ceil(2)..=stride + stride / 2);
        }
        seen += 1;
    });
    (samples, seen)
}

impl<K: Record + Ord, V: 'static, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// One stored partition with the keys and places that cut this dataset into equal ranges.
    pub(super) fn cuts(
        &self,
        site: Site,
        partitions: u32,
        descending: bool,
    ) -> Dataset<(K, Place), StoredPipe<(K, Place)>> {
        let (records, sources) = (self.records(), self.partitions());
        let samples = self.shuffle(site, Spread::ONE, move |task, buckets| {
            let share = |total: u64| (total * task.len() as u64).div_ceil(sources.into()) as usize;
            // A floor, in case a few tasks hold most of the data; a ceiling, for very many tasks.
            let wanted = share(64 * u64::from(partitions)).max(share(1 << 21).min(512));
            let (samples, seen) =
                sample(records(task.clone()).map(|(key, _)| key), wanted, task.start);
            let weight = seen as f64 / samples.len() as f64;
            for (key, position) in samples {
                buckets.push(0, &(key, ((task.start, position), weight)));
            }
        });
        let (stored, budget) = (samples.pipe.clone(), samples.facts.budget());
        samples.shuffle(site, Spread::ONE, move |_, buckets| {
            let total: f64 = stored.open(0).map(|(_, (_, weight))| weight).sum();
            let (mut before, mut next) = (0.0, 1);
            for (key, (place, weight)) in sort::sort(stored.open(0), ByKey { descending }, budget) {
                let cut = (key, place);
                while next < partitions && before >= total * f64::from(next) / f64::from(partitions)
                {
                    buckets.push(0, &cut);
                    next += 1;
                }
                before += weight;
            }
        })
    }
}

impl<K: Record + Ord, V: Record, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// Sorts by key, and has `finish` shape each pair.
    fn sort_at<U: 'static>(
        &self,
        site: Site,
        descending: bool,
        finish: impl Fn((K, V)) -> U + Copy + 'static,
    ) -> Dataset<U> {
        let spread = Spread::following(self.facts.source_bytes);
        let cuts = self.cuts(site, spread.partitions, descending);
        let (source, records, cuts) = (self.needing(site, &cuts.facts), self.records(), cuts.pipe);
        let ranges = source.shuffle(site, spread, move |task, buckets| {
            let cuts = Cuts::read(&cuts, descending);
            let mut position = 0;
            let mut route = |(key, _): &(K, V)| {
                position += 1;
                cuts.partition(key, (task.start, position - 1))
            };
            for_each_batch(records(task.clone()), &mut |batch| {
                engine::away_from_position(|| buckets.push_all(&batch.pairs, &mut route))
            });
        });
        let budget = ranges.facts.budget();
        let sorted = ranges.narrow(site, move |_, pairs| {
            sort::sort(pairs, ByKey { descending }, budget).map(finish)
        });
        sorted.holding().boxed()
    }

    /// Orders the pairs by key, across partitions. Equal keys keep their order.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let pairs = job.parallelize([(2, 'z'), (1, 'm'), (2, 'a')]);
    /// assert_eq!(pairs.sort_by_key().values().collect(), ['m', 'z', 'a']);
    /// ```
    #[track_caller]
    pub fn sort_by_key(&self) -> Dataset<(K, V)> {
        self.sort_at(Site::here("sort_by_key"), false, |pair| pair)
    }

    /// As [`sort_by_key`](Self::sort_by_key), with the greatest key first.
    #[track_caller]
    pub fn sort_by_key_descending(&self) -> Dataset<(K, V)> {
        self.sort_at(Site::here("sort_by_key_descending"), true, |pair| pair)
    }
}

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    /// Orders the records, across partitions.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([2, 3, 1]).sort().collect(), [1, 2, 3]);
    /// assert_eq!(job.parallelize([2, 3, 1]).sort_descending().collect(), [3, 2, 1]);
    /// ```
    #[track_caller]
    pub fn sort(&self) -> Dataset<T>
    where
        T: Ord,
    {
        self.sort_whole(Site::here("sort"), false)
    }

    /// As [`sort`](Self::sort), with the greatest first.
    #[track_caller]
    pub fn sort_descending(&self) -> Dataset<T>
    where
        T: Ord,
    {
        self.sort_whole(Site::here("sort_descending"), true)
    }

    fn sort_whole(&self, site: Site, descending: bool) -> Dataset<T>
    where
        T: Ord,
    {
        self.map_at(site, |record| (record, ())).sort_at(site, descending, |(record, ())| record)
    }

    /// Orders the records by the key that `key` gives. Equal keys keep their order.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([-3, 1, 2i8]).sort_by(|x| x.abs()).collect(), [1, 2, -3]);
    /// assert_eq!(job.parallelize([-3, 1, 2i8]).sort_by_descending(|x| x.abs()).collect(), [-3, 2, 1]);
    /// ```
    #[track_caller]
    pub fn sort_by<K: Record + Ord>(&self, key: impl Fn(&T) -> K + Sync + 'static) -> Dataset<T> {
        self.key_by(key).sort_at(Site::here("sort_by"), false, |(_, record)| record)
    }

    /// As [`sort_by`](Self::sort_by), with the greatest key first.
    #[track_caller]
    pub fn sort_by_descending<K: Record + Ord>(
        &self,
        key: impl Fn(&T) -> K + Sync + 'static,
    ) -> Dataset<T> {
        self.key_by(key).sort_at(Site::here("sort_by_descending"), true, |(_, record)| record)
    }
}
