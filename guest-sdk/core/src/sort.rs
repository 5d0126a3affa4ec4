//! A stable sort that spills, and the search that routes records to key ranges.
//!
//! Both work on 64-bit prefixes of the keys, which are far cheaper to compare and move than the
//! records. A prefix is only a guess at the key's `Ord`, so every result is checked against the
//! real comparison, which takes over when they disagree.

use crate::inspect::{heap_size, order_prefix};
use crate::spill::{Budget, Spilled};
use crate::{Either, Record};
use itertools::Itertools;
use serde::Serialize;
use std::cmp::Ordering;

/// An order on records.
pub trait Order<T>: Clone + 'static {
    /// The order itself.
    fn compare(&self, a: &T, b: &T) -> Ordering;
    /// A number that usually grows with the record's place in the order.
    fn prefix(&self, record: &T) -> u64;
}

/// Orders pairs by their first element.
#[derive(Clone, Copy)]
pub struct ByKey {
    /// Whether the largest key comes first.
    pub descending: bool,
}

impl<K: Ord + Serialize, V> Order<(K, V)> for ByKey {
    #[inline(always)]
    fn compare(&self, a: &(K, V), b: &(K, V)) -> Ordering {
        let order = a.0.cmp(&b.0);
        if self.descending { order.reverse() } else { order }
    }

    #[inline(always)]
    fn prefix(&self, record: &(K, V)) -> u64 {
        order_prefix(&record.0) ^ if self.descending { !0 } else { 0 }
    }
}

/// Orders records by a key that is computed from each.
#[derive(Clone)]
pub(crate) struct Derived<F>(pub F);

impl<T, S: Ord, F: Fn(&T) -> S + Clone + 'static> Order<T> for Derived<F> {
    fn compare(&self, a: &T, b: &T) -> Ordering {
        (self.0)(a).cmp(&(self.0)(b))
    }

    fn prefix(&self, _: &T) -> u64 {
        0
    }
}

/// The most runs that are merged at once. Each holds a block in memory.
const FAN_IN: usize = 64;

/// The records in order. Equal records keep their order.
#[inline]
pub fn sort<T: Record, O: Order<T>, I: Iterator<Item = T>>(
    input: I,
    order: O,
    budget: Budget,
) -> impl Iterator<Item = T> + use<T, O, I> {
    let (mut records, mut held, mut largest) = (Vec::new(), 0, 0);
    let mut runs = Vec::new();
    input.for_each(|record| {
        let size = heap_size(&record) + 2 * size_of::<Option<T>>() + 8;
        (held, largest) = (held + size, largest.max(size));
        records.push(Some(record));
        if held > budget.bytes {
            runs.push(Spilled::write(sort_in_memory(std::mem::take(&mut records), &order), budget));
            held = 0;
        }
    });
    let last = sort_in_memory(records, &order);
    if runs.is_empty() {
        return Either::Left(last);
    }
    runs.push(Spilled::write(last, budget));
    let fan_in = (budget.bytes / (2 * largest)).clamp(2, FAN_IN);
    while runs.len() > fan_in {
        let merged = runs.chunks(fan_in).map(|runs| Spilled::write(merge(runs, &order), budget));
        runs = merged.collect();
    }
    Either::Right(merge(&runs, &order))
}

fn merge<T: Record, O: Order<T>>(runs: &[Spilled<T>], order: &O) -> Box<dyn Iterator<Item = T>> {
    let order = order.clone();
    let readers: Vec<_> = runs.iter().map(Spilled::read).collect();
    let numbered =
        readers.into_iter().enumerate().map(|(run, records)| records.map(move |r| (r, run)));
    let merged =
        numbered.kmerge_by(move |a, b| order.compare(&a.0, &b.0).then(a.1.cmp(&b.1)).is_lt());
    Box::new(merged.map(|(record, _)| record))
}

/// The records are `Some` so that they can be moved out in any order.
fn sort_in_memory<T, O: Order<T>>(
    mut records: Vec<Option<T>>,
    order: &O,
) -> impl Iterator<Item = T> + use<T, O> {
    let index_mask = (records.len() as u64).next_power_of_two() - 1;
    let record = |tag: u64| records[(tag & index_mask) as usize].as_ref().expect("not yet moved");
    let compare = |a: &u64, b: &u64| order.compare(record(*a), record(*b));

    // A tag is the informative bits of a prefix above the record's index.
    let mut tags: Vec<u64> = records.iter().flatten().map(|record| order.prefix(record)).collect();
    let (low, high) = tags.iter().fold((u64::MAX, 0), |(low, high), &p| (low.min(p), high.max(p)));
    let unused_bits = high.saturating_sub(low).leading_zeros().min(63);
    for (index, tag) in tags.iter_mut().enumerate() {
        *tag = (*tag - low) << unused_bits & !index_mask | index as u64;
    }
    tags.sort_unstable();

    let mut previous = None;
    let agrees = tags.chunk_by_mut(|a, b| (a ^ b) <= index_mask).all(|ties| {
        if ties.len() > 1 {
            ties.sort_by(compare);
        }
        let before = previous.replace(ties[ties.len() - 1]);
        before.is_none_or(|before| compare(&before, &ties[0]).is_lt())
    });
    if !agrees {
        tags.iter_mut().enumerate().for_each(|(index, tag)| *tag = index as u64);
        tags.sort_by(compare);
    }
    tags.into_iter()
        .map(move |tag| records[(tag & index_mask) as usize].take().expect("moved once"))
}

/// Sorted keys that divide the order into ranges.
pub struct Bounds<K> {
    keys: Vec<K>,
    prefixes: Vec<u64>,
    descending: bool,
}

impl<K: Ord + Serialize> Bounds<K> {
    /// `keys` must be in ascending or, if so stated, descending order.
    pub fn new(keys: Vec<K>, descending: bool) -> Self {
        let mut bounds = Self { keys, prefixes: Vec::new(), descending };
        bounds.prefixes = bounds.keys.iter().map(|key| bounds.prefix(key)).collect();
        bounds
    }

    #[inline(always)]
    fn prefix(&self, key: &K) -> u64 {
        order_prefix(key) ^ if self.descending { !0 } else { 0 }
    }

    /// The positions of the bounds that equal `key`. Those before the range come before the key.
    #[inline]
    pub fn locate(&self, key: &K) -> std::ops::Range<usize> {
        let compare = |bound: &K| if self.descending { key.cmp(bound) } else { bound.cmp(key) };
        let prefix = self.prefix(key);
        let guess = self.prefixes.partition_point(|&bound| bound < prefix);
        if (guess == 0 || compare(&self.keys[guess - 1]).is_lt())
            && self.keys.get(guess).is_none_or(|bound| compare(bound).is_gt())
        {
            return guess..guess;
        }
        let start = self.keys.partition_point(|bound| compare(bound).is_lt());
        match self.keys.get(start) {
            Some(bound) if compare(bound).is_eq() => {
                start..self.keys.partition_point(|bound| compare(bound).is_le())
            }
            _ => start..start,
        }
    }
}
