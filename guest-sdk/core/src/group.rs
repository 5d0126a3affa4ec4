//! Gathers the values of each key, from one input or two, in their order of arrival.
//!
//! When memory fills, each key that takes a large share of it gets spill files of its own and is
//! later streamed from them. The other keys are split by hash, and each part is grouped alone.

use crate::batch::for_each_batch;
use crate::inspect::heap_size;
use crate::spill::{Budget, DEEPEST_SPLIT, SpillReader, SpillWriter, Spilled, Split};
use crate::table::Table;
use crate::{Either, Key, Record, sort};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeSeq};
use std::fmt;

/// The values of one key. A group too large for memory is streamed from disk.
#[derive(Clone)]
pub struct Group<V>(Values<V>);

#[derive(Clone)]
enum Values<V> {
    InMemory(Vec<V>),
    Spilled(Box<Spilled<V>>),
}

impl<V: Record> Group<V> {
    /// The number of values.
    pub fn len(&self) -> u64 {
        match &self.0 {
            Values::InMemory(values) => values.len() as u64,
            Values::Spilled(values) => values.len,
        }
    }

    /// Whether there are no values, as on one side of a `cogroup`.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies of the values. This can be called again, unlike `into_iter`.
    pub fn iter(&self) -> impl Iterator<Item = V>
    where
        V: Clone,
    {
        match &self.0 {
            Values::InMemory(values) => Either::Left(values.iter().cloned()),
            Values::Spilled(values) => Either::Right(values.read()),
        }
    }

    /// All the values, which must fit in memory.
    pub fn into_vec(self) -> Vec<V> {
        match self.0 {
            Values::InMemory(values) => values,
            Values::Spilled(values) => values.read().collect(),
        }
    }

    /// The group ordered by `key`. Equal values keep their order.
    #[doc(hidden)]
    pub fn sorted_by<S: Ord, F>(self, key: F, budget: Budget) -> Self
    where
        F: Fn(&V) -> S + Clone + 'static,
    {
        Self(match self.0 {
            Values::InMemory(mut values) => {
                values.sort_by_key(key);
                Values::InMemory(values)
            }
            Values::Spilled(values) => {
                let sorted = sort::sort(values.read(), sort::Derived(key), budget);
                Values::Spilled(Box::new(Spilled::write(sorted, budget)))
            }
        })
    }

    fn from_spill(writer: SpillWriter<V>) -> Self {
        let values = writer.finish();
        match values.blocks {
            // The small side of a large join is read once for each value of the other.
            ..=1 => Self::from(values.read().collect::<Vec<V>>()),
            _ => Self(Values::Spilled(Box::new(values))),
        }
    }
}

impl<V> From<Vec<V>> for Group<V> {
    fn from(values: Vec<V>) -> Self {
        Self(Values::InMemory(values))
    }
}

/// The values of a [`Group`].
pub struct GroupIter<V>(Either<std::vec::IntoIter<V>, Box<SpillReader<V>>>);

impl<V: Record> IntoIterator for Group<V> {
    type Item = V;
    type IntoIter = GroupIter<V>;

    #[inline]
    fn into_iter(self) -> GroupIter<V> {
        GroupIter(match self.0 {
            Values::InMemory(values) => Either::Left(values.into_iter()),
            Values::Spilled(values) => Either::Right(Box::new(values.read())),
        })
    }
}

impl<V: Record> Iterator for GroupIter<V> {
    type Item = V;

    #[inline]
    fn next(&mut self) -> Option<V> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }

    #[inline]
    fn fold<A, F: FnMut(A, V) -> A>(self, state: A, step: F) -> A {
        self.0.fold(state, step)
    }
}

impl<V: Record> Serialize for Group<V> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Values::InMemory(values) => values.serialize(serializer),
            Values::Spilled(values) => {
                let mut sequence = serializer.serialize_seq(usize::try_from(values.len).ok())?;
                values.read().try_for_each(|value| sequence.serialize_element(&value))?;
                sequence.end()
            }
        }
    }
}

impl<'de, V: Record> Deserialize<'de> for Group<V> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from)
    }
}

impl<V: Record + fmt::Debug> fmt::Debug for Group<V> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Values::InMemory(values) => values.fmt(f),
            Values::Spilled(values) => f.debug_list().entries(values.read()).finish(),
        }
    }
}

/// A value from the first or the second input.
#[derive(Serialize, Deserialize)]
enum Side<V, W> {
    Left(V),
    Right(W),
}

impl<V: Record, W: Record> Side<V, W> {
    /// A growing vector needs up to three times its contents.
    const ROOM: usize = 3 * size_of::<Self>() + 1;

    #[inline(always)]
    fn heap_size(&self) -> usize {
        match self {
            Self::Left(value) => heap_size(value),
            Self::Right(value) => heap_size(value),
        }
    }
}

/// The second input of a plain grouping.
#[derive(Serialize, Deserialize)]
enum Nothing {}

/// Each key once, with its values.
#[inline]
pub fn group<K: Key, V: Record, I: Iterator<Item = (K, V)>>(
    input: I,
    budget: Budget,
) -> impl Iterator<Item = (K, Group<V>)> + use<K, V, I> {
    let sides = input.map(|(key, value)| (key, Side::<V, Nothing>::Left(value)));
    gather(sides, budget, 0).map(|(key, (values, _))| (key, values))
}

/// Each key of either input once, with its values from both.
#[inline]
pub fn cogroup<K: Key, V: Record, W: Record>(
    left: impl Iterator<Item = (K, V)>,
    right: impl Iterator<Item = (K, W)>,
    budget: Budget,
) -> Cogrouped<K, V, W> {
    let left = left.map(|(key, value)| (key, Side::Left(value)));
    let right = right.map(|(key, value)| (key, Side::Right(value)));
    gather(right.chain(left), budget, 0)
}

type Both<K, V, W> = (K, (Group<V>, Group<W>));
type Lists<V, W> = (Vec<V>, Vec<W>);

/// The result of [`cogroup`].
pub type Cogrouped<K, V, W> =
    Either<std::vec::IntoIter<Both<K, V, W>>, Box<dyn Iterator<Item = Both<K, V, W>>>>;

#[inline]
fn gather<K: Key, V: Record, W: Record>(
    input: impl Iterator<Item = (K, Side<V, W>)>,
    budget: Budget,
    depth: u32,
) -> Cogrouped<K, V, W> {
    #[inline(always)]
    fn push<V, W>(mut lists: Lists<V, W>, side: Side<V, W>) -> Lists<V, W> {
        match side {
            Side::Left(value) => lists.0.push(value),
            Side::Right(value) => lists.1.push(value),
        }
        lists
    }

    let (mut table, mut held, mut overflow) = (Table::like_last(budget), 0, None);
    for_each_batch(input, &mut |batch| {
        held += batch.pairs.iter().map(|(_, side)| side.heap_size()).sum::<usize>();
        held += batch.pairs.len() * Side::<V, W>::ROOM;
        let known = table.len();
        table.absorb(&mut batch.pairs, |side| push((Vec::new(), Vec::new()), side), push);
        held += table.entries()[known..].iter().map(|(key, _)| heap_size(key)).sum::<usize>();
        if depth < DEEPEST_SPLIT && table.size() + table.len() * 16 + held > budget.bytes {
            let first = overflow.is_none();
            let overflow = overflow.get_or_insert_with(|| Overflow::new(budget, depth));
            table.empty(|entries| overflow.take(entries, first));
            held = 0;
        }
    });
    let Some(mut overflow) = overflow else {
        let entries = table.into_entries().into_iter();
        let groups: Vec<_> = entries.map(|(key, (v, w))| (key, (v.into(), w.into()))).collect();
        return Either::Left(groups.into_iter());
    };
    overflow.take(&mut table.into_entries(), false);
    Either::Right(overflow.into_groups())
}

/// What has left memory.
struct Overflow<K, V, W> {
    large: Table<K, (SpillWriter<V>, SpillWriter<W>)>,
    rest: Split<K, Side<V, W>>,
    budget: Budget,
    depth: u32,
}

impl<K: Key, V: Record, W: Record> Overflow<K, V, W> {
    fn new(budget: Budget, depth: u32) -> Self {
        Self { large: Table::new(), rest: Split::new(budget, depth), budget, depth }
    }

    /// Only the `first` spill can single a key out: later, some of its values may be in `rest`.
    fn take(&mut self, entries: &mut Vec<(K, Lists<V, W>)>, first: bool) {
        for (mut key, (left, right)) in entries.drain(..) {
            let index = if first && self.is_large(&left, &right) {
                let files = (SpillWriter::new(self.budget), SpillWriter::new(self.budget));
                self.large.absorb(&mut vec![(key, files)], |files| files, |files, _| files);
                self.large.len() - 1
            } else if let Some(index) = self.large.find(&key) {
                index
            } else {
                for side in
                    left.into_iter().map(Side::Left).chain(right.into_iter().map(Side::Right))
                {
                    let pair = (key, side);
                    self.rest.push(&pair);
                    key = pair.0;
                }
                continue;
            };
            let files = self.large.value_mut(index);
            left.iter().for_each(|value| files.0.push(value));
            right.iter().for_each(|value| files.1.push(value));
        }
    }

    fn is_large(&self, left: &[V], right: &[W]) -> bool {
        let owned: usize = left.iter().map(heap_size).chain(right.iter().map(heap_size)).sum();
        let size = owned + (left.len() + right.len()) * Side::<V, W>::ROOM;
        size > self.budget.bytes / 8
    }

    fn into_groups(self) -> Box<dyn Iterator<Item = Both<K, V, W>>> {
        let Self { large, rest, budget, depth } = self;
        let large = large.into_entries().into_iter();
        let large = large.map(|(key, (v, w))| (key, (Group::from_spill(v), Group::from_spill(w))));
        Box::new(large.chain(rest.finish().flat_map(move |part| gather(part, budget, depth + 1))))
    }
}
