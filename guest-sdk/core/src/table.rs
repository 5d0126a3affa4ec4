//! A hash table that is probed a batch at a time.
//!
//! A large table is slow because of cache misses, and Wasm has no prefetch. So a batch is hashed
//! first, then its slots and entries are loaded in loops whose steps do not depend on each other,
//! which lets the CPU overlap the misses. Entries lie in insertion order, which keeps frequent
//! keys together and makes iteration repeatable.

use crate::hash::hash_of;
use crate::{Budget, Record, inspect};
use std::cell::Cell;
use std::hash::Hash;
use std::hint::{black_box, select_unpredictable};
use std::mem::MaybeUninit;

/// Records in a batch.
const BATCH: usize = 256;
/// Memory that the records of a batch may own before it is cut short.
const BATCH_HEAP: usize = 128 << 10;
/// A table with fewer slots stays in the CPU's cache.
const CACHED_SLOTS: usize = 1 << 15;

pub(crate) struct Table<K, V> {
    /// Zero, or the low half of a hash above an entry's index plus one. At most half are in use.
    slots: Vec<u64>,
    entries: Vec<(K, V)>,
    last_keys: Option<&'static Cell<usize>>,
}

impl<K: Hash + Eq, V> Table<K, V> {
    pub fn new() -> Self {
        Self { slots: vec![0; 16], entries: Vec::new(), last_keys: None }
    }

    /// A table with room for as many keys as the operator's last, which spares most rehashing.
    pub fn like_last(budget: Budget) -> Self {
        let keys = budget.last_keys.replace(0);
        let (slots, entries) = ((2 * (keys + BATCH)).next_power_of_two(), keys + keys / 8);
        Self {
            slots: vec![0; slots],
            entries: Vec::with_capacity(entries),
            last_keys: Some(budget.last_keys),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// An estimate of the table's own size, allowing for unused capacity.
    pub fn size(&self) -> usize {
        self.len() * (size_of::<(K, V)>() * 3 / 2 + 24)
    }

    pub fn entries(&self) -> &[(K, V)] {
        &self.entries
    }

    pub fn value_mut(&mut self, index: usize) -> &mut V {
        &mut self.entries[index].1
    }

    pub fn into_entries(self) -> Vec<(K, V)> {
        self.entries
    }

    /// Empties the table, keeping its memory for the next fill.
    pub fn drain(&mut self) -> impl Iterator<Item = (K, V)> {
        self.slots.fill(0);
        self.entries.drain(..)
    }

    /// The index of `key`'s entry.
    #[inline(always)]
    pub fn find(&self, key: &K) -> Option<usize> {
        self.probe(hash_of(key) as u32, key).ok()
    }

    /// The index of `key`'s entry, or else of the free slot where it belongs.
    #[inline(always)]
    fn probe(&self, hash: u32, key: &K) -> Result<usize, usize> {
        let mask = self.slots.len() - 1;
        let mut at = hash as usize & mask;
        loop {
            let slot = self.slots[at];
            if (slot >> 32) as u32 == hash && slot != 0 {
                let index = slot as u32 as usize - 1;
                if self.entries[index].0 == *key {
                    return Ok(index);
                }
            } else if slot == 0 {
                return Err(at);
            }
            at = (at + 1) & mask;
        }
    }

    fn reserve(&mut self, more: usize) {
        let needed = 2 * (self.len() + more);
        if needed <= self.slots.len() {
            return;
        }
        let mut slots = vec![0; needed.next_power_of_two()];
        let mask = slots.len() - 1;
        for &slot in self.slots.iter().filter(|&&slot| slot != 0) {
            let mut at = (slot >> 32) as usize & mask;
            while slots[at] != 0 {
                at = (at + 1) & mask;
            }
            slots[at] = slot;
        }
        self.slots = slots;
    }

    /// Moves a batch into the table: `start` makes the value of a new key, `add` updates one.
    #[inline(always)]
    pub fn absorb<I>(
        &mut self,
        batch: &mut Vec<(K, I)>,
        mut start: impl FnMut(I) -> V,
        mut add: impl FnMut(V, I) -> V,
    ) {
        assert!(batch.len() <= BATCH);
        self.reserve(batch.len());
        let mut hashes = [0u32; BATCH];
        for (hash, (key, _)) in hashes.iter_mut().zip(batch.iter()) {
            *hash = hash_of(key) as u32;
        }
        let guesses = self.guess(&hashes[..batch.len()]);
        for ((key, input), (&hash, guess)) in batch.drain(..).zip(hashes.iter().zip(guesses)) {
            let is_right = self.entries.get(guess as usize).is_some_and(|entry| entry.0 == key);
            match if is_right { Ok(guess as usize) } else { self.probe(hash, &key) } {
                Ok(index) => self.update(index, |value| add(value, input)),
                Err(at) => {
                    self.entries.push((key, start(input)));
                    self.slots[at] = u64::from(hash) << 32 | self.entries.len() as u64;
                }
            }
        }
        self.last_keys.inspect(|last| last.set(last.get().max(self.entries.len())));
    }

    /// For each hash, the entry that probably has its key, or `u32::MAX`. Those entries are brought
    /// into the CPU's cache. No step has a branch, since a wrong one would undo the loads after it.
    #[inline(never)]
    fn guess(&self, hashes: &[u32]) -> [u32; BATCH] {
        let (mask, mut guesses) = (self.slots.len() - 1, [u32::MAX; BATCH]);
        // SAFETY: the mask keeps the index below the number of slots, which is a power of two.
        let slot = |at: usize| unsafe { *self.slots.get_unchecked(at & mask) };
        let is_large = self.slots.len() > CACHED_SLOTS;
        if is_large {
            black_box(hashes.iter().fold(0, |all, &hash| all ^ slot(hash as usize)));
        }
        for (guess, &hash) in guesses.iter_mut().zip(hashes) {
            let index_if_match = |slot: u64, otherwise| {
                select_unpredictable((slot >> 32) as u32 == hash, slot as u32, otherwise)
            };
            let second = index_if_match(slot((hash as usize).wrapping_add(1)), 0);
            *guess = index_if_match(slot(hash as usize), second).wrapping_sub(1);
        }
        if is_large
            && size_of::<(K, V)>() > 0
            && let Some(last) = self.entries.len().checked_sub(1)
        {
            for &guess in &guesses[..hashes.len()] {
                // SAFETY: both bytes lie in an entry, and `MaybeUninit` allows for padding.
                unsafe {
                    let entry = self
                        .entries
                        .as_ptr()
                        .add(last.min(guess as usize))
                        .cast::<MaybeUninit<u8>>();
                    entry.read_volatile();
                    entry.add(size_of::<(K, V)>() - 1).read_volatile();
                }
            }
        }
        guesses
    }

    #[inline(always)]
    fn update(&mut self, index: usize, change: impl FnOnce(V) -> V) {
        let len = self.entries.len();
        assert!(index < len);
        // SAFETY: the value is moved out and replaced. In between the vector claims to be empty,
        // so if `change` panics the entries leak, and none is dropped twice.
        unsafe {
            self.entries.set_len(0);
            let value = &raw mut (*self.entries.as_mut_ptr().add(index)).1;
            value.write(change(value.read()));
            self.entries.set_len(len);
        }
    }
}

/// Gathers pairs into batches for [`Table::absorb`].
pub(crate) struct Batch<K, V> {
    pub pairs: Vec<(K, V)>,
    /// An estimate of the memory that the pairs own.
    pub heap: usize,
}

impl<K: Record, V: Record> Batch<K, V> {
    pub fn new() -> Self {
        Self { pairs: Vec::new(), heap: 0 }
    }

    /// Adds a pair, and says whether the batch is now full.
    #[inline(always)]
    pub fn push(&mut self, pair: (K, V)) -> bool {
        self.heap += inspect::heap_size(&pair.0) + inspect::heap_size(&pair.1);
        self.pairs.push(pair);
        self.pairs.len() == BATCH || self.heap >= BATCH_HEAP
    }
}

/// Hands every pair of `input` to `consume`, which must empty the batch that it is given.
#[inline(always)]
pub(crate) fn for_each_batch<K: Record, V: Record>(
    input: impl Iterator<Item = (K, V)>,
    consume: &mut dyn FnMut(&mut Batch<K, V>),
) {
    let mut batch = Batch::new();
    input.for_each(
        #[inline(always)]
        |pair| {
            if batch.push(pair) {
                consume(&mut batch);
                batch.heap = 0;
            }
        },
    );
    consume(&mut batch);
}
