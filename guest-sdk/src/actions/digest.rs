//! Fills a t-digest from many numbers.
//!
//! A digest sorts and merges its input a few hundred numbers at a time, and each merge needs a fused
//! multiply-add, which Wasm lacks. So a large batch is first cut into clusters by selection, which
//! leaves the order within each alone, and the digest merges only those.

use datasketches::tdigest::TDigestMut;

/// How fine a digest is.
const K: u16 = 200;
const BATCH: usize = 1 << 15;
/// A cluster holds at most this fraction of the numbers between it and the nearer end. That is
/// several times finer than the digest's own clusters.
const FINENESS: usize = 16;

pub(super) fn empty() -> TDigestMut {
    TDigestMut::new(K).expect("the size is valid")
}

/// The digest of the finite ones of `numbers`.
#[inline]
pub(super) fn of(numbers: impl Iterator<Item = f64>) -> TDigestMut {
    let (mut digest, mut batch) = (empty(), Vec::new());
    numbers.filter(|number| number.is_finite()).for_each(|number| {
        batch.push(ordered(number.to_bits() as i64));
        if batch.len() == BATCH {
            digest.merge(&of_batch(&mut batch));
            batch.clear();
        }
    });
    batch.into_iter().for_each(|key| digest.update(number(key)));
    digest
}

/// Turns the bits of a float into an integer of the same order, and back.
#[inline(always)]
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

#[inline(always)]
fn number(key: i64) -> f64 {
    f64::from_bits(ordered(key) as u64)
}

/// The library takes weighted points only in the format that all DataSketches libraries share.
fn of_batch(keys: &mut [i64]) -> TDigestMut {
    let mut clusters = Vec::new();
    cluster(keys, (0, 0), &mut clusters);
    // Two words of preamble, version 1, the t-digest's family, K, and no flags.
    let mut bytes = Vec::from_iter([2, 1, 20].into_iter().chain(K.to_le_bytes()).chain([0; 3]));
    bytes.extend((clusters.len() as u64).to_le_bytes());
    // The clusters at the ends are single numbers: the least and the greatest.
    bytes.extend(
        [clusters[0].0, clusters[clusters.len() - 1].0].map(f64::to_le_bytes).as_flattened(),
    );
    for (mean, count) in clusters {
        bytes.extend([mean.to_le_bytes(), count.to_le_bytes()].as_flattened());
    }
    TDigestMut::deserialize(&bytes).expect("the clusters are in order")
}

/// Adds the mean and size of each cluster of `keys`, which have so many others below and above.
fn cluster(keys: &mut [i64], (below, above): (usize, usize), clusters: &mut Vec<(f64, u64)>) {
    let (len, half) = (keys.len(), keys.len() / 2);
    if len > (below.min(above) / FINENESS).max(1) {
        keys.select_nth_unstable(half);
        let (low, high) = keys.split_at_mut(half);
        cluster(low, (below, above + len - half), clusters);
        return cluster(high, (below + half, above), clusters);
    }
    // Dividing first avoids overflow, and the clamp keeps rounding from changing the order.
    let (share, start) = (1.0 / len as f64, (0.0, i64::MAX, i64::MIN));
    let (mean, least, greatest) = keys.iter().fold(start, |(mean, least, greatest), &key| {
        (mean + number(key) * share, key.min(least), key.max(greatest))
    });
    clusters.push((mean.clamp(number(least), number(greatest)), len as u64));
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn ranks_are_close_and_closest_in_the_tails() {
        let mut rng = crate::PartitionRng::seed_from_u64(1);
        let shapes: [(&str, fn(f64, f64) -> f64); 6] = [
            ("uniform", |lot, _| lot - 0.5),
            ("long tail", |lot, _| 1.0 / (1.0 - lot)),
            ("rising", |_, place| place),
            ("far from zero", |lot, _| 1.7e18 + lot * 1e9),
            ("huge", |lot, _| (lot - 0.5) * f64::MAX * 2.0),
            ("all alike", |_, _| -0.1),
        ];
        for (name, shape) in shapes {
            let len = 5 * BATCH + 77;
            let mut numbers =
                Vec::from_iter((0..len).map(|place| shape(rng.random(), place as f64)));
            let mut digest = of(numbers.iter().copied().chain([f64::NAN, f64::INFINITY]));
            assert_eq!(digest.total_weight(), len as u64, "{name}");
            numbers.sort_by(f64::total_cmp);
            for rank in [0.0, 0.001, 0.01, 0.25, 0.5, 0.9, 0.999, 1.0f64] {
                let (found, slack) = (
                    digest.quantile(rank).unwrap().unwrap(),
                    (rank.min(1.0 - rank) / 20.0).min(0.003),
                );
                let at = |rank: f64| numbers[((len - 1) as f64 * rank).round() as usize];
                assert!(
                    (at(rank - slack)..=at(rank + slack)).contains(&found),
                    "{name} at {rank}: {found}"
                );
            }
        }
    }
}
