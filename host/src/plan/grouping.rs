//! Which partitions share a task.
//!
//! This decides where floating-point sums are cut and how part files are divided, so it may depend
//! on the sizes of the data and on nothing else.

use crate::contract::Span;
use std::ops::Range;

/// The weight of a partition that must have a task to itself.
pub const RIGID: u64 = u64::MAX;

const MOST_PARTITIONS: u32 = 1024;

/// Divides `partitions` into tasks, each with its weight in bytes. `weights[0]` is the first's.
///
/// Ranges are halved until they are light enough. So the tasks of two stages over one cached
/// dataset nest, and a task finds its partitions on one worker.
pub fn group(partitions: Range<u32>, weights: &[u64]) -> Vec<(Span, u64)> {
    let total: u64 = weights.iter().filter(|&&weight| weight != RIGID).sum();
    // An eighth over, so that even data does not need one more halving.
    let target = (total / 14).clamp(512 << 10, 72 << 20);
    let (first, mut pending, mut tasks) = (partitions.start, vec![partitions], Vec::new());
    while let Some(Range { start, end }) = pending.pop() {
        let own = &weights[(start - first) as usize..(end - first) as usize];
        let weight = || {
            own.iter()
                .try_fold(0u64, |sum, &weight| sum.checked_add(weight).filter(|&sum| sum <= target))
        };
        match (end - start, (end - start <= MOST_PARTITIONS).then(weight).flatten()) {
            (_, Some(weight)) => tasks.push((Span::of(start..end), weight)),
            (1, None) => {
                tasks.push((Span::of(start..end), if own[0] == RIGID { 0 } else { own[0] }))
            }
            _ => pending.extend([start.midpoint(end)..end, start..start.midpoint(end)]),
        }
    }
    tasks
}
