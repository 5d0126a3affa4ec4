//! Approximate answers from small summaries: HyperLogLog for distinct counts, t-digest for
//! percentiles.

use super::digest;
use crate::engine::Site;
use crate::{Dataset, Key, Numbers, Pipe};
use datasketches::hll::{HllSketch, HllType, HllUnion};
use datasketches::tdigest::TDigestMut;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::hash::Hash;
use wasmgrid_core::hash::hash_of;

struct Distinct(HllSketch);

impl Distinct {
    /// 2^14 registers give a standard error of 0.8%; by key, 2^12 give 1.6%.
    const OVERALL: u8 = 14;
    const BY_KEY: u8 = 12;

    fn new(bits: u8) -> Self {
        Self(HllSketch::new(bits, HllType::Hll8).expect("the size is valid"))
    }

    fn with(mut self, hash: u64) -> Self {
        self.0.update(hash);
        self
    }

    fn merge(self, other: Self) -> Self {
        let mut union = HllUnion::new(self.0.lg_config_k()).expect("the size is valid");
        union.update(&self.0);
        union.update(&other.0);
        Self(union.to_sketch(HllType::Hll8))
    }

    fn estimate(&self) -> u64 {
        self.0.estimate().round() as u64
    }
}

struct Digest(TDigestMut);

impl Digest {
    fn new() -> Self {
        Self(digest::empty())
    }

    fn with(mut self, number: f64) -> Self {
        self.0.update(number);
        self
    }

    fn merge(mut self, other: Self) -> Self {
        self.0.merge(&other.0);
        self
    }

    fn at(mut self, ranks: &[f64]) -> Option<Vec<f64>> {
        ranks.iter().map(|&rank| self.0.quantile(rank).expect("the rank was checked")).collect()
    }
}

#[track_caller]
fn ranks(percents: &[f64]) -> Vec<f64> {
    assert!(
        percents.iter().all(|p| (0.0..=100.0).contains(p)),
        "percentiles lie between 0 and 100"
    );
    percents.iter().map(|percent| percent / 100.0).collect()
}

macro_rules! carried_as_bytes {
    ($sketch:ident, $inner:ident, |$this:ident| $bytes:expr) => {
        impl Serialize for $sketch {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $this = &self.0;
                Numbers($bytes).serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $sketch {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $inner::deserialize(<&[u8]>::deserialize(deserializer)?)
                    .map(Self)
                    .map_err(de::Error::custom)
            }
        }
    };
}
carried_as_bytes!(Distinct, HllSketch, |sketch| sketch.serialize());
carried_as_bytes!(Digest, TDigestMut, |digest| digest.clone().serialize());

impl<T: Hash + 'static, P: Pipe<T>> Dataset<T, P> {
    /// The number of distinct records, with a standard error of 0.8%, and no shuffle.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert!(job.range(0..30_000).map(|x| x / 3).approx_count_distinct().abs_diff(10_000) < 300);
    /// ```
    #[track_caller]
    pub fn approx_count_distinct(&self) -> u64 {
        let add = |seen: &mut Distinct, record| seen.0.update(hash_of(&record));
        let site = Site::here("approx_count_distinct");
        self.aggregate_at(site, || Distinct::new(Distinct::OVERALL), add, Distinct::merge)
            .estimate()
    }
}

impl<P: Pipe<f64>> Dataset<f64, P> {
    /// Estimates of these percentiles, each from 0 to 100, or `None` if there are no numbers.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let found = job.range(0..1001).map(|x| x as f64).approx_percentiles(&[50.0, 100.0]).unwrap();
    /// assert!((found[0] - 500.0).abs() < 10.0 && found[1] == 1000.0);
    /// ```
    #[track_caller]
    pub fn approx_percentiles(&self, percents: &[f64]) -> Option<Vec<f64>> {
        let (site, ranks) = (Site::here("approx_percentiles"), ranks(percents));
        self.summarize(site, |numbers, _| Some(Digest(digest::of(numbers))), Digest::merge)?
            .at(&ranks)
    }
}

impl<K: Key, V: Hash + 'static, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// The number of distinct values of each key, with a standard error of 1.6%.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let counts = job.parallelize([('a', 1), ('a', 1), ('a', 2)]).approx_count_distinct_by_key();
    /// assert_eq!(counts.collect(), [('a', 2)]);
    /// ```
    #[track_caller]
    pub fn approx_count_distinct_by_key(&self) -> Dataset<(K, u64)> {
        let site = Site::here("approx_count_distinct_by_key");
        let hashes = self.map_values(|value| hash_of(&value));
        let start = |hash| Distinct::new(Distinct::BY_KEY).with(hash);
        let sketches = hashes.combine_at(
            site,
            &hashes.own_partitioner(),
            start,
            Distinct::with,
            Distinct::merge,
        );
        sketches.map_values(|seen| seen.estimate()).boxed()
    }
}

impl<K: Key, P: Pipe<(K, f64)>> Dataset<(K, f64), P> {
    /// Estimates of these percentiles for each key that has a number.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let times = job.parallelize([('a', 1.0), ('a', 2.0), ('a', 9.0)]);
    /// assert_eq!(times.approx_percentiles_by_key(&[50.0]).collect(), [('a', vec![2.0])]);
    /// ```
    #[track_caller]
    pub fn approx_percentiles_by_key(&self, percents: &[f64]) -> Dataset<(K, Vec<f64>)> {
        let (site, ranks) = (Site::here("approx_percentiles_by_key"), ranks(percents));
        let start = |x| Digest::new().with(x);
        let digests =
            self.combine_at(site, &self.own_partitioner(), start, Digest::with, Digest::merge);
        let found =
            digests.filter_map_at(site, move |(key, digest)| Some((key, digest.at(&ranks)?)));
        found.partitioned_as(&digests.facts).boxed()
    }
}
