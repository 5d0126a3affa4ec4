//! Where keys go, and how an operator avoids moving keys that are already there.

use super::sort::Cuts;
use crate::dataset::{Facts, Spread, StoredPipe};
use crate::engine::{self, Site, wit};
use crate::{Boxed, Dataset, Key, Pipe, Record};
use std::ops::Range;
use std::rc::Rc;
use wasmgrid_core::batch::for_each_batch;
use wasmgrid_core::buckets::Buckets;
use wasmgrid_core::{Either, hash};

/// Beyond this many operators that hold records in one task, the stage is cut.
const MOST_HOLDERS: u32 = 4;

type Route<K> = Rc<dyn Fn(&K) -> u32>;

/// A rule that assigns each key to a partition.
///
/// Two datasets that have the same partitioner are joined without a shuffle. Hash partitioners
/// are the same if their sizes are; others only if one is a clone of the other.
pub struct Partitioner<K> {
    spread: Spread,
    /// `None` for the hash.
    rule: Option<Rc<Rule<K>>>,
}

struct Rule<K> {
    /// A stored dataset that `prepare` reads.
    needs: Option<Facts>,
    prepare: Box<dyn Fn() -> Route<K>>,
}

impl<K> Clone for Partitioner<K> {
    fn clone(&self) -> Self {
        Self { spread: self.spread, rule: self.rule.clone() }
    }
}

impl<K> PartialEq for Partitioner<K> {
    fn eq(&self, other: &Self) -> bool {
        let rule = |partitioner: &Self| partitioner.rule.as_ref().map(Rc::as_ptr);
        self.spread.partitions == other.spread.partitions && rule(self) == rule(other)
    }
}

impl<K: Key> Partitioner<K> {
    /// Spreads keys by their hash.
    #[track_caller]
    pub fn hash(partitions: u32) -> Self {
        Self { spread: Spread::exactly(partitions), rule: None }
    }

    /// Sends a key to partition `route(key) % partitions`.
    #[track_caller]
    pub fn custom(partitions: u32, route: impl Fn(&K) -> u32 + Sync + 'static) -> Self {
        let route: Route<K> = Rc::new(move |key| route(key) % partitions);
        let rule = Rule { needs: None, prepare: Box::new(move || route.clone()) };
        Self { spread: Spread::exactly(partitions), rule: Some(Rc::new(rule)) }
    }

    /// Gives each partition a range of keys, chosen from a sample of `pairs` to be equally full.
    ///
    /// ```
    /// # use wasmgrid_sdk::prelude::*;
    /// # let job = wasmgrid_sdk::testing::job();
    /// let pairs = job.parallelize([4, 1, 3, 2]).map(|key| (key, ()));
    /// let halves = pairs.partition_by(&Partitioner::range(2, &pairs));
    /// assert_eq!(halves.keys().glom().collect(), [[1, 2], [4, 3]]);
    /// ```
    #[track_caller]
    pub fn range<V: 'static>(partitions: u32, pairs: &Dataset<(K, V), impl Pipe<(K, V)>>) -> Self
    where
        K: Ord,
    {
        let spread = Spread::exactly(partitions);
        let cuts = pairs.cuts(Site::here("range"), partitions, false);
        let needs = Some(cuts.facts.clone());
        let prepare = Box::new(move || -> Route<K> {
            let cuts = Cuts::read(&cuts.pipe, false);
            Rc::new(move |key| cuts.bounds.locate(key).end as u32)
        });
        Self { spread, rule: Some(Rc::new(Rule { needs, prepare })) }
    }

    /// The number of partitions.
    pub fn partitions(&self) -> u32 {
        self.spread.partitions
    }

    /// The partitioner for an operator on these inputs: the finest that any already has, or else
    /// one that follows their size.
    pub(crate) fn choose(inputs: &[&Facts]) -> Self {
        let known =
            inputs.iter().filter_map(|facts| facts.partitioner.as_ref()?.downcast_ref::<Self>());
        known.max_by_key(|partitioner| partitioner.partitions()).cloned().unwrap_or_else(|| {
            let bytes = inputs.iter().map(|facts| facts.source_bytes).max().unwrap_or(0);
            Self { spread: Spread::following(bytes), rule: None }
        })
    }

    fn route(&self) -> Option<Route<K>> {
        self.rule.as_ref().map(|rule| (rule.prepare)())
    }
}

/// The writing side of a shuffle by key.
pub(crate) struct KeyedBuckets<'a, K, V> {
    buckets: &'a mut Buckets<(K, V)>,
    route: Option<Route<K>>,
}

impl<K: Key, V: Record> KeyedBuckets<'_, K, V> {
    pub fn push_all(&mut self, pairs: &[(K, V)]) {
        let (count, route) = (self.buckets.partitions(), self.route.as_deref());
        self.buckets.push_all(pairs, move |(key, _)| match route {
            None => hash::partition_of(key, count),
            Some(route) => route(key),
        });
    }
}

/// The pipe of a dataset that was either in place or shuffled.
pub(crate) type Arranged<T> = Either<Boxed<T>, StoredPipe<T>>;

impl<T, A: Pipe<T>, B: Pipe<T>> Pipe<T> for Either<A, B> {
    type Records = Either<A::Records, B::Records>;

    fn open(&self, partition: u32) -> Self::Records {
        self.as_ref().map_either(|pipe| pipe.open(partition), |pipe| pipe.open(partition))
    }
}

impl<K: Key, V: Record, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// Moves each pair to the partition of its key, unless it is there already.
    ///
    /// ```
    /// # use wasmgrid_sdk::prelude::*;
    /// # let job = wasmgrid_sdk::testing::job();
    /// let by_parity = Partitioner::custom(2, |key: &u64| *key as u32);
    /// let pairs = job.range(0..4).map(|key| (key, ())).partition_by(&by_parity);
    /// assert_eq!(pairs.keys().glom().collect(), [[0, 2], [1, 3]]);
    /// ```
    #[track_caller]
    pub fn partition_by(&self, partitioner: &Partitioner<K>) -> Dataset<(K, V)> {
        self.arrange(Site::here("partition_by"), partitioner).boxed()
    }

    /// The partitioner that the keys are known to follow.
    pub fn partitioner(&self) -> Option<Partitioner<K>> {
        self.facts.partitioner.as_ref()?.downcast_ref().cloned()
    }

    pub(crate) fn arrange(
        &self,
        site: Site,
        partitioner: &Partitioner<K>,
    ) -> Dataset<(K, V), Arranged<(K, V)>> {
        let moved = if self.partitioner().as_ref() != Some(partitioner) {
            let records = self.records();
            self.shuffle_by_key(site, partitioner, move |sources, buckets| {
                for_each_batch(records(sources), &mut |batch| {
                    engine::away_from_position(|| buckets.push_all(&batch.pairs))
                });
            })
        } else if self.facts.holders >= MOST_HOLDERS {
            self.store(site, wit::Node::Pinned)
        } else {
            return Dataset::new(self.facts.clone(), Either::Left(self.boxed().pipe));
        };
        Dataset::new(moved.facts, Either::Right(moved.pipe))
    }

    pub(crate) fn shuffle_by_key<U: Record>(
        &self,
        site: Site,
        partitioner: &Partitioner<K>,
        write: impl Fn(Range<u32>, &mut KeyedBuckets<K, U>) + 'static,
    ) -> Dataset<(K, U), StoredPipe<(K, U)>> {
        let needs = partitioner.rule.as_ref().and_then(|rule| rule.needs.as_ref());
        let source = needs.map_or_else(|| self.clone(), |needs| self.needing(site, needs));
        let rule = partitioner.clone();
        let mut shuffled = source.shuffle(site, partitioner.spread, move |sources, buckets| {
            write(sources, &mut KeyedBuckets { buckets, route: rule.route() });
        });
        shuffled.facts.partitioner = Some(Rc::new(partitioner.clone()));
        shuffled
    }

    /// The values of one key. If the dataset is partitioned by hash or by a custom rule, this reads
    /// one partition.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let sums = job.range(0..6).key_by(|x| x % 2).reduce_by_key(|a, b| a + b);
    /// assert_eq!(sums.lookup(&1), [9]);
    /// ```
    #[track_caller]
    pub fn lookup(&self, key: &K) -> Vec<V> {
        let home = self.partitioner().and_then(|partitioner| match &partitioner.rule {
            None => Some(hash::partition_of(key, partitioner.partitions())),
            Some(rule) => rule.needs.is_none().then(|| (rule.prepare)()(key)),
        });
        let partitions = home.map_or(0..self.partitions(), |home| home..home + 1);
        self.collect_from(Site::here("lookup"), partitions, |pairs| {
            pairs.filter_map(|(found, value)| (found == *key).then_some(value))
        })
    }
}
