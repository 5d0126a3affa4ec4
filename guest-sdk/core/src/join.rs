//! Joins two inputs by key.
//!
//! The right input goes into a table and the left streams past it. If the right does not fit, both
//! are grouped instead, which spills, also within one key.

use crate::batch::Batch;
use crate::group::{self, Group};
use crate::spill::Budget;
use crate::table::Table;
use crate::{Either, Key, Record};
use std::collections::VecDeque;

/// Which records without a partner are kept.
#[derive(Clone, Copy)]
pub struct Keep {
    /// Those of the left input.
    pub left: bool,
    /// Those of the right input.
    pub right: bool,
}

/// A row of a join. At least one of its sides is present.
pub type Joined<K, V, W> = (K, (Option<V>, Option<W>));

/// The values of a key. Most keys have one, which needs no allocation.
struct Matches<W> {
    first: W,
    more: Vec<W>,
    used: bool,
}

/// A table of values by key.
pub struct Index<K, W>(Table<K, Matches<W>>);

impl<K: Key, W: Record> Index<K, W> {
    /// Indexes all of `input`, whatever its size.
    pub fn new(mut input: impl Iterator<Item = (K, W)>) -> Self {
        Self::within(&mut input, Table::new(), usize::MAX).0
    }

    /// Indexes `input` until it ends, which gives `true`, or fills `bytes`.
    #[inline]
    fn within(
        input: &mut impl Iterator<Item = (K, W)>,
        mut table: Table<K, Matches<W>>,
        bytes: usize,
    ) -> (Self, bool) {
        let (mut batch, mut held) = (Batch::new(), 0);
        loop {
            let ended = !input.any(|pair| batch.push(pair));
            held += std::mem::take(&mut batch.heap) + batch.pairs.len() * 2 * size_of::<W>();
            table.absorb(
                &mut batch.pairs,
                |first| Matches { first, more: Vec::new(), used: false },
                |mut matches, value| {
                    matches.more.push(value);
                    matches
                },
            );
            if ended || table.size() + held > bytes {
                return (Self(table), ended);
            }
        }
    }

    fn into_pairs(self, wanted: fn(&Matches<W>) -> bool) -> impl Iterator<Item = (K, W)>
    where
        K: Clone,
    {
        let entries = self.0.into_entries().into_iter().filter(move |(_, matches)| wanted(matches));
        entries.flat_map(|(key, Matches { first, more, .. })| {
            [first].into_iter().chain(more).map(move |value| (key.clone(), value))
        })
    }
}

/// The pairings of one left record with its partners in `index`.
#[inline]
pub fn partners<K: Key + Clone, V: Clone, W: Clone>(
    index: std::rc::Rc<Index<K, W>>,
    key: K,
    value: V,
) -> impl Iterator<Item = (K, (V, W))> {
    let entry = index.0.find(&key);
    let count = entry.map_or(0, |entry| 1 + index.0.entries()[entry].1.more.len());
    std::iter::repeat_n((key, value), count).enumerate().map(move |(nth, (key, value))| {
        let matches = &index.0.entries()[entry.unwrap_or(0)].1;
        let partner = if nth == 0 { &matches.first } else { &matches.more[nth - 1] };
        (key, (value, partner.clone()))
    })
}

/// Every pairing of a left and a right value with equal keys, and the others that `keep` asks for.
/// The left input is opened only after the right has been read, so the two do not hold memory at
/// the same time.
#[inline]
pub fn join<K, V, W, L, R, F>(
    open_left: F,
    mut right: R,
    keep: Keep,
    budget: Budget,
) -> impl Iterator<Item = Joined<K, V, W>> + use<K, V, W, L, R, F>
where
    K: Key + Clone,
    V: Record + Clone,
    W: Record + Clone,
    L: Iterator<Item = (K, V)>,
    R: Iterator<Item = (K, W)>,
    F: FnOnce() -> L,
{
    // Half, so that there is room to group what was read if it turns out not to fit.
    let (index, fits) = Index::within(&mut right, Table::like_last(budget), budget.bytes / 2);
    if fits {
        drop(right);
        return Either::Left(Probe {
            left: Some(open_left()),
            batch: Batch::new(),
            found: VecDeque::new(),
            index,
            keep,
            repeat: None,
            rest: None,
        });
    }
    let left = std::iter::once_with(open_left).flatten();
    let groups = group::cogroup(left, index.into_pairs(|_| true).chain(right), budget);
    let rows = groups.flat_map(move |(key, (left, right))| pair_up(key, left, right, keep));
    Either::Right(Box::new(rows) as Box<dyn Iterator<Item = _>>)
}

fn pair_up<K: Clone, V: Record + Clone, W: Record + Clone>(
    key: K,
    left: Group<V>,
    right: Group<W>,
    keep: Keep,
) -> impl Iterator<Item = Joined<K, V, W>> {
    /// The values, or one `None` in their place if there are none and the other side is kept.
    fn side<T: Record>(values: Group<T>, pad: bool) -> impl Iterator<Item = Option<T>> {
        let padding = (pad && values.is_empty()).then_some(None);
        values.into_iter().map(Some).chain(padding)
    }
    side(left, keep.right).flat_map(move |v| {
        let key = key.clone();
        side(right.clone(), keep.left).map(move |w| (key.clone(), (v.clone(), w)))
    })
}

struct Probe<K, V, W, L> {
    /// `None` once it has ended.
    left: Option<L>,
    batch: Batch<K, V>,
    /// Left records that have been looked up, each with its entry.
    found: VecDeque<(K, V, Option<usize>)>,
    index: Index<K, W>,
    keep: Keep,
    /// A left record with several partners: its entry, and the next of the further values.
    repeat: Option<(K, V, usize, usize)>,
    /// The right records without a partner, once the left input has ended.
    rest: Option<Box<dyn Iterator<Item = (K, W)>>>,
}

impl<K: Key + Clone, V: Record + Clone, W: Record + Clone, L: Iterator<Item = (K, V)>>
    Probe<K, V, W, L>
{
    /// Looks up the next batch of the left input, and gives its first record.
    #[inline(never)]
    fn look_ahead(&mut self) -> Option<(K, V, Option<usize>)> {
        self.batch.heap = 0;
        if !self.left.as_mut()?.any(|pair| self.batch.push(pair)) {
            self.left = None;
        }
        self.found.clear();
        self.index.0.find_all(&mut self.batch.pairs, &mut self.found);
        self.found.pop_front()
    }

    fn next_partner(&mut self) -> Option<Joined<K, V, W>> {
        let (key, value, entry, next) = self.repeat.take()?;
        let more = &self.index.0.entries()[entry].1.more;
        if next + 1 < more.len() {
            self.repeat = Some((key.clone(), value.clone(), entry, next + 1));
        }
        Some((key, (Some(value), Some(more[next].clone()))))
    }

    fn next_unmatched(&mut self) -> Option<Joined<K, V, W>> {
        if !self.keep.right {
            return None;
        }
        let rest = self.rest.get_or_insert_with(|| {
            let index = std::mem::replace(&mut self.index, Index(Table::new()));
            Box::new(index.into_pairs(|matches| !matches.used))
        });
        rest.next().map(|(key, value)| (key, (None, Some(value))))
    }
}

impl<K: Key + Clone, V: Record + Clone, W: Record + Clone, L: Iterator<Item = (K, V)>> Iterator
    for Probe<K, V, W, L>
{
    type Item = Joined<K, V, W>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.repeat.is_some() {
            return self.next_partner();
        }
        while let Some((key, value, entry)) = self.found.pop_front().or_else(|| self.look_ahead()) {
            match entry {
                Some(entry) => {
                    let matches = self.index.0.value_mut(entry);
                    matches.used = true;
                    if !matches.more.is_empty() {
                        self.repeat = Some((key.clone(), value.clone(), entry, 0));
                    }
                    return Some((key, (Some(value), Some(matches.first.clone()))));
                }
                None if self.keep.left => return Some((key, (Some(value), None))),
                None => {}
            }
        }
        self.next_unmatched()
    }
}
