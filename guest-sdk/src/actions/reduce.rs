//! Actions that boil a dataset down to one value.

use crate::engine::{Site, wit};
use crate::{Dataset, Pipe, Record};
use std::cmp::Ordering;
use std::iter::Sum;

impl<T: 'static, P: Pipe<T>> Dataset<T, P> {
    /// The number of records.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(5..8).count(), 3);
    /// ```
    #[track_caller]
    pub fn count(&self) -> u64 {
        self.aggregate_at(Site::here("count"), || 0, |count, _| *count += 1, |a, b| a + b)
    }

    /// Calls `f` on every record, to print it or add to an accumulator.
    #[track_caller]
    pub fn for_each(&self, f: impl Fn(T) + Sync) {
        self.act(Site::here("for_each"), wit::Sink::Collect, |records, scope| {
            records.for_each(|record| {
                scope.enter();
                f(record);
            });
        });
    }

    /// Adds each task's records to a copy of `zero` in place, and merges the results in order.
    /// Merging `zero` must change nothing.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let by_parity = job.range(0..5).aggregate(
    ///     [0, 0],
    ///     |sums, x| sums[x as usize % 2] += x,
    ///     |a, b| [a[0] + b[0], a[1] + b[1]],
    /// );
    /// assert_eq!(by_parity, [6, 4]);
    /// ```
    #[track_caller]
    pub fn aggregate<A: Record + Clone>(
        &self,
        zero: A,
        add: impl Fn(&mut A, T) + Sync,
        merge: impl Fn(A, A) -> A + Sync,
    ) -> A {
        self.aggregate_at(Site::here("aggregate"), || zero.clone(), add, merge)
    }
}

/// The later record if it `wins`. The choice is kept a branch, which the CPU predicts well: the
/// compiler would vectorise it, although Wasm cannot compare lanes of unsigned 64-bit numbers.
#[inline(always)]
fn winner<T>(wins: bool, earlier: T, later: T) -> T {
    if wins {
        std::hint::black_box(());
        return later;
    }
    earlier
}

fn lesser<T>(compare: impl Fn(&T, &T) -> Ordering) -> impl Fn(T, T) -> T {
    move |earlier, later| winner(compare(&earlier, &later).is_gt(), earlier, later)
}

fn greater<T>(compare: impl Fn(&T, &T) -> Ordering) -> impl Fn(T, T) -> T {
    move |earlier, later| winner(compare(&earlier, &later).is_le(), earlier, later)
}

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    fn reduce_all(
        &self,
        site: Site,
        zero: impl Fn() -> Option<T>,
        f: impl Fn(T, T) -> T,
    ) -> Option<T> {
        let task = |mut records: crate::dataset::Chained<T, P>, scope: super::Scope| {
            let first = zero().or_else(|| records.next())?;
            Some(records.fold(first, |total, record| {
                scope.enter();
                f(total, record)
            }))
        };
        self.summarize(site, task, &f)
    }

    /// Merges all the records, in order, with `f`, which must be associative.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(1..5).reduce(|a, b| a * b), Some(24));
    /// ```
    #[track_caller]
    pub fn reduce(&self, f: impl Fn(T, T) -> T + Sync) -> Option<T> {
        self.reduce_all(Site::here("reduce"), || None, f)
    }

    /// As [`reduce`](Self::reduce), starting each task from `zero`, which must change nothing.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(1..1).fold(1, |a, b| a * b), 1);
    /// ```
    #[track_caller]
    pub fn fold(&self, zero: T, f: impl Fn(T, T) -> T + Sync) -> T
    where
        T: Clone,
    {
        self.reduce_all(Site::here("fold"), || Some(zero.clone()), f).unwrap_or(zero)
    }

    /// The sum of the records.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([0.5, 2.0]).sum(), 2.5);
    /// ```
    #[track_caller]
    pub fn sum(&self) -> T
    where
        T: Sum,
    {
        self.summarize(
            Site::here("sum"),
            |records, _| Some(records.sum()),
            |a, b| [a, b].into_iter().sum(),
        )
        .expect("a dataset has a partition")
    }

    /// The first of the least records.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!((job.range(3..9).min(), job.range(3..9).max()), (Some(3), Some(8)));
    /// ```
    #[track_caller]
    pub fn min(&self) -> Option<T>
    where
        T: Ord,
    {
        self.reduce_all(Site::here("min"), || None, lesser(T::cmp))
    }

    /// The last of the greatest records.
    #[track_caller]
    pub fn max(&self) -> Option<T>
    where
        T: Ord,
    {
        self.reduce_all(Site::here("max"), || None, greater(T::cmp))
    }

    /// The first of the least records under `compare`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let numbers = job.parallelize([0.5, -2.0]);
    /// assert_eq!((numbers.min_by(f64::total_cmp), numbers.max_by(f64::total_cmp)), (Some(-2.0), Some(0.5)));
    /// ```
    #[track_caller]
    pub fn min_by(&self, compare: impl Fn(&T, &T) -> Ordering + Sync) -> Option<T> {
        self.reduce_all(Site::here("min_by"), || None, lesser(compare))
    }

    /// The last of the greatest records under `compare`.
    #[track_caller]
    pub fn max_by(&self, compare: impl Fn(&T, &T) -> Ordering + Sync) -> Option<T> {
        self.reduce_all(Site::here("max_by"), || None, greater(compare))
    }
}
