//! The datasets that need no file.

use super::reshape::slice;
use crate::dataset::Facts;
use crate::engine::Site;
use crate::{Boxed, Dataset, Job, Pipe};
use std::ops::Range;
use std::rc::Rc;

impl Job {
    /// The numbers of a range.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range(1..5).sum(), 10);
    /// ```
    #[track_caller]
    pub fn range(&self, range: Range<u64>) -> Dataset<u64, impl Pipe<u64> + use<>> {
        let partitions = default_partitions(range.end.saturating_sub(range.start));
        self.range_in(range, partitions)
    }

    /// The numbers of a range, in this many partitions.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.range_in(0..4, 2).glom().collect(), [[0, 1], [2, 3]]);
    /// ```
    #[track_caller]
    pub fn range_in(
        &self,
        range: Range<u64>,
        partitions: u32,
    ) -> Dataset<u64, impl Pipe<u64> + use<>> {
        let (start, len) = (range.start, range.end.saturating_sub(range.start));
        let facts = Facts::generated(Site::here("range"), partitions, len.saturating_mul(8));
        Dataset::new(facts, move |partition| {
            let slice = slice(len, partition, partitions);
            start + slice.start..start + slice.end
        })
    }

    /// Values from `main` as a dataset. They need no `serde`, because every replica has them.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize(["a", "bc"]).map(str::len).collect(), [1, 2]);
    /// ```
    #[track_caller]
    pub fn parallelize<T: Clone + 'static>(
        &self,
        values: impl IntoIterator<Item = T>,
    ) -> Dataset<T> {
        let values = Vec::from_iter(values);
        let partitions = default_partitions(values.len() as u64);
        self.parallelize_in(values, partitions)
    }

    /// Values from `main`, in this many partitions.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.parallelize_in([7, 8, 9], 2).glom().collect(), [vec![7], vec![8, 9]]);
    /// ```
    #[track_caller]
    pub fn parallelize_in<T: Clone + 'static>(
        &self,
        values: impl IntoIterator<Item = T>,
        partitions: u32,
    ) -> Dataset<T> {
        let values = Rc::new(Vec::from_iter(values));
        let facts = Facts::generated(
            Site::here("parallelize"),
            partitions,
            size_of_val(&values[..]) as u64,
        );
        let pipe = move |partition| {
            let values = values.clone();
            slice(values.len() as u64, partition, partitions)
                .map(move |i| values[i as usize].clone())
        };
        Dataset::new(facts, Boxed::new(pipe))
    }

    /// A dataset with no records.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.empty::<u8>().reduce(|a, b| a + b), None);
    /// ```
    #[track_caller]
    pub fn empty<T: 'static>(&self) -> Dataset<T> {
        Dataset::new(
            Facts::generated(Site::here("empty"), 1, 0),
            Boxed::new(|_| std::iter::empty()),
        )
    }

    /// The records of any number of datasets, one after another.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// assert_eq!(job.union((1..4).map(|n| job.range(0..n))).collect(), [0, 0, 1, 0, 1, 2]);
    /// ```
    #[track_caller]
    pub fn union<T: 'static, P: Pipe<T>>(
        &self,
        datasets: impl IntoIterator<Item = Dataset<T, P>>,
    ) -> Dataset<T> {
        let datasets: Vec<_> = datasets.into_iter().map(|dataset| dataset.boxed()).collect();
        if datasets.is_empty() {
            self.empty()
        } else {
            super::reshape::union(Site::here("union"), &datasets)
        }
    }
}

/// Enough to share out heavy work on few values, and no more than a large cluster can use.
fn default_partitions(len: u64) -> u32 {
    (len >> 22).clamp(16, 4096).min(len.max(1)) as u32
}
