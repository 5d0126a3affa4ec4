//! Actions that bring records to `main`.

use crate::dataset::Chained;
use crate::engine::Site;
use crate::ops::{keep_least, partition_rng};
use crate::tallies::accumulator::Scope;
use crate::{Dataset, Key, Pipe, Record, StableMap};
use rand::RngExt;
use std::cmp::Ordering;

impl<T: 'static, P: Pipe<T>> Dataset<T, P> {
    /// Whether there are no records. This stops at the first that it finds.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert!(job.range(0..9).filter(|x| *x > 9).is_empty());
    /// ```
    #[track_caller]
    pub fn is_empty(&self) -> bool {
        let site = Site::here("is_empty");
        self.map_at(site, |_| ()).take_at(site, 1).is_empty()
    }
}

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    /// All the records, in order. They may take up to 1 GiB encoded.
    #[track_caller]
    pub fn collect(&self) -> Vec<T> {
        self.collect_from(Site::here("collect"), 0..self.partitions(), |records| records)
    }

    fn take_at(&self, site: Site, count: usize) -> Vec<T> {
        let (mut taken, mut next) = (Vec::new(), 0);
        while taken.len() < count && next < self.partitions() {
            let (end, missing) = ((4 * next).clamp(1, self.partitions()), count - taken.len());
            let found = self.collect_from(site, next..end, |records| records.take(missing));
            taken.extend(found.into_iter().take(missing));
            next = end;
        }
        taken
    }

    /// The first `count` records. This reads one partition, and more only while it needs more.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(0..u64::MAX).take(2), [0, 1]);
    /// ```
    #[track_caller]
    pub fn take(&self, count: usize) -> Vec<T> {
        self.take_at(Site::here("take"), count)
    }

    /// The first record.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(0..99).filter(|x| *x > 90).first(), Some(91));
    /// ```
    #[track_caller]
    pub fn first(&self) -> Option<T> {
        self.take_at(Site::here("first"), 1).pop()
    }

    fn least(&self, site: Site, count: usize, compare: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
        let task = |mut records: Chained<T, P>, scope: Scope| {
            let (mut least, mut is_full) = (Vec::new(), false);
            // Most records are passed over in `find`, whose loop then has nothing else to do.
            while let Some(record) = match least.get(count.wrapping_sub(1)).filter(|_| is_full) {
                Some(bar) => records.find(|record| {
                    scope.enter();
                    compare(record, bar).is_lt()
                }),
                None => records.next(),
            } {
                least.push(record);
                if least.len() >= count.saturating_mul(2) {
                    scope.enter();
                    keep_least(&mut least, count, &compare);
                    is_full = true;
                }
            }
            scope.enter();
            keep_least(&mut least, count, &compare);
            Some(least)
        };
        let merge = |mut least: Vec<T>, later| {
            least.extend(later);
            keep_least(&mut least, count, &compare);
            least
        };
        self.summarize(site, task, merge).unwrap_or_default()
    }

    /// The `count` least records, least first.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([5, 1, 3]).take_ordered(2), [1, 3]);
    /// ```
    #[track_caller]
    pub fn take_ordered(&self, count: usize) -> Vec<T>
    where
        T: Ord,
    {
        self.least(Site::here("take_ordered"), count, T::cmp)
    }

    /// The `count` greatest records, greatest first.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([5, 1, 3]).top(2), [5, 3]);
    /// ```
    #[track_caller]
    pub fn top(&self, count: usize) -> Vec<T>
    where
        T: Ord,
    {
        self.least(Site::here("top"), count, |a, b| b.cmp(a))
    }

    /// The `count` records with the greatest `rank`, greatest first.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([2, -9, 4i8]).top_by(2, |x| x.abs()), [-9, 4]);
    /// ```
    #[track_caller]
    pub fn top_by<R: Ord>(&self, count: usize, rank: impl Fn(&T) -> R + Sync) -> Vec<T> {
        self.least(Site::here("top_by"), count, |a, b| rank(b).cmp(&rank(a)))
    }

    /// `count` records chosen at random, none twice, in random order.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(0..1000).take_sample(5, 7).len(), 5);
    /// ```
    #[track_caller]
    pub fn take_sample(&self, count: usize, seed: u64) -> Vec<T> {
        let site = Site::here("take_sample");
        let lots = self.narrow(site, move |part, records| {
            let mut rng = partition_rng(seed, part.index);
            records.map(move |record| (rng.random::<u64>(), record))
        });
        lots.least(site, count, |a, b| a.0.cmp(&b.0))
            .into_iter()
            .map(|(_, record)| record)
            .collect()
    }
}

impl<T: Key, P: Pipe<T>> Dataset<T, P> {
    #[track_caller]
    fn counted(&self, operator: &'static str) -> Dataset<(T, u64)> {
        let site = Site::here(operator);
        let ones = self.map_at(site, |record| (record, 1));
        ones.reduce_at(site, &ones.own_partitioner(), |a, b| a + b)
    }

    /// How often each record occurs.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize(['a', 'b', 'a']).count_by_value()[&'a'], 2);
    /// ```
    #[track_caller]
    pub fn count_by_value(&self) -> StableMap<T, u64> {
        self.counted("count_by_value").collect_map()
    }

    /// The `count` records that occur most often, with their exact counts. Ties go to the lesser.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize("banana".chars()).most_frequent(2), [('a', 3), ('n', 2)]);
    /// ```
    #[track_caller]
    pub fn most_frequent(&self, count: usize) -> Vec<(T, u64)>
    where
        T: Ord,
    {
        let order = |a: &(T, u64), b: &(T, u64)| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0));
        self.counted("most_frequent").least(Site::here("most_frequent"), count, order)
    }
}

impl<K: Key, V: 'static, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// How many pairs each key has.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(0..5).key_by(|x| x % 2).count_by_key()[&0], 3);
    /// ```
    #[track_caller]
    pub fn count_by_key(&self) -> StableMap<K, u64> {
        self.keys().counted("count_by_key").collect_map()
    }

    /// The pairs as a map. A repeated key has its last value.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([('a', 1), ('a', 2)]).collect_map()[&'a'], 2);
    /// ```
    #[track_caller]
    pub fn collect_map(&self) -> StableMap<K, V>
    where
        V: Record,
    {
        self.collect().into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing;

    #[test]
    fn the_best_records_are_those_of_a_stable_sort() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (ranks, count) = (rng.u8(1..40), rng.usize(..12));
            let mut records = Vec::from_iter((0..rng.u32(..90)).map(|id| (rng.u8(..ranks), id)));
            let dataset = testing::job().parallelize_in(records.clone(), rng.u32(1..4));
            let by_rank = |a: &(u8, u32), b: &(u8, u32)| a.0.cmp(&b.0);
            assert_eq!(dataset.min_by(by_rank), records.iter().copied().min_by(by_rank));
            assert_eq!(dataset.max_by(by_rank), records.iter().copied().max_by(by_rank));
            records.sort_by(|a, b| by_rank(b, a));
            records.truncate(count);
            assert_eq!(dataset.top_by(count, |record| record.0), records, "seed {seed}");
        }
    }
}
