//! Folds the values of each key into one.

use crate::batch::{Batch, for_each_batch};
use crate::inspect::heap_size;
use crate::spill::{Budget, DEEPEST_SPLIT, Split};
use crate::table::Table;
use crate::{Either, Key, Record};

/// How the values of a key become one total.
pub trait Combine<V>: Clone + 'static {
    /// What the values are folded into.
    type Total: Record;
    /// The total of one value.
    fn start(&self, value: V) -> Self::Total;
    /// A total with one more value.
    fn add(&self, total: Self::Total, value: V) -> Self::Total;
    /// The total of two totals, the earlier first.
    fn merge(&self, earlier: Self::Total, later: Self::Total) -> Self::Total;
    /// Runs `work`, which combines a batch while the input is already past it.
    fn with_batch(&self, work: impl FnOnce()) {
        work();
    }
}

/// A table of totals that knows when it is full.
struct Totals<K, C> {
    table: Table<K, C>,
    /// The memory that the entries owned when last measured, plus all that has been added since.
    heap: usize,
}

impl<K: Key, C: Record> Totals<K, C> {
    fn new(budget: Budget) -> Self {
        Self { table: Table::like_last(budget), heap: 0 }
    }

    #[inline(always)]
    fn absorb<V>(
        &mut self,
        batch: &mut Batch<K, V>,
        start: impl Fn(V) -> C,
        add: impl Fn(C, V) -> C,
    ) {
        self.heap += batch.heap;
        if std::mem::needs_drop::<C>() {
            self.heap += batch.pairs.len() * 2 * size_of::<V>();
        }
        let start = |value| {
            let total = start(value);
            self.heap += heap_size(&total);
            total
        };
        self.table.absorb(&mut batch.pairs, start, add);
    }

    fn is_full(&mut self, budget: Budget) -> bool {
        if self.table.size() + self.heap <= budget.bytes {
            return false;
        }
        // The running figure counts values that were merged away. Leaving a quarter free after
        // measuring keeps the cost of measuring in proportion to the input.
        let entries = self.table.entries().iter();
        self.heap = entries.map(|(key, total)| heap_size(key) + heap_size(total)).sum();
        self.table.size() + self.heap > budget.bytes / 4 * 3
    }

    fn empty(&mut self, take: impl FnOnce(&mut Vec<(K, C)>)) {
        self.heap = 0;
        self.table.empty(take);
    }
}

/// Decides whether combining before a shuffle is worth its cost.
#[derive(Default)]
struct Payoff {
    seen: usize,
    new_keys: usize,
    /// Records still to be passed through untouched.
    bypass: usize,
}

impl Payoff {
    const WINDOW: usize = 1 << 15;
    /// Long enough that trying again costs little, in case the data changes.
    const BYPASS: usize = 1 << 21;

    /// Whether to stop: a table too large for the CPU's cache is still finding mostly new keys.
    fn gives_up(&mut self, seen: usize, new_keys: usize, keys: usize) -> bool {
        self.seen += seen;
        self.new_keys += new_keys;
        if self.seen < Self::WINDOW {
            return false;
        }
        let poor = keys >= 2 * Self::WINDOW && self.new_keys > self.seen / 4 * 3;
        *self = Self { bypass: if poor { Self::BYPASS } else { 0 }, ..Self::default() };
        poor
    }
}

/// Combines as much as is cheap, before a shuffle. A key can be emitted many times, in order. What
/// `emit` leaves in its vector is dropped.
#[inline]
pub fn combine_partly<K: Key, V: Record, F: Combine<V>>(
    input: impl Iterator<Item = (K, V)>,
    how: &F,
    budget: Budget,
    mut emit: impl FnMut(&mut Vec<(K, F::Total)>),
) {
    let (mut totals, mut payoff, mut passed) = (Totals::new(budget), Payoff::default(), Vec::new());
    for_each_batch(input, &mut |batch| {
        how.with_batch(|| {
            let (seen, before) = (batch.pairs.len(), totals.table.len());
            if payoff.bypass > 0 {
                payoff.bypass = payoff.bypass.saturating_sub(seen);
                passed.extend(batch.pairs.drain(..).map(|(key, value)| (key, how.start(value))));
                emit(&mut passed);
                return passed.clear();
            }
            totals.absorb(batch, |value| how.start(value), |total, value| how.add(total, value));
            let keys = totals.table.len();
            if payoff.gives_up(seen, keys - before, keys) || totals.is_full(budget) {
                totals.empty(&mut emit);
            }
        })
    });
    emit(&mut totals.table.into_entries());
}

/// One total for each key, spilling if the keys do not fit.
#[inline]
pub fn combine<K: Key, V: Record, F: Combine<V>, I: Iterator<Item = (K, V)>>(
    input: I,
    how: &F,
    budget: Budget,
) -> Combined<K, F::Total> {
    let filled = fill(input, |v| how.start(v), |total, v| how.add(total, v), budget, 0);
    finish(filled, how, budget, 0)
}

/// One total for each key, from the partial totals of [`combine_partly`].
#[inline]
pub fn merge_totals<K: Key, V: 'static, F: Combine<V>, I: Iterator<Item = (K, F::Total)>>(
    input: I,
    how: &F,
    budget: Budget,
) -> Combined<K, F::Total> {
    finish(fill(input, |total| total, |a, b| how.merge(a, b), budget, 0), how, budget, 0)
}

/// The result of [`combine`].
pub type Combined<K, C> = Either<std::vec::IntoIter<(K, C)>, Box<dyn Iterator<Item = (K, C)>>>;

type Filled<K, C> = (Totals<K, C>, Option<Split<K, C>>);

#[inline]
fn fill<K: Key, V: Record, C: Record>(
    input: impl Iterator<Item = (K, V)>,
    start: impl Fn(V) -> C,
    add: impl Fn(C, V) -> C,
    budget: Budget,
    depth: u32,
) -> Filled<K, C> {
    let (mut totals, mut split) = (Totals::new(budget), None);
    for_each_batch(input, &mut |batch| {
        totals.absorb(batch, &start, &add);
        if depth < DEEPEST_SPLIT && totals.table.len() > 1 && totals.is_full(budget) {
            let split = split.get_or_insert_with(|| Split::new(budget, depth));
            totals.empty(|pairs| pairs.iter().for_each(|pair| split.push(pair)));
        }
    });
    (totals, split)
}

fn finish<K: Key, V: 'static, F: Combine<V>>(
    (mut totals, split): Filled<K, F::Total>,
    how: &F,
    budget: Budget,
    depth: u32,
) -> Combined<K, F::Total> {
    let Some(mut split) = split else {
        return Either::Left(totals.table.into_entries().into_iter());
    };
    totals.empty(|pairs| pairs.iter().for_each(|pair| split.push(pair)));
    let how = how.clone();
    Either::Right(Box::new(split.finish().flat_map(move |part| {
        let filled = fill(part, |total| total, |a, b| how.merge(a, b), budget, depth + 1);
        finish(filled, &how, budget, depth + 1)
    })))
}
