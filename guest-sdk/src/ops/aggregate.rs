//! Operators that fold the values of each key, partly before the shuffle and fully after it.

use super::Partitioner;
use crate::engine::{self, Site};
use crate::tallies::accumulator::{Operator, Scope};
use crate::{Dataset, Key, Pipe, Record};
use std::cmp::Ordering;
use std::rc::Rc;
use wasmgrid_core::combine::{self, Combine};

/// The user's three closures, working on one partition.
struct Closures<S, A, M>(Rc<(S, A, M)>, Scope);

impl<S, A, M> Clone for Closures<S, A, M> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1)
    }
}

impl<V, C: Record, S, A, M> Combine<V> for Closures<S, A, M>
where
    S: Fn(V) -> C + 'static,
    A: Fn(C, V) -> C + 'static,
    M: Fn(C, C) -> C + 'static,
{
    type Total = C;

    #[inline(always)]
    fn start(&self, value: V) -> C {
        self.1.enter();
        (self.0.0)(value)
    }

    #[inline(always)]
    fn add(&self, total: C, value: V) -> C {
        self.1.enter();
        (self.0.1)(total, value)
    }

    #[inline(always)]
    fn merge(&self, earlier: C, later: C) -> C {
        self.1.enter();
        (self.0.2)(earlier, later)
    }

    #[inline(always)]
    fn with_batch(&self, work: impl FnOnce()) {
        engine::away_from_position(work);
    }
}

/// Sorts `items` and keeps the first `count`. Equal items keep their order.
pub(crate) fn keep_least<T>(
    items: &mut Vec<T>,
    count: usize,
    compare: impl Fn(&T, &T) -> Ordering,
) {
    items.sort_by(compare);
    items.truncate(count);
}

impl<K: Key, V: Record, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    pub(crate) fn combine_at<C: Record>(
        &self,
        site: Site,
        partitioner: &Partitioner<K>,
        start: impl Fn(V) -> C + 'static,
        add: impl Fn(C, V) -> C + 'static,
        merge: impl Fn(C, C) -> C + 'static,
    ) -> Dataset<(K, C)> {
        let closures = Rc::new((start, add, merge));
        if self.partitioner().as_ref() == Some(partitioner) {
            let pairs = self.arrange(site, partitioner);
            let budget = pairs.facts.budget();
            let totals = pairs.narrow(site, move |part, pairs| {
                combine::combine(pairs, &Closures(closures.clone(), part.scope), budget)
            });
            return totals.partitioned_as(&pairs.facts).holding().boxed();
        }
        let (records, budget, operator) = (self.records(), self.facts.budget(), Operator::new());
        let before = closures.clone();
        let partial = self.shuffle_by_key(site, partitioner, move |sources, buckets| {
            let how = Closures(before.clone(), operator.open(sources.start));
            combine::combine_partly(records(sources), &how, budget, |pairs| {
                buckets.push_all(pairs)
            });
        });
        let budget = partial.facts.budget();
        let totals = partial.narrow(site, move |part, pairs| {
            combine::merge_totals(pairs, &Closures(closures.clone(), part.scope), budget)
        });
        totals.partitioned_as(&partial.facts).holding().boxed()
    }

    pub(crate) fn reduce_at(
        &self,
        site: Site,
        partitioner: &Partitioner<K>,
        f: impl Fn(V, V) -> V + 'static,
    ) -> Dataset<(K, V)> {
        let (add, merge) = twice(f);
        self.combine_at(site, partitioner, |value| value, add, merge)
    }

    pub(crate) fn own_partitioner(&self) -> Partitioner<K> {
        Partitioner::choose(&[&self.facts])
    }

    /// Folds the values of each key into a total of another type. `start` makes a total from a
    /// first value, `add` adds a value, and `merge` joins two totals, the earlier first.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let letters = job.parallelize([(1, 'a'), (1, 'b')]);
    /// let words = letters.combine_by_key(String::from, |w, c| format!("{w}{c}"), |a, b| a + &b);
    /// assert_eq!(words.collect(), [(1, "ab".to_string())]);
    /// ```
    #[track_caller]
    pub fn combine_by_key<C: Record>(
        &self,
        start: impl Fn(V) -> C + Sync + 'static,
        add: impl Fn(C, V) -> C + Sync + 'static,
        merge: impl Fn(C, C) -> C + Sync + 'static,
    ) -> Dataset<(K, C)> {
        self.combine_at(Site::here("combine_by_key"), &self.own_partitioner(), start, add, merge)
    }

    /// Merges the values of each key with `f`, which must be associative.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let sums = job.parallelize([('a', 1), ('b', 2), ('a', 3)]).reduce_by_key(|a, b| a + b);
    /// assert_eq!(sums.sort().collect(), [('a', 4), ('b', 2)]);
    /// ```
    #[track_caller]
    pub fn reduce_by_key(&self, f: impl Fn(V, V) -> V + Sync + 'static) -> Dataset<(K, V)> {
        self.reduce_at(Site::here("reduce_by_key"), &self.own_partitioner(), f)
    }

    /// Folds the values of each key into copies of `zero`, which must change nothing when merged.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let pairs = job.parallelize([('a', 1.0), ('a', 2.0)]);
    /// let totals = pairs.aggregate_by_key((0.0, 0), |(s, n), x| (s + x, n + 1), |a, b| (a.0 + b.0, a.1 + b.1));
    /// assert_eq!(totals.collect(), [('a', (3.0, 2))]);
    /// ```
    #[track_caller]
    pub fn aggregate_by_key<C: Record + Clone>(
        &self,
        zero: C,
        add: impl Fn(C, V) -> C + Sync + 'static,
        merge: impl Fn(C, C) -> C + Sync + 'static,
    ) -> Dataset<(K, C)> {
        let (first, add) = twice(add);
        let start = move |value| first(zero.clone(), value);
        self.combine_at(Site::here("aggregate_by_key"), &self.own_partitioner(), start, add, merge)
    }

    /// As [`aggregate_by_key`](Self::aggregate_by_key), with one function for both steps.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let products = job.parallelize([('a', 2), ('a', 3)]).fold_by_key(1, |a, b| a * b);
    /// assert_eq!(products.collect(), [('a', 6)]);
    /// ```
    #[track_caller]
    pub fn fold_by_key(&self, zero: V, f: impl Fn(V, V) -> V + Sync + 'static) -> Dataset<(K, V)>
    where
        V: Clone,
    {
        let (first, f) = twice(f);
        let (add, merge) = twice(f);
        let start = move |value| first(zero.clone(), value);
        self.combine_at(Site::here("fold_by_key"), &self.own_partitioner(), start, add, merge)
    }

    /// For each key, the `count` values with the greatest `rank`, greatest first.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let best = job.range(0..9).key_by(|x| x % 2).top_by_key(2, |x| *x);
    /// assert_eq!(best.sort().collect(), [(0, vec![8, 6]), (1, vec![7, 5])]);
    /// ```
    #[track_caller]
    pub fn top_by_key<R: Ord>(
        &self,
        count: usize,
        rank: impl Fn(&V) -> R + Sync + 'static,
    ) -> Dataset<(K, Vec<V>)> {
        let (add, insert) = twice(move |mut best: Vec<V>, value: V| {
            let ranked = rank(&value);
            if best.len() < count || best.last().is_some_and(|worst| rank(worst) < ranked) {
                best.truncate(count - 1);
                best.insert(best.partition_point(|other| rank(other) >= ranked), value);
            }
            best
        });
        let start = move |value| if count > 0 { vec![value] } else { Vec::new() };
        let merge = move |earlier, later: Vec<V>| later.into_iter().fold(earlier, &insert);
        self.combine_at(Site::here("top_by_key"), &self.own_partitioner(), start, add, merge)
    }
}

/// Two handles on one closure.
fn twice<A, B, C, F: Fn(A, B) -> C>(
    f: F,
) -> (impl Fn(A, B) -> C + use<A, B, C, F>, impl Fn(A, B) -> C + use<A, B, C, F>) {
    let first = Rc::new(f);
    let second = first.clone();
    (move |a, b| first(a, b), move |a, b| second(a, b))
}
