//! Random choices that repeat: the same seed picks the same records in every run and retry.

use super::adapt;
use crate::engine::{Site, wit};
use crate::{Dataset, Key, Pipe, Record, StableMap};
use rand::{RngExt, SeedableRng};
use wasmgrid_core::hash::hash_of;

/// The generator that each partition gets. It is fast, and not for secrets.
pub type PartitionRng = rand::rngs::Xoshiro256PlusPlus;

pub(crate) fn partition_rng(seed: u64, partition: u32) -> PartitionRng {
    PartitionRng::seed_from_u64(hash_of(&(seed, partition)))
}

impl<T: 'static, P: Pipe<T>> Dataset<T, P> {
    /// As [`map`](Self::map), with a generator that follows from `seed` and the partition.
    ///
    /// ```
    /// # use wasmgrid_sdk::prelude::*;
    /// # let job = wasmgrid_sdk::testing::job();
    /// let rolls = job.range(0..50).map_with_rng(1, |_, rng| rng.random_range(1..=6));
    /// assert_eq!(rolls.collect(), rolls.collect());
    /// ```
    #[track_caller]
    pub fn map_with_rng<U: 'static, F>(
        &self,
        seed: u64,
        f: F,
    ) -> Dataset<U, impl Pipe<U> + use<T, P, U, F>>
    where
        F: Fn(T, &mut PartitionRng) -> U + Sync + 'static,
    {
        self.map_with_rng_at(Site::here("map_with_rng"), seed, f)
    }

    fn map_with_rng_at<U: 'static, F>(
        &self,
        site: Site,
        seed: u64,
        f: F,
    ) -> Dataset<U, impl Pipe<U> + use<T, P, U, F>>
    where
        F: Fn(T, &mut PartitionRng) -> U + 'static,
    {
        self.narrow(site, adapt::with((seed, f), adapt::map_with_rng))
    }

    /// Keeps the records for which `keep` accepts a number drawn from `0.0..1.0`.
    fn keep_by_lot<F>(
        &self,
        site: Site,
        seed: u64,
        keep: F,
    ) -> Dataset<T, impl Pipe<T> + use<T, P, F>>
    where
        F: Fn(&T, f64) -> bool + 'static,
    {
        self.map_with_rng_at(site, seed, adapt::keeping_by_lot(keep))
            .filter_map_at(site, std::convert::identity)
            .partitioned_as(&self.facts)
    }

    /// Keeps each record with probability `fraction`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert!((900..1100).contains(&job.range(0..10_000).sample(0.1, 7).count()));
    /// ```
    #[track_caller]
    pub fn sample(&self, fraction: f64, seed: u64) -> Dataset<T, impl Pipe<T> + use<T, P>> {
        assert!((0.0..=1.0).contains(&fraction), "the fraction {fraction} is not between 0 and 1");
        self.keep_by_lot(Site::here("sample"), seed, adapt::below(fraction))
    }

    /// Repeats each record a Poisson-distributed number of times, `rate` on average.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert!((1850..2150).contains(&job.range(0..1000).sample_with_replacement(2.0, 7).count()));
    /// ```
    #[track_caller]
    pub fn sample_with_replacement(
        &self,
        rate: f64,
        seed: u64,
    ) -> Dataset<T, impl Pipe<T> + use<T, P>>
    where
        T: Clone,
    {
        assert!(rate.is_finite() && rate >= 0.0, "the rate {rate} is not a positive number");
        let site = Site::here("sample_with_replacement");
        let copies = move |record, rng: &mut PartitionRng| {
            // The number of exponentially spaced arrivals before `rate`.
            let mut time = 0.0;
            let arrivals = std::iter::repeat_with(|| {
                time -= (1.0 - rng.random::<f64>()).ln();
                time
            });
            std::iter::repeat_n(record, arrivals.take_while(|&time| time < rate).count())
        };
        self.map_with_rng_at(site, seed, copies)
            .flat_map_at(site, |copies| copies)
            .partitioned_as(&self.facts)
    }

    /// Deals the records into datasets whose sizes are in proportion to `weights`. Each record
    /// goes to exactly one, because this dataset is stored first.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let [train, test] = job.range(0..1000).random_split([0.8, 0.2], 7);
    /// assert_eq!(train.count() + test.count(), 1000);
    /// assert!(train.intersection(&test).is_empty());
    /// ```
    #[track_caller]
    pub fn random_split<const N: usize>(&self, weights: [f64; N], seed: u64) -> [Dataset<T>; N]
    where
        T: Record,
    {
        let total: f64 = weights.iter().sum();
        let valid = weights.iter().all(|weight| *weight >= 0.0) && total > 0.0 && total.is_finite();
        assert!(valid, "the weights {weights:?} cannot be shares of a whole");
        let site = Site::here("random_split");
        let pinned = self.store(site, wit::Node::Pinned);
        let mut before = 0.0;
        weights.map(|weight| {
            let share = before / total..(before + weight) / total;
            before += weight;
            pinned.keep_by_lot(site, seed, move |_, lot| share.contains(&lot)).boxed()
        })
    }
}

impl<K: Key, V: 'static, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// Keeps each pair with the probability given for its key, and drops other keys.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let sample = job.range(0..300).key_by(|x| x % 3).sample_by_key([(0, 1.0), (1, 0.5)], 7);
    /// assert!((135..165).contains(&sample.count()));
    /// ```
    #[track_caller]
    pub fn sample_by_key<I>(
        &self,
        fractions: I,
        seed: u64,
    ) -> Dataset<(K, V), impl Pipe<(K, V)> + use<K, V, P, I>>
    where
        I: IntoIterator<Item = (K, f64)> + 'static,
    {
        let fractions = StableMap::from_iter(fractions);
        self.keep_by_lot(Site::here("sample_by_key"), seed, move |(key, _), lot| {
            fractions.get(key).is_some_and(|&fraction| lot < fraction)
        })
    }
}
