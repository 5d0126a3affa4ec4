//! Operators whose closures can fail.

use crate::engine::Site;
use crate::tallies::bad_records::Policy;
use crate::{Dataset, ErrorBudget, Pipe};
use std::fmt::Display;

impl<T: 'static, P: Pipe<T>> Dataset<T, P> {
    /// Lets each later `try_` operator skip bad records, up to `budget`, instead of failing the
    /// job. The summary shows how many each skipped, with samples.
    ///
    /// ```
    /// # use wasmgrid_sdk::prelude::*;
    /// # let job = wasmgrid_sdk::testing::job();
    /// let fields = job.parallelize(["1", "x", "3"]).error_budget(ErrorBudget::Records(1));
    /// assert_eq!(fields.try_map(|field| field.parse::<u8>()).collect(), [1, 3]);
    /// ```
    pub fn error_budget(&self, budget: ErrorBudget) -> Self {
        let mut dataset = self.clone();
        dataset.facts.error_budget = Some(budget);
        dataset
    }

    fn try_map_at<U: 'static, E, F>(
        &self,
        site: Site,
        f: F,
    ) -> Dataset<U, impl Pipe<U> + use<T, P, U, E, F>>
    where
        F: Fn(T) -> Result<U, E> + 'static,
        E: Display + 'static,
    {
        let policy = Policy::new(site, self.facts.error_budget);
        self.map_at(site, f).narrow(site, move |part, results| {
            let mut screen = policy.screen(part.scope);
            results.filter_map(move |result| screen.pass(result))
        })
    }

    /// As [`map`](Self::map), but an error fails the job with its cause.
    ///
    /// ```should_panic
    /// # let job = wasmgrid_sdk::testing::job();
    /// job.parallelize(["1", "x"]).try_map(|field| field.parse::<u8>()).count();
    /// ```
    #[track_caller]
    pub fn try_map<U: 'static, E, F>(&self, f: F) -> Dataset<U, impl Pipe<U> + use<T, P, U, E, F>>
    where
        F: Fn(T) -> Result<U, E> + Sync + 'static,
        E: Display + 'static,
    {
        self.try_map_at(Site::here("try_map"), f)
    }

    /// As [`filter`](Self::filter), but an error fails the job with its cause.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let large = job.parallelize(["1", "30"]).try_filter(|field| field.parse::<u8>().map(|n| n > 9));
    /// assert_eq!(large.count(), 1);
    /// ```
    #[track_caller]
    pub fn try_filter<E, F>(&self, keep: F) -> Dataset<T, impl Pipe<T> + use<T, P, E, F>>
    where
        F: Fn(&T) -> Result<bool, E> + Sync + 'static,
        E: Display + 'static,
    {
        let site = Site::here("try_filter");
        self.try_map_at(site, move |record| keep(&record).map(|keep| keep.then_some(record)))
            .filter_map_at(site, |kept| kept)
            .partitioned_as(&self.facts)
    }

    /// As [`flat_map`](Self::flat_map), but an error fails the job with its cause. A closure that
    /// gives an `Option` makes this a fallible `filter_map`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let counted = job.parallelize(["2"]).try_flat_map(|field| field.parse::<u8>().map(|n| 0..n));
    /// assert_eq!(counted.collect(), [0, 1]);
    /// ```
    #[track_caller]
    pub fn try_flat_map<U: 'static, I, E, F>(
        &self,
        f: F,
    ) -> Dataset<U, impl Pipe<U> + use<T, P, U, I, E, F>>
    where
        F: Fn(T) -> Result<I, E> + Sync + 'static,
        I: IntoIterator<Item = U> + 'static,
        E: Display + 'static,
    {
        let site = Site::here("try_flat_map");
        self.try_map_at(site, f).flat_map_at(site, |items| items)
    }
}

impl<K: 'static, V: 'static, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// As [`map_values`](Self::map_values), but an error fails the job with its cause.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let pairs = job.parallelize([('a', "7")]).try_map_values(|field| field.parse::<u8>());
    /// assert_eq!(pairs.collect(), [('a', 7)]);
    /// ```
    #[track_caller]
    pub fn try_map_values<U: 'static, E, F>(
        &self,
        f: F,
    ) -> Dataset<(K, U), impl Pipe<(K, U)> + use<K, V, P, U, E, F>>
    where
        F: Fn(V) -> Result<U, E> + Sync + 'static,
        E: Display + 'static,
    {
        self.try_map_at(Site::here("try_map_values"), move |(key, value)| {
            f(value).map(|value| (key, value))
        })
        .partitioned_as(&self.facts)
    }
}
