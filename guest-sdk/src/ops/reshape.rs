//! Operators that put partitions or datasets side by side, without looking at keys.

use crate::dataset::{Facts, Spread, StoredPipe};
use crate::engine::{Site, wit};
use crate::{Boxed, Dataset, Pipe, Record};
use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use wasmgrid_core::inspect::heap_size;

pub(super) fn union<T: 'static>(site: Site, datasets: &[Dataset<T>]) -> Dataset<T> {
    let (mut parents, mut pipes, mut partitions) = (Vec::new(), Vec::new(), 0u32);
    for dataset in datasets {
        parents.push(dataset.facts.shifted(partitions));
        pipes.push((partitions, dataset.pipe.clone()));
        partitions = partitions.saturating_add(dataset.partitions());
    }
    let sizes = datasets.iter().map(|dataset| dataset.facts.source_bytes);
    let source_bytes = sizes.fold(0, u64::saturating_add);
    let pipes = Rc::new(pipes);
    let pipe = move |partition| {
        let (first, pipe) = &pipes[pipes.partition_point(|(first, _)| *first <= partition) - 1];
        pipe.open(partition - first)
    };
    Dataset::new(
        Facts { source_bytes, ..Facts::computed(site, partitions, &parents) },
        Boxed::choosing(pipe),
    )
}

impl<T: 'static, P: Pipe<T>> Dataset<T, P> {
    /// The records of this dataset, then those of `other`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(0..2).union(&job.range(1..3)).collect(), [0, 1, 1, 2]);
    /// ```
    #[track_caller]
    pub fn union(&self, other: &Dataset<T, impl Pipe<T>>) -> Dataset<T> {
        union(Site::here("union"), &[self.boxed(), other.boxed()])
    }

    /// Joins neighbouring partitions until there are at most `partitions`, without a shuffle. The
    /// operators before it then run in that few tasks too.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range_in(0..4, 4).coalesce(2).glom().collect(), [[0, 1], [2, 3]]);
    /// ```
    #[track_caller]
    pub fn coalesce(&self, partitions: u32) -> Dataset<T, impl Pipe<T> + use<T, P>> {
        let (before, records) = (self.partitions(), Rc::new(self.records()));
        let after = Spread::exactly(partitions).partitions.min(before);
        let facts = Facts::computed(Site::here("coalesce"), after, &[self.facts.spread()]);
        let pipe = move |partition| {
            let sources = slice(before.into(), partition, after);
            records(sources.start as u32..sources.end as u32)
        };
        Dataset::new(facts, pipe)
    }

    /// Pairs records by position. The two datasets must have equally many partitions, of equal
    /// lengths, as when both are maps of one dataset.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let numbers = job.range(1..3);
    /// assert_eq!(numbers.zip(&numbers.map(|x| x * 10)).collect(), [(1, 10), (2, 20)]);
    /// ```
    #[track_caller]
    pub fn zip<U: 'static>(&self, other: &Dataset<U, impl Pipe<U>>) -> Dataset<(T, U)> {
        const REMEDY: &str = "join them by `zip_with_index` instead";
        let site = Site::here("zip");
        let (partitions, others) = (self.partitions(), other.partitions());
        assert!(partitions == others, "cannot zip {partitions} partitions with {others}: {REMEDY}");
        let mut facts =
            Facts::computed(site, partitions, &[self.facts.shifted(0), other.facts.shifted(0)]);
        facts.holders = self.facts.holders + other.facts.holders;
        let (left, right) = (self.pipe.clone(), other.pipe.clone());
        let pipe = move |partition| {
            let (mut left, mut right) = (left.open(partition), right.open(partition));
            std::iter::from_fn(move || match (left.next(), right.next()) {
                (Some(a), Some(b)) => Some((a, b)),
                (None, None) => None,
                _ => site.fail(format_args!(
                    "the zipped datasets differ in length in partition {partition}: {REMEDY}"
                )),
            })
        };
        Dataset::new(facts, Boxed::new(pipe))
    }

    /// Pairs each record with its position in the whole dataset. This takes an extra pass, to count.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize(['a', 'b']).zip_with_index().collect(), [('a', 0), ('b', 1)]);
    /// ```
    #[track_caller]
    pub fn zip_with_index(&self) -> Dataset<(T, u64)> {
        let site = Site::here("zip_with_index");
        let counts =
            self.narrow(site, |_, records| std::iter::once(records.fold(0u64, |n, _| n + 1)));
        let starts = |counts: &mut dyn Iterator<Item = u64>| -> Vec<u64> {
            counts
                .scan(0, |before, count| Some(std::mem::replace(before, *before + count)))
                .collect()
        };
        self.beside(site, &counts.gather(site), starts, |starts, partition, records| {
            records.zip(starts[partition as usize]..)
        })
    }

    /// A narrow operator that also has a table, which an instance builds once from all of `side`.
    pub(crate) fn beside<S: Record, X: 'static, U: 'static, I: Iterator<Item = U> + 'static>(
        &self,
        site: Site,
        side: &Dataset<S, StoredPipe<S>>,
        build: impl Fn(&mut dyn Iterator<Item = S>) -> X + 'static,
        adapt: impl Fn(Rc<X>, u32, P::Records) -> I + 'static,
    ) -> Dataset<U> {
        // Stored again by one task, so that each reader fetches one object and not one per source.
        let side = side.store(site, wit::Node::Pinned);
        let facts =
            Facts::computed(site, self.partitions(), &[self.facts.shifted(0), side.facts.whole()]);
        let shared = Rc::new((self.pipe.clone(), side.pipe, build, adapt, OnceCell::new()));
        let pipe = move |partition| {
            let (parent, side, build, adapt, table) = &*shared;
            let table = table.get_or_init(|| Rc::new(build(&mut side.open(0))));
            adapt(table.clone(), partition, parent.open(partition))
        };
        Dataset::new(facts, Boxed::new(pipe))
    }
}

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    /// Deals the records evenly into this many partitions, each of which is a task of its own.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range_in(0..4, 1).repartition(2).glom().collect(), [[0, 2], [1, 3]]);
    /// ```
    #[track_caller]
    pub fn repartition(&self, partitions: u32) -> Dataset<T> {
        let (records, before) = (self.records(), self.partitions());
        let dealt = self.shuffle(
            Site::here("repartition"),
            Spread::exactly(partitions),
            move |sources, buckets| {
                // Each task starts elsewhere, so that many small ones do not all fill the first few.
                let mut next = slice(partitions.into(), sources.start, before).start as u32;
                records(sources).for_each(|record| {
                    buckets.push(next, &record);
                    next = if next + 1 == partitions { 0 } else { next + 1 };
                });
            },
        );
        dealt.boxed()
    }

    /// Every pairing of a record of this dataset with one of `other`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let pairs = job.range(0..2).cartesian(&job.parallelize(['a', 'b']));
    /// assert_eq!(pairs.sort().collect(), [(0, 'a'), (0, 'b'), (1, 'a'), (1, 'b')]);
    /// ```
    #[track_caller]
    pub fn cartesian<U: Record + Clone, Q: Pipe<U>>(
        &self,
        other: &Dataset<U, Q>,
    ) -> Dataset<(T, U), impl Pipe<(T, U)> + use<T, P, U, Q>>
    where
        T: Clone,
    {
        let site = Site::here("cartesian");
        let columns = (256 / self.partitions()).clamp(1, 16);
        let right = other.repartition(columns).store(site, wit::Node::Pinned);
        let facts = Facts::computed(
            site,
            self.partitions() * columns,
            &[self.facts.spread(), right.facts.whole()],
        );
        let (left, right, room) =
            (self.pipe.clone(), right.pipe, self.facts.budget().bytes.min(1 << 20));
        let pipe = move |partition: u32| {
            let (mut left, right) = (left.open(partition / columns).fuse(), right.clone());
            // The right side is read once for each memory-load of the left.
            let loads = std::iter::from_fn(move || {
                let (mut load, mut held) = (Vec::new(), 0);
                while held < room
                    && let Some(record) = left.next()
                {
                    held += size_of::<T>() + 1 + heap_size(&record);
                    load.push(record);
                }
                (!load.is_empty()).then(|| Rc::new(load))
            });
            loads.flat_map(move |load| {
                right.open(partition % columns).flat_map(move |b| {
                    let load = load.clone();
                    (0..load.len()).map(move |i| (load[i].clone(), b.clone()))
                })
            })
        };
        Dataset::new(facts, pipe)
    }
}

/// The share of `0..len` that falls to a partition.
pub(super) fn slice(len: u64, partition: u32, partitions: u32) -> Range<u64> {
    let edge = |p: u32| (u128::from(len) * u128::from(p) / u128::from(partitions)) as u64;
    edge(partition)..edge(partition + 1)
}
