//! A hash table that is probed a batch at a time.
//!
//! A large table is slow because of cache misses, and Wasm has no prefetch. So a batch is hashed
//! first, then its slots and entries are loaded in loops whose steps do not depend on each other,
//! which lets the CPU overlap the misses. Entries lie in insertion order, which keeps frequent
//! keys together and makes iteration repeatable.

use crate::Budget;
use crate::batch::BATCH;
use crate::hash::hash_of;
use std::cell::Cell;
use std::hash::Hash;
use std::mem::MaybeUninit;
use std::slice;

/// A table with fewer slots stays in the CPU's cache.
const CACHED_SLOTS: usize = 1 << 16;

pub(crate) struct Table<K, V> {
    /// Zero, or an entry's index plus one, below the bits of its hash that did not choose the slot.
    /// Their number is a power of two, and at most half are in use.
    slots: Vec<u32>,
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
        self.len() * (size_of::<(K, V)>() * 3 / 2 + 12)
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

    /// Empties the table through `take`, keeping its memory for the next fill.
    pub fn empty(&mut self, take: impl FnOnce(&mut Vec<(K, V)>)) {
        take(&mut self.entries);
        self.entries.clear();
        self.slots.fill(0);
    }

    /// The index of `key`'s entry.
    #[inline(always)]
    pub fn find(&self, key: &K) -> Option<usize> {
        probe(&self.slots, &self.entries, u32::MAX, hash_of(key) as u32, key).ok()
    }

    /// Moves each pair of a batch to `found`, with the index of its key's entry.
    #[inline(always)]
    pub fn find_all<I>(
        &self,
        batch: &mut Vec<(K, I)>,
        found: &mut impl Extend<(K, I, Option<usize>)>,
    ) {
        let (slots, entries, hashes) = (&self.slots[..], &self.entries[..], hashes_of(batch));
        let guesses = self.guess(&hashes[..batch.len()]);
        found.extend(batch.drain(..).zip(hashes.iter().zip(&guesses)).map(
            #[inline(always)]
            move |((key, value), (&hash, &guess))| {
                let entry = probe(slots, entries, guess, hash, &key).ok();
                (key, value, entry)
            },
        ));
    }

    #[inline(never)]
    fn reserve(&mut self, more: usize) {
        self.entries.reserve(more);
        let needed = 2 * (self.len() + more);
        if needed <= self.slots.len() {
            return;
        }
        let mut slots = vec![0; needed.next_power_of_two()];
        let mask = slots.len() - 1;
        for (batch, first) in self.entries.chunks(BATCH).zip((0..).step_by(BATCH)) {
            for (&hash, index) in hashes_of(batch).iter().zip(first..first + batch.len()) {
                let mut at = hash as usize & mask;
                while slots[at] != 0 {
                    at = (at + 1) & mask;
                }
                slots[at] = slot_for(hash, index, mask);
            }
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
        self.reserve(batch.len());
        let (hashes, count, mut len) = (hashes_of(batch), batch.len(), self.len());
        let guesses = self.guess(&hashes[..count]);
        let (slots, entries, pairs) =
            (&mut self.slots[..], self.entries.as_mut_ptr(), batch.as_ptr());
        // SAFETY: each pair is read once, room for all has been reserved, and `probe` gives an index
        // below `len`. Meanwhile both vectors claim to be empty, so if a closure panics their contents
        // leak, and nothing is dropped twice. Working on pointers keeps them in registers.
        unsafe {
            batch.set_len(0);
            self.entries.set_len(0);
            for at in 0..count {
                let (key, input) = pairs.add(at).read();
                let known = slice::from_raw_parts(entries, len);
                match probe(slots, known, guesses[at], hashes[at], &key) {
                    Ok(index) => {
                        let value = &raw mut (*entries.add(index)).1;
                        value.write(add(value.read(), input));
                    }
                    Err(free) => {
                        entries.add(len).write((key, start(input)));
                        slots[free] = slot_for(hashes[at], len, slots.len() - 1);
                        len += 1;
                    }
                }
            }
            self.entries.set_len(len);
        }
        self.last_keys.inspect(|last| last.set(last.get().max(len)));
    }

    /// For each hash, the entry that probably has its key, or an index past the last. Those entries
    /// are brought into the CPU's cache. No step has a branch, since a wrong one would undo the loads
    /// after it.
    #[inline(never)]
    fn guess(&self, hashes: &[u32]) -> [u32; BATCH] {
        let (slots, mask, mut guesses) = (self.slots.as_ptr(), self.slots.len() - 1, [0; BATCH]);
        // SAFETY: the mask keeps the index below the number of slots. The read is volatile so that
        // these loops are not vectorised, which would chain their loads.
        let slot = |at: usize| unsafe { slots.add(at & mask).read_volatile() };
        let is_large = self.slots.len() > CACHED_SLOTS;
        if is_large {
            hashes.iter().for_each(|&hash| _ = slot(hash as usize));
        }
        for (guess, &hash) in guesses.iter_mut().zip(hashes) {
            let index = |at: u32| index_in(slot(at as usize), hash, mask);
            *guess = index(hash).min(index(hash.wrapping_add(1)));
        }
        if is_large
            && size_of::<(K, V)>() > 0
            && let Some(last) = self.entries.len().checked_sub(1)
        {
            let entries = self.entries.as_ptr();
            for &guess in &guesses[..hashes.len()] {
                // SAFETY: both bytes lie in an entry, and `MaybeUninit` allows for padding.
                unsafe {
                    let entry = entries.add(last.min(guess as usize)).cast::<MaybeUninit<u8>>();
                    entry.read_volatile();
                    entry.add(size_of::<(K, V)>() - 1).read_volatile();
                }
            }
        }
        guesses
    }
}

#[inline(always)]
fn slot_for(hash: u32, index: usize, mask: usize) -> u32 {
    hash & !(mask as u32) | (index as u32 + 1)
}

/// The index of a slot's entry, or a number past all entries if the slot is free or has another hash.
#[inline(always)]
fn index_in(slot: u32, hash: u32, mask: usize) -> u32 {
    (slot ^ hash & !(mask as u32)).wrapping_sub(1)
}

/// The index of `key`'s entry, which may be `guess`, or else of the free slot where it belongs.
#[inline(always)]
fn probe<K: Eq, V>(
    slots: &[u32],
    entries: &[(K, V)],
    guess: u32,
    hash: u32,
    key: &K,
) -> Result<usize, usize> {
    let has_key = |index: u32| entries.get(index as usize).is_some_and(|entry| entry.0 == *key);
    if has_key(guess) {
        return Ok(guess as usize);
    }
    let mask = slots.len() - 1;
    let mut at = hash as usize & mask;
    while slots[at] != 0 {
        let index = index_in(slots[at], hash, mask);
        if has_key(index) {
            return Ok(index as usize);
        }
        at = (at + 1) & mask;
    }
    Err(at)
}

#[inline(always)]
fn hashes_of<K: Hash, V>(batch: &[(K, V)]) -> [u32; BATCH] {
    assert!(batch.len() <= BATCH);
    let mut hashes = [0; BATCH];
    for (hash, (key, _)) in hashes.iter_mut().zip(batch) {
        *hash = hash_of(key) as u32;
    }
    hashes
}
