//! Operators that work on each partition alone, and fuse with their neighbours.

use super::adapt;
use crate::engine::Site;
use crate::tallies::accumulator::Scope;
use crate::{Dataset, Pipe, Records};

/// An iterator made by the user's closure, whose code runs whenever it is advanced.
pub(crate) struct Scoped<I>(pub Scope, pub I);

impl<I: Iterator> Iterator for Scoped<I> {
    type Item = I::Item;

    #[inline(always)]
    fn next(&mut self) -> Option<I::Item> {
        self.0.enter();
        self.1.next()
    }

    #[inline(always)]
    fn fold<A, F: FnMut(A, I::Item) -> A>(self, state: A, mut step: F) -> A {
        let Self(scope, items) = self;
        items.fold(
            state,
            #[inline(always)]
            |state, item| {
                let state = step(state, item);
                scope.enter();
                state
            },
        )
    }
}

impl<T: 'static, P: Pipe<T>> Dataset<T, P> {
    /// Applies `f` to each record.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(1..4).map(|x| x * x).collect(), [1, 4, 9]);
    /// ```
    #[track_caller]
    pub fn map<U: 'static, F>(&self, f: F) -> Dataset<U, impl Pipe<U> + use<T, P, U, F>>
    where
        F: Fn(T) -> U + Sync + 'static,
    {
        self.map_at(Site::here("map"), f)
    }

    pub(crate) fn map_at<U: 'static, F>(
        &self,
        site: Site,
        f: F,
    ) -> Dataset<U, impl Pipe<U> + use<T, P, U, F>>
    where
        F: Fn(T) -> U + 'static,
    {
        self.narrow(site, adapt::with(f, adapt::map))
    }

    /// Keeps the records that `keep` accepts.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(0..5).filter(|x| x % 2 == 1).collect(), [1, 3]);
    /// ```
    #[track_caller]
    pub fn filter<F>(&self, keep: F) -> Dataset<T, impl Pipe<T> + use<T, P, F>>
    where
        F: Fn(&T) -> bool + Sync + 'static,
    {
        self.filter_map_at(Site::here("filter"), adapt::keeping(keep)).partitioned_as(&self.facts)
    }

    /// Applies `f` to each record, and keeps what is `Some`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let numbers = job.parallelize(["1", "x", "3"]).filter_map(|text| text.parse::<u8>().ok());
    /// assert_eq!(numbers.collect(), [1, 3]);
    /// ```
    #[track_caller]
    pub fn filter_map<U: 'static, F>(&self, f: F) -> Dataset<U, impl Pipe<U> + use<T, P, U, F>>
    where
        F: Fn(T) -> Option<U> + Sync + 'static,
    {
        self.filter_map_at(Site::here("filter_map"), f)
    }

    pub(crate) fn filter_map_at<U: 'static, F>(
        &self,
        site: Site,
        f: F,
    ) -> Dataset<U, impl Pipe<U> + use<T, P, U, F>>
    where
        F: Fn(T) -> Option<U> + 'static,
    {
        self.narrow(site, adapt::with(f, adapt::filter_map))
    }

    /// Replaces each record with all that `f` gives for it.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(1..3).flat_map(|x| [x, x * 10]).collect(), [1, 10, 2, 20]);
    /// ```
    #[track_caller]
    pub fn flat_map<U: 'static, I, F>(&self, f: F) -> Dataset<U, impl Pipe<U> + use<T, P, U, I, F>>
    where
        F: Fn(T) -> I + Sync + 'static,
        I: IntoIterator<Item = U> + 'static,
    {
        self.flat_map_at(Site::here("flat_map"), f)
    }

    pub(crate) fn flat_map_at<U: 'static, I, F>(
        &self,
        site: Site,
        f: F,
    ) -> Dataset<U, impl Pipe<U> + use<T, P, U, I, F>>
    where
        F: Fn(T) -> I + 'static,
        I: IntoIterator<Item = U> + 'static,
    {
        self.narrow(site, adapt::with(f, adapt::flat_map))
    }

    /// Calls `f` on each record as it passes, to print it or add to an accumulator.
    #[track_caller]
    pub fn inspect<F>(&self, f: F) -> Dataset<T, impl Pipe<T> + use<T, P, F>>
    where
        F: Fn(&T) + Sync + 'static,
    {
        self.map_at(Site::here("inspect"), adapt::inspecting(f)).partitioned_as(&self.facts)
    }

    /// Applies `f` to each partition as a whole.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let sums = job.range_in(0..6, 2).map_partitions(|numbers| [numbers.sum::<u64>()]);
    /// assert_eq!(sums.collect(), [3, 12]);
    /// ```
    #[track_caller]
    pub fn map_partitions<U: 'static, I, F>(
        &self,
        f: F,
    ) -> Dataset<U, impl Pipe<U> + use<T, P, U, I, F>>
    where
        F: Fn(Records<T>) -> I + Sync + 'static,
        I: IntoIterator<Item = U> + 'static,
    {
        self.map_partitions_at(Site::here("map_partitions"), move |_, records| f(records))
    }

    /// Applies `f` to each partition's index and records.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let sizes = job.range_in(0..5, 2).map_partitions_with_index(|i, all| [(i, all.count())]);
    /// assert_eq!(sizes.collect(), [(0, 2), (1, 3)]);
    /// ```
    #[track_caller]
    pub fn map_partitions_with_index<U: 'static, I, F>(
        &self,
        f: F,
    ) -> Dataset<U, impl Pipe<U> + use<T, P, U, I, F>>
    where
        F: Fn(u32, Records<T>) -> I + Sync + 'static,
        I: IntoIterator<Item = U> + 'static,
    {
        self.map_partitions_at(Site::here("map_partitions_with_index"), f)
    }

    fn map_partitions_at<U: 'static, I, F>(
        &self,
        site: Site,
        f: F,
    ) -> Dataset<U, impl Pipe<U> + use<T, P, U, I, F>>
    where
        F: Fn(u32, Records<T>) -> I + 'static,
        I: IntoIterator<Item = U> + 'static,
    {
        self.narrow(site, move |part, records| {
            part.scope.enter();
            Scoped(part.scope, f(part.index, Records::new(records)).into_iter())
        })
    }

    /// Each partition as one record.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range_in(0..3, 2).glom().collect(), [vec![0], vec![1, 2]]);
    /// ```
    #[track_caller]
    pub fn glom(&self) -> Dataset<Vec<T>, impl Pipe<Vec<T>> + use<T, P>> {
        self.narrow(Site::here("glom"), |_, records| std::iter::once_with(|| records.collect()))
    }

    /// Runs of `size` records. The last of each partition may be shorter.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range_in(0..3, 1).chunks(2).collect(), [vec![0, 1], vec![2]]);
    /// ```
    #[track_caller]
    pub fn chunks(&self, size: usize) -> Dataset<Vec<T>, impl Pipe<Vec<T>> + use<T, P>> {
        assert!(size > 0, "a chunk needs at least one record");
        self.narrow(Site::here("chunks"), move |_, records| {
            let mut records = records.fuse();
            std::iter::repeat_with(move || records.by_ref().take(size).collect::<Vec<T>>())
                .take_while(|chunk| !chunk.is_empty())
        })
    }

    /// Pairs each record with a number that no other has. Unlike
    /// [`zip_with_index`](Self::zip_with_index) this leaves gaps, and needs no extra pass.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let numbered = job.parallelize_in(['a', 'b', 'c', 'd'], 2).zip_with_unique_id();
    /// assert_eq!(numbered.collect(), [('a', 0), ('b', 2), ('c', 1), ('d', 3)]);
    /// ```
    #[track_caller]
    pub fn zip_with_unique_id(&self) -> Dataset<(T, u64), impl Pipe<(T, u64)> + use<T, P>> {
        let step = self.partitions() as usize;
        self.narrow(Site::here("zip_with_unique_id"), move |part, records| {
            records.zip((u64::from(part.index)..).step_by(step))
        })
    }

    /// Pairs each record with its key.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(9..11).key_by(|x| x / 10).collect(), [(0, 9), (1, 10)]);
    /// ```
    #[track_caller]
    pub fn key_by<K: 'static, F>(
        &self,
        key: F,
    ) -> Dataset<(K, T), impl Pipe<(K, T)> + use<T, P, K, F>>
    where
        F: Fn(&T) -> K + Sync + 'static,
    {
        self.map_at(Site::here("key_by"), adapt::keying(key))
    }
}

impl<K: 'static, V: 'static, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// The first element of each pair.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([(1, 'a'), (2, 'b')]).keys().collect(), [1, 2]);
    /// ```
    #[track_caller]
    pub fn keys(&self) -> Dataset<K, impl Pipe<K> + use<K, V, P>> {
        self.map_at(Site::here("keys"), adapt::key)
    }

    /// The second element of each pair.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([(1, 'a'), (2, 'b')]).values().collect(), ['a', 'b']);
    /// ```
    #[track_caller]
    pub fn values(&self) -> Dataset<V, impl Pipe<V> + use<K, V, P>> {
        self.map_at(Site::here("values"), adapt::value)
    }

    /// Applies `f` to each value. The keys stay where they are, so this keeps the partitioner.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([('a', 1)]).map_values(|x| x + 1).collect(), [('a', 2)]);
    /// ```
    #[track_caller]
    pub fn map_values<U: 'static, F>(
        &self,
        f: F,
    ) -> Dataset<(K, U), impl Pipe<(K, U)> + use<K, V, P, U, F>>
    where
        F: Fn(V) -> U + Sync + 'static,
    {
        self.map_at(Site::here("map_values"), adapt::on_value(f)).partitioned_as(&self.facts)
    }

    /// Pairs each key with all that `f` gives for its value. This keeps the partitioner.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let pairs = job.parallelize([('a', 2)]).flat_map_values(|n| 0..n);
    /// assert_eq!(pairs.collect(), [('a', 0), ('a', 1)]);
    /// ```
    #[track_caller]
    pub fn flat_map_values<U: 'static, I, F>(
        &self,
        f: F,
    ) -> Dataset<(K, U), impl Pipe<(K, U)> + use<K, V, P, U, I, F>>
    where
        K: Clone,
        F: Fn(V) -> I + Sync + 'static,
        I: IntoIterator<Item = U> + 'static,
    {
        let pairs =
            move |(key, value): (K, V)| f(value).into_iter().map(move |item| (key.clone(), item));
        self.flat_map_at(Site::here("flat_map_values"), pairs).partitioned_as(&self.facts)
    }
}
