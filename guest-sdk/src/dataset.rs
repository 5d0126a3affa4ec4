//! The dataset, and the primitives that its operators are built from.

use crate::engine::{self, Site, host, wit};
use crate::lineage::Lineage;
use crate::pipe::{Boxed, Pipe};
use crate::tallies::accumulator::{Operator, Scope};
use crate::tallies::bad_records::ErrorBudget;
use crate::tasks::Stored;
use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::rc::Rc;
use wasmgrid_core::buckets::{self, Buckets};
use wasmgrid_core::codec::{Decoder, Encoder};
use wasmgrid_core::{Budget, Record};

/// A lazy, immutable, partitioned collection of `T`.
///
/// Transformations only describe work; an action such as [`count`](Self::count) or
/// [`save_text`](Self::save_text) runs it. `P` is the fused chain of narrow operators since the last
/// shuffle. [`boxed`](Self::boxed) hides it, so that the dataset can be named or reassigned.
///
/// A closure cannot hold a dataset, so actions do not nest:
///
/// ```compile_fail,E0277
/// # let job = wasmgrid_sdk::testing::job();
/// let inner = job.range(0..3);
/// job.range(0..3).map(move |x| x + inner.count());
/// ```
///
/// Nor can it count in a `Cell`, which `main` would never see:
///
/// ```compile_fail,E0277
/// # let job = wasmgrid_sdk::testing::job();
/// let seen = std::cell::Cell::new(0);
/// job.range(0..3).for_each(|_| seen.set(seen.get() + 1));
/// ```
#[must_use = "a dataset does nothing until an action runs on it"]
pub struct Dataset<T, P = Boxed<T>> {
    pub(crate) pipe: P,
    pub(crate) facts: Facts,
    record: PhantomData<fn() -> T>,
}

impl<T, P: Clone> Clone for Dataset<T, P> {
    fn clone(&self) -> Self {
        Self { pipe: self.pipe.clone(), facts: self.facts.clone(), record: PhantomData }
    }
}

/// All that is known about a dataset apart from its records.
#[derive(Clone)]
pub(crate) struct Facts {
    /// Operators that keep the partitions share their parent's node.
    pub node: Rc<Handle>,
    pub partitions: u32,
    /// The `Partitioner<K>` that the keys are known to follow.
    pub partitioner: Option<Rc<dyn Any>>,
    /// The size of the sources, which decides how many partitions a shuffle gets.
    pub source_bytes: u64,
    /// The operators that hold records in memory while this dataset is computed.
    pub holders: u32,
    pub error_budget: Option<ErrorBudget>,
    pub lineage: Rc<Lineage>,
}

/// Tells the host when no dataset names a node any more.
pub(crate) struct Handle {
    pub id: u32,
}

impl Drop for Handle {
    fn drop(&mut self) {
        host::release(self.id);
    }
}

impl Facts {
    pub fn source(site: Site, id: u32, partitions: u32, source_bytes: u64) -> Self {
        Self {
            node: Rc::new(Handle { id }),
            partitions,
            partitioner: None,
            source_bytes,
            holders: 0,
            error_budget: None,
            lineage: Lineage::new(site, partitions, false, Vec::new()),
        }
    }

    /// Declares a node that is made from `parents`.
    pub fn declare(site: Site, node: wit::Node, partitions: u32, parents: &[&Facts]) -> Self {
        let id = host::declare(&node, &site.to_wit());
        let is_stored = !matches!(node, wit::Node::Computed(_) | wit::Node::Cached(_));
        let holders = parents.iter().map(|parent| parent.holders).max().unwrap_or(0);
        let lineages = parents.iter().map(|parent| parent.lineage.clone()).collect();
        Self {
            node: Rc::new(Handle { id }),
            partitions,
            partitioner: None,
            // Not the sum, which would double with each round of an iterative join.
            source_bytes: parents.iter().map(|parent| parent.source_bytes).max().unwrap_or(0),
            holders: if is_stored { 0 } else { holders },
            error_budget: parents.first().and_then(|parent| parent.error_budget),
            lineage: Lineage::new(site, partitions, is_stored, lineages),
        }
    }

    /// Declares a node whose partitions are computed from those of `parents`.
    pub fn computed(site: Site, partitions: u32, parents: &[(&Facts, wit::Dependency)]) -> Self {
        let (parents, dependencies): (Vec<_>, _) = parents.iter().copied().unzip();
        let node = wit::Node::Computed(wit::Computation { partitions, dependencies });
        Self::declare(site, node, partitions, &parents)
    }

    /// Declares a node that has no parents.
    pub fn generated(site: Site, partitions: u32, source_bytes: u64) -> Self {
        Self { source_bytes, ..Self::computed(site, partitions, &[]) }
    }

    /// Partition `p` reads this dataset's partition `p - offset`.
    pub fn shifted(&self, offset: u32) -> (&Self, wit::Dependency) {
        (self, wit::Dependency::Shifted(wit::Shift { parent: self.node.id, offset }))
    }

    pub fn spread(&self) -> (&Self, wit::Dependency) {
        (self, wit::Dependency::Spread(self.node.id))
    }

    pub fn whole(&self) -> (&Self, wit::Dependency) {
        (self, wit::Dependency::Whole(self.node.id))
    }

    /// The memory for an operator that holds this dataset's records.
    pub fn budget(&self) -> Budget {
        engine::budget(self.holders)
    }
}

/// The partitions that a shuffle makes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Spread {
    pub partitions: u32,
    /// Whether small neighbours may share a task.
    pub elastic: bool,
}

impl Spread {
    pub const ONE: Self = Self::exactly(1);

    pub const fn exactly(partitions: u32) -> Self {
        assert!(partitions > 0, "a dataset needs at least one partition");
        Self { partitions, elastic: false }
    }

    pub fn following(source_bytes: u64) -> Self {
        Self { partitions: buckets::default_partitions(source_bytes), elastic: true }
    }
}

/// The partition that a narrow operator is working on.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub index: u32,
    /// Entered before each call of the user's code, so that accumulators know who is adding.
    pub scope: Scope,
}

impl<T: 'static, P: Pipe<T>> Dataset<T, P> {
    pub(crate) fn new(facts: Facts, pipe: P) -> Self {
        Self { pipe, facts, record: PhantomData }
    }

    /// The same dataset as a plain `Dataset<T>`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let mut numbers = job.range(1..3).boxed();
    /// for _ in 0..4 {
    ///     numbers = numbers.map(|x| x * 2).boxed();
    /// }
    /// assert_eq!(numbers.collect(), [16, 32]);
    /// ```
    pub fn boxed(&self) -> Dataset<T> {
        Dataset::new(self.facts.clone(), Boxed::new(self.pipe.clone()))
    }

    /// The number of partitions. A task may run several small ones.
    pub fn partitions(&self) -> u32 {
        self.facts.partitions
    }

    /// The records of some partitions, in order.
    #[inline]
    pub(crate) fn records(&self) -> impl Fn(Range<u32>) -> Chained<T, P> + use<T, P> {
        let pipe = self.pipe.clone();
        move |partitions| Chained { pipe: pipe.clone(), partitions, current: None }
    }

    /// The narrow primitive: each partition is a function of the same partition of `self`.
    pub(crate) fn narrow<U: 'static, I, F>(
        &self,
        site: Site,
        adapt: F,
    ) -> Dataset<U, Narrow<T, P, F>>
    where
        F: Fn(Part, P::Records) -> I + 'static,
        I: Iterator<Item = U> + 'static,
    {
        let parents = vec![self.facts.lineage.clone()];
        let lineage = Lineage::new(site, self.partitions(), false, parents);
        let facts = Facts { partitioner: None, lineage, ..self.facts.clone() };
        let (parent, operator) = (self.pipe.clone(), Operator::new());
        Dataset::new(facts, Narrow { parent, adapt: Rc::new(adapt), operator, record: PhantomData })
    }

    /// States that the keys still lie where they did in `parent`.
    pub(crate) fn partitioned_as(mut self, parent: &Facts) -> Self {
        self.facts.partitioner = parent.partitioner.clone();
        self
    }

    /// States that the last operator holds records in memory.
    pub(crate) fn holding(mut self) -> Self {
        self.facts.holders += 1;
        self
    }

    /// The same dataset, whose tasks may also read all of a stored one.
    pub(crate) fn needing(&self, site: Site, stored: &Facts) -> Self {
        let facts =
            Facts::computed(site, self.partitions(), &[self.facts.shifted(0), stored.whole()]);
        Dataset::new(facts, self.pipe.clone())
    }

    /// The wide primitive: `write` sends records made from some partitions of `self` to any new
    /// partition. Each new partition has its records in the order of their sources.
    pub(crate) fn shuffle<U: Record, W>(
        &self,
        site: Site,
        spread: Spread,
        write: W,
    ) -> Dataset<U, StoredPipe<U>>
    where
        W: Fn(Range<u32>, &mut Buckets<U>) + 'static,
    {
        let Spread { partitions, elastic } = spread;
        let node =
            wit::Node::Shuffled(wit::Shuffle { parent: self.facts.node.id, partitions, elastic });
        let facts = Facts::declare(site, node, partitions, &[&self.facts]);
        Dataset::stored(facts, move |sources| {
            let mut buckets = Buckets::new(partitions, engine::task_memory(), host::write as _);
            write(sources, &mut buckets);
            buckets.finish();
        })
    }
}

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    /// Every record in one stored partition.
    pub(crate) fn gather(&self, site: Site) -> Dataset<T, StoredPipe<T>> {
        let records = self.records();
        self.shuffle(site, Spread::ONE, move |sources, buckets| {
            records(sources).for_each(|record| buckets.push(0, &record));
        })
    }

    /// The same partitions, written once to the store and read from there.
    pub(crate) fn store(
        &self,
        site: Site,
        node: fn(u32) -> wit::Node,
    ) -> Dataset<T, StoredPipe<T>> {
        let facts =
            Facts::declare(site, node(self.facts.node.id), self.partitions(), &[&self.facts]);
        let pipe = self.pipe.clone();
        let stored = Dataset::stored(facts, move |sources| {
            for partition in sources {
                Encoder::default()
                    .write_all(pipe.open(partition), |block| host::write(partition, block));
            }
        });
        stored.partitioned_as(&self.facts)
    }
}

impl<T: Record> Dataset<T, StoredPipe<T>> {
    fn stored(facts: Facts, write: impl Fn(Range<u32>) + 'static) -> Self {
        let stored = Stored::new(facts.node.id, write);
        Self::new(facts, StoredPipe(stored, PhantomData))
    }
}

/// The pipe of a narrow operator.
pub(crate) struct Narrow<T, P, F> {
    parent: P,
    adapt: Rc<F>,
    operator: Operator,
    record: PhantomData<fn(T)>,
}

impl<T, P: Clone, F> Clone for Narrow<T, P, F> {
    fn clone(&self) -> Self {
        Self { parent: self.parent.clone(), adapt: self.adapt.clone(), ..*self }
    }
}

impl<T: 'static, U, P: Pipe<T>, F, I> Pipe<U> for Narrow<T, P, F>
where
    F: Fn(Part, P::Records) -> I + 'static,
    I: Iterator<Item = U> + 'static,
{
    type Records = I;

    #[inline]
    fn open(&self, index: u32) -> I {
        (self.adapt)(Part { index, scope: self.operator.open(index) }, self.parent.open(index))
    }
}

/// The pipe that reads a shuffled or pinned node.
pub(crate) struct StoredPipe<T>(Rc<Stored>, PhantomData<fn() -> T>);

impl<T> Clone for StoredPipe<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: Record> Pipe<T> for StoredPipe<T> {
    type Records = Decoder<T, Box<dyn Iterator<Item = Vec<u8>>>>;

    fn open(&self, partition: u32) -> Self::Records {
        Decoder::new(Box::new(self.0.read(partition)))
    }
}

/// The records of several partitions.
pub(crate) struct Chained<T, P: Pipe<T>> {
    pipe: P,
    partitions: Range<u32>,
    current: Option<P::Records>,
}

impl<T, P: Pipe<T>> Chained<T, P> {
    /// Goes on through the partitions until `take` gets a record from one.
    #[inline(always)]
    fn search(&mut self, mut take: impl FnMut(&mut P::Records) -> Option<T>) -> Option<T> {
        loop {
            if let Some(record) = self.current.as_mut().and_then(&mut take) {
                return Some(record);
            }
            self.current = None;
            self.current = Some(self.pipe.open(self.partitions.next()?));
        }
    }
}

impl<T, P: Pipe<T>> Iterator for Chained<T, P> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.search(Iterator::next)
    }

    #[inline]
    fn find<F: FnMut(&T) -> bool>(&mut self, mut wanted: F) -> Option<T> {
        self.search(|records| records.find(&mut wanted))
    }

    /// Has one call of the inner `fold`, so that the consumer is inlined into it.
    #[inline]
    fn fold<A, F: FnMut(A, T) -> A>(mut self, mut state: A, mut step: F) -> A {
        while let Some(records) =
            self.current.take().or_else(|| self.partitions.next().map(|p| self.pipe.open(p)))
        {
            state = records.fold(state, &mut step);
        }
        state
    }
}
