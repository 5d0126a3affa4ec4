//! Exact summaries of numbers.

use crate::engine::Site;
use crate::{Dataset, Pipe};
use serde::{Deserialize, Serialize};

/// The size, centre and spread of some numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    /// How many there are.
    pub count: u64,
    /// Their sum.
    pub sum: f64,
    /// Their mean.
    pub mean: f64,
    /// The least, leaving out NaN.
    pub min: f64,
    /// The greatest, leaving out NaN.
    pub max: f64,
    /// The sum of the squared distances from the mean, which stays exact where a sum of squares
    /// would cancel.
    deviations: f64,
}

impl Stats {
    /// The variance of the numbers as a whole population.
    pub fn variance(&self) -> f64 {
        self.deviations / self.count as f64
    }

    /// The variance of the population that the numbers are a sample of.
    pub fn sample_variance(&self) -> f64 {
        self.deviations / (self.count - 1) as f64
    }

    /// The square root of [`variance`](Self::variance).
    pub fn std_dev(&self) -> f64 {
        self.variance().sqrt()
    }

    fn of(x: f64) -> Self {
        Self { count: 1, sum: x, mean: x, min: x, max: x, deviations: 0.0 }
    }

    #[inline]
    fn merge(self, other: Self) -> Self {
        let (count, gap) = (self.count + other.count, other.mean - self.mean);
        let shift = gap * (other.count as f64 / count as f64);
        Self {
            count,
            sum: self.sum + other.sum,
            mean: self.mean + shift,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            deviations: self.deviations + other.deviations + gap * shift * self.count as f64,
        }
    }
}

/// How many numbers lie between each two neighbouring edges.
#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    /// One more than there are buckets. A bucket holds its lower edge, and the last both.
    pub edges: Vec<f64>,
    /// The count of each bucket.
    pub counts: Vec<u64>,
}

impl<P: Pipe<f64>> Dataset<f64, P> {
    /// Count, sum, mean, extremes and variance in one pass, or `None` if there are no numbers.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let stats = job.parallelize([1.0, 2.0, 6.0]).stats().unwrap();
    /// assert_eq!((stats.mean, stats.max, stats.sample_variance()), (3.0, 6.0, 7.0));
    /// ```
    #[track_caller]
    pub fn stats(&self) -> Option<Stats> {
        let site = Site::here("stats");
        self.summarize(site, |numbers, _| numbers.map(Stats::of).reduce(Stats::merge), Stats::merge)
    }

    /// Counts the finite numbers in equal buckets from the least to the greatest, in two passes.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let histogram = job.parallelize([0.0, 1.0, 3.0, 4.0, 4.0]).histogram(2).unwrap();
    /// assert_eq!((histogram.edges, histogram.counts), (vec![0.0, 2.0, 4.0], vec![2, 3]));
    /// ```
    #[track_caller]
    pub fn histogram(&self, buckets: u32) -> Option<Histogram> {
        assert!(buckets > 0, "a histogram needs a bucket");
        let Stats { min, max, .. } = self.filter(|x| x.is_finite()).stats()?;
        let width = max / f64::from(buckets) - min / f64::from(buckets);
        let starts = (0..buckets).map(|i| (min + width * f64::from(i)).min(max));
        Some(self.histogram_with(starts.chain([max])))
    }

    /// Counts the numbers between the given rising edges, and leaves out the others.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let numbers = job.parallelize([0.5, 5.0, 50.0, 500.0]);
    /// assert_eq!(numbers.histogram_with([1.0, 10.0, 100.0]).counts, [1, 1]);
    /// ```
    #[track_caller]
    pub fn histogram_with(&self, edges: impl IntoIterator<Item = f64>) -> Histogram {
        let edges = Vec::from_iter(edges);
        assert!(edges.len() > 1 && edges.is_sorted(), "a histogram needs two or more rising edges");
        let (last, starts) = (edges[edges.len() - 1], &edges[..edges.len() - 1]);
        let add = |counts: &mut Vec<u64>, x: f64| {
            if x >= starts[0] && x <= last {
                counts[starts.partition_point(|&start| start <= x) - 1] += 1;
            }
        };
        let merge = |a: Vec<u64>, b: Vec<u64>| a.iter().zip(b).map(|(a, b)| a + b).collect();
        let counts =
            self.aggregate_at(Site::here("histogram"), || vec![0; starts.len()], add, merge);
        Histogram { edges, counts }
    }
}
