//! Operators that bring all the values of a key together.

use super::partition::{Arranged, Partitioner};
use crate::dataset::Facts;
use crate::engine::Site;
use crate::{Boxed, Dataset, Group, Key, Pipe, Record};
use std::rc::Rc;
use wasmgrid_core::{Budget, group};

impl<K: Key, V: Record, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    pub(crate) fn group_at(&self, site: Site) -> Dataset<(K, Group<V>)> {
        let pairs = self.arrange(site, &self.own_partitioner());
        let budget = pairs.facts.budget();
        let groups = pairs.narrow(site, move |_, pairs| group::group(pairs, budget));
        groups.partitioned_as(&pairs.facts).holding().boxed()
    }

    /// Each key once, with its values in their order in this dataset. A group may be larger than
    /// memory. To fold the values, [`reduce_by_key`](Self::reduce_by_key) moves less data.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let groups = job.parallelize([('a', 3), ('b', 2), ('a', 1)]).group_by_key();
    /// let lists = groups.map_values(|values| values.into_vec());
    /// assert_eq!(lists.sort().collect(), [('a', vec![3, 1]), ('b', vec![2])]);
    /// ```
    #[track_caller]
    pub fn group_by_key(&self) -> Dataset<(K, Group<V>)> {
        self.group_at(Site::here("group_by_key"))
    }

    /// As [`group_by_key`](Self::group_by_key), with each group ordered by `rank`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let groups = job.parallelize([('a', 3), ('a', 1)]).group_by_key_sorted(|value| *value);
    /// assert_eq!(groups.map_values(|values| values.into_vec()).collect(), [('a', vec![1, 3])]);
    /// ```
    #[track_caller]
    pub fn group_by_key_sorted<R: Ord + 'static>(
        &self,
        rank: impl Fn(&V) -> R + Sync + 'static,
    ) -> Dataset<(K, Group<V>)> {
        let site = Site::here("group_by_key_sorted");
        let groups = self.group_at(site);
        let (rank, budget) = (Rc::new(rank), groups.facts.budget());
        let sorted = groups.map_at(site, move |(key, values)| {
            let rank = rank.clone();
            (key, values.sorted_by(move |value| rank(value), budget))
        });
        sorted.partitioned_as(&groups.facts).holding().boxed()
    }

    /// Each key of either dataset once, with its values from both.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let both = job.parallelize([(1, 'a'), (1, 'b')]).cogroup(&job.parallelize([(2, true)]));
    /// let sizes = both.map_values(|(left, right)| (left.len(), right.len()));
    /// assert_eq!(sizes.sort().collect(), [(1, (2, 0)), (2, (0, 1))]);
    /// ```
    #[track_caller]
    pub fn cogroup<W: Record>(
        &self,
        other: &Dataset<(K, W), impl Pipe<(K, W)>>,
    ) -> Dataset<(K, (Group<V>, Group<W>))> {
        self.meet(Site::here("cogroup"), other, |left, right, partition, budget| {
            let left = std::iter::once_with(|| left.open(partition)).flatten();
            group::cogroup(left, right.open(partition), budget)
        })
    }

    /// Brings the equal keys of two datasets into one partition, and has `pair` combine them.
    pub(crate) fn meet<W: Record, U: 'static, I: Iterator<Item = (K, U)> + 'static>(
        &self,
        site: Site,
        other: &Dataset<(K, W), impl Pipe<(K, W)>>,
        pair: impl Fn(&Arranged<(K, V)>, &Arranged<(K, W)>, u32, Budget) -> I + Clone + 'static,
    ) -> Dataset<(K, U)> {
        let partitioner = Partitioner::choose(&[&self.facts, &other.facts]);
        let (left, right) = (self.arrange(site, &partitioner), other.arrange(site, &partitioner));
        let facts = Facts::computed(
            site,
            left.partitions(),
            &[left.facts.shifted(0), right.facts.shifted(0)],
        );
        let (budget, pipes) = (facts.budget(), (left.pipe, right.pipe));
        let pipe = Boxed::new(move |partition| pair(&pipes.0, &pipes.1, partition, budget));
        Dataset::new(facts, pipe).partitioned_as(&left.facts).holding()
    }
}

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    /// Groups the records by the key that `key` gives.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let sizes = job.range(0..5).group_by(|x| x % 2).map_values(|group| group.len());
    /// assert_eq!(sizes.sort().collect(), [(0, 3), (1, 2)]);
    /// ```
    #[track_caller]
    pub fn group_by<K: Key>(
        &self,
        key: impl Fn(&T) -> K + Sync + 'static,
    ) -> Dataset<(K, Group<T>)> {
        self.key_by(key).group_at(Site::here("group_by"))
    }
}
