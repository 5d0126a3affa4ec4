//! Datasets as sets.

use crate::engine::Site;
use crate::{Dataset, Key, Pipe};

impl<T: Key, P: Pipe<T>> Dataset<T, P> {
    fn as_keys(&self, site: Site) -> Dataset<(T, ()), impl Pipe<(T, ())> + use<T, P>> {
        self.map_at(site, |record| (record, ()))
    }

    fn distinct_keys(&self, site: Site) -> Dataset<(T, ())> {
        let keys = self.as_keys(site);
        keys.reduce_at(site, &keys.own_partitioner(), |(), ()| ())
    }

    /// Each record once.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([2, 1, 2]).distinct().sort().collect(), [1, 2]);
    /// ```
    #[track_caller]
    pub fn distinct(&self) -> Dataset<T> {
        self.distinct_keys(Site::here("distinct")).keys().boxed()
    }

    /// The records that are also in `other`, each once.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([1, 2, 2]).intersection(&job.parallelize([2, 3])).collect(), [2]);
    /// ```
    #[track_caller]
    pub fn intersection(&self, other: &Dataset<T, impl Pipe<T>>) -> Dataset<T>
    where
        T: Clone,
    {
        let site = Site::here("intersection");
        self.distinct_keys(site).filter_by_keys(site, &other.as_keys(site), true).keys().boxed()
    }

    /// The records that are not in `other`, as often as they are here.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize([1, 1, 2]).subtract(&job.parallelize([2, 3])).collect(), [1, 1]);
    /// ```
    #[track_caller]
    pub fn subtract(&self, other: &Dataset<T, impl Pipe<T>>) -> Dataset<T>
    where
        T: Clone,
    {
        let site = Site::here("subtract");
        self.as_keys(site).filter_by_keys(site, &other.as_keys(site), false).keys().boxed()
    }
}
