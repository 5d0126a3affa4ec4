//! A hash table that is probed a batch at a time.
//!
//! A large table is slow because of cache misses, and Wasm has no prefetch. So a batch is hashed
//! first, then its slots and entries are loaded in loops whose steps do not depend on each other,
//! which lets the CPU overlap the misses. Entries lie in insertion order, which keeps frequent
//! keys together and makes iteration repeatable.

use crate::hash::hash_of;
use crate::{Record, inspect};
use std::hash::Hash;
use std::hint::black_box;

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
}

impl<K: Hash + Eq, V> Table<K, V> {
    pub fn new() -> Self {
        Self { slots: vec![0; 16], entries: Vec::new() }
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
        // Small tables grow fourfold: rehashing costs them more than the space does.
        let growth = if needed < CACHED_SLOTS / 2 { 2 } else { 1 };
        let mut slots = vec![0; needed.next_power_of_two() * growth];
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
        if self.slots.len() > CACHED_SLOTS {
            self.touch(&hashes[..batch.len()]);
        }
        for ((key, input), &hash) in batch.drain(..).zip(&hashes) {
            match self.probe(hash, &key) {
                Ok(index) => self.update(index, |value| add(value, input)),
                Err(at) => {
                    self.entries.push((key, start(input)));
                    self.slots[at] = u64::from(hash) << 32 | self.entries.len() as u64;
                }
            }
        }
    }

    /// Brings what these hashes will probe into the CPU's cache.
    #[inline]
    fn touch(&self, hashes: &[u32]) {
        if self.entries.is_empty() || size_of::<(K, V)>() == 0 {
            return;
        }
        let mask = self.slots.len() - 1;
        let mut indices = [0u32; BATCH];
        for (index, &hash) in indices.iter_mut().zip(hashes) {
            *index = self.slots[hash as usize & mask] as u32;
        }
        for &index in black_box(&indices[..hashes.len()]) {
            let entry: *const (K, V) = &self.entries[index.saturating_sub(1) as usize];
            // SAFETY: the entry has at least one byte, and `MaybeUninit` allows for padding.
            unsafe { entry.cast::<std::mem::MaybeUninit<u8>>().read_volatile() };
        }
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
