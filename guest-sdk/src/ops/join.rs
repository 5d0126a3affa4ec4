//! Joins by key. The right side is the one held in memory, so pass the smaller dataset there.

use super::Partitioner;
use crate::engine::Site;
use crate::{Dataset, Key, Pipe, Record};
use wasmgrid_core::join::{self, Index, Keep};

const NEITHER: Keep = Keep { left: false, right: false };
const LEFT: Keep = Keep { left: true, right: false };

impl<K: Key + Clone, V: Record + Clone, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// Joins, and has `row` shape or drop each result.
    fn join_at<W: Record + Clone, U: 'static>(
        &self,
        site: Site,
        other: &Dataset<(K, W), impl Pipe<(K, W)>>,
        keep: Keep,
        row: impl Fn(Option<V>, Option<W>) -> Option<U> + Copy + 'static,
    ) -> Dataset<(K, U)> {
        self.meet(site, other, move |left, right, partition, budget| {
            let left = left.clone();
            let rows =
                join::join(move || left.open(partition), right.open(partition), keep, budget);
            rows.filter_map(move |(key, (v, w))| Some((key, row(v, w)?)))
        })
    }

    /// Every pairing of a value from each dataset with the same key.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let (left, right) = (job.parallelize([(1, 'a'), (2, 'b')]), job.parallelize([(2, 'x'), (3, 'y')]));
    /// assert_eq!(left.join(&right).collect(), [(2, ('b', 'x'))]);
    /// ```
    #[track_caller]
    pub fn join<W: Record + Clone>(
        &self,
        other: &Dataset<(K, W), impl Pipe<(K, W)>>,
    ) -> Dataset<(K, (V, W))> {
        self.join_at(Site::here("join"), other, NEITHER, Option::zip)
    }

    /// A join that also keeps this dataset's pairs that have no partner.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// # let (left, right) = (job.parallelize([(1, 'a'), (2, 'b')]), job.parallelize([(2, 'x'), (3, 'y')]));
    /// assert_eq!(left.left_join(&right).sort().collect(), [(1, ('a', None)), (2, ('b', Some('x')))]);
    /// ```
    #[track_caller]
    pub fn left_join<W: Record + Clone>(
        &self,
        other: &Dataset<(K, W), impl Pipe<(K, W)>>,
    ) -> Dataset<(K, (V, Option<W>))> {
        self.join_at(Site::here("left_join"), other, LEFT, |v, w| Some((v?, w)))
    }

    /// A join that also keeps the pairs of `other` that have no partner.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// # let (left, right) = (job.parallelize([(1, 'a'), (2, 'b')]), job.parallelize([(2, 'x'), (3, 'y')]));
    /// assert_eq!(left.right_join(&right).sort().collect(), [(2, (Some('b'), 'x')), (3, (None, 'y'))]);
    /// ```
    #[track_caller]
    pub fn right_join<W: Record + Clone>(
        &self,
        other: &Dataset<(K, W), impl Pipe<(K, W)>>,
    ) -> Dataset<(K, (Option<V>, W))> {
        let keep = Keep { left: false, right: true };
        self.join_at(Site::here("right_join"), other, keep, |v, w| Some((v, w?)))
    }

    /// A join that also keeps the pairs of both datasets that have no partner.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// # let (left, right) = (job.parallelize([(1, 'a'), (2, 'b')]), job.parallelize([(2, 'x'), (3, 'y')]));
    /// assert_eq!(left.full_join(&right).keys().sort().collect(), [1, 2, 3]);
    /// ```
    #[track_caller]
    pub fn full_join<W: Record + Clone>(
        &self,
        other: &Dataset<(K, W), impl Pipe<(K, W)>>,
    ) -> Dataset<(K, (Option<V>, Option<W>))> {
        let keep = Keep { left: true, right: true };
        self.join_at(Site::here("full_join"), other, keep, |v, w| Some((v, w)))
    }

    /// The pairs whose key is, or is not, in `other`.
    pub(crate) fn filter_by_keys<W: 'static>(
        &self,
        site: Site,
        other: &Dataset<(K, W), impl Pipe<(K, W)>>,
        present: bool,
    ) -> Dataset<(K, V)> {
        let partitioner = Partitioner::choose(&[&self.facts, &other.facts]);
        let keys = other.map_at(site, |(key, _)| (key, ())).partitioned_as(&other.facts);
        let keys = keys.reduce_at(site, &partitioner, |(), ()| ());
        self.join_at(site, &keys, LEFT, move |v, w| v.filter(|_| w.is_some() == present))
    }

    /// The pairs whose key is in `other`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// # let (left, right) = (job.parallelize([(1, 'a'), (2, 'b')]), job.parallelize([(2, 'x'), (3, 'y')]));
    /// assert_eq!(left.semi_join(&right).collect(), [(2, 'b')]);
    /// ```
    #[track_caller]
    pub fn semi_join<W: 'static>(
        &self,
        other: &Dataset<(K, W), impl Pipe<(K, W)>>,
    ) -> Dataset<(K, V)> {
        self.filter_by_keys(Site::here("semi_join"), other, true)
    }

    /// The pairs whose key is not in `other`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// # let (left, right) = (job.parallelize([(1, 'a'), (2, 'b')]), job.parallelize([(2, 'x'), (3, 'y')]));
    /// assert_eq!(left.anti_join(&right).collect(), [(1, 'a')]);
    /// ```
    #[track_caller]
    pub fn anti_join<W: 'static>(
        &self,
        other: &Dataset<(K, W), impl Pipe<(K, W)>>,
    ) -> Dataset<(K, V)> {
        self.filter_by_keys(Site::here("anti_join"), other, false)
    }
}

impl<K: Key + Clone, V: Clone + 'static, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// As [`join`](Self::join), without shuffling this dataset: every task gets all of `small`,
    /// which must fit in a task's memory.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// # let (left, right) = (job.parallelize([(1, 'a'), (2, 'b')]), job.parallelize([(2, 'x'), (3, 'y')]));
    /// assert_eq!(left.broadcast_join(&right).collect(), [(2, ('b', 'x'))]);
    /// ```
    #[track_caller]
    pub fn broadcast_join<W: Record + Clone>(
        &self,
        small: &Dataset<(K, W), impl Pipe<(K, W)>>,
    ) -> Dataset<(K, (V, W))> {
        let site = Site::here("broadcast_join");
        let joined = self.beside(
            site,
            &small.gather(site),
            |pairs| Index::new(pairs),
            |index, _, pairs| {
                pairs.flat_map(move |(key, value)| join::partners(index.clone(), key, value))
            },
        );
        joined.partitioned_as(&self.facts).holding()
    }
}
