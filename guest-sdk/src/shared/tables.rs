//! Collections whose encoded form is the form that they are used in, so loading one is a copy.

use bytemuck::Pod;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::marker::PhantomData;
use wasmgrid_core::codec::{self, Encoder};
use wasmgrid_core::{Key, Record, hash};

/// A vector of numbers that is encoded as its memory. It dereferences to `Vec<T>`.
///
/// ```
/// # use wasmgrid_sdk::prelude::*;
/// # let job = wasmgrid_sdk::testing::job();
/// let weights = job.compute(|| Numbers(vec![0.5; 100_000]));
/// assert_eq!(job.range(0..4).map(move |i| weights[i as usize]).sum(), 2.0);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Numbers<T>(pub Vec<T>);

impl<T> std::ops::Deref for Numbers<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<T> std::ops::DerefMut for Numbers<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

impl<T> FromIterator<T> for Numbers<T> {
    fn from_iter<I: IntoIterator<Item = T>>(numbers: I) -> Self {
        Self(Vec::from_iter(numbers))
    }
}

impl<T: Pod> Serialize for Numbers<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(&self.0))
    }
}

impl<'de, T: Pod> Deserialize<'de> for Numbers<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        if !bytes.len().is_multiple_of(size_of::<T>()) {
            return Err(de::Error::invalid_length(bytes.len(), &"whole numbers"));
        }
        Ok(Self(bytemuck::pod_collect_to_vec(bytes)))
    }
}

/// A read-only map that decodes only the entries that are asked for.
///
/// ```
/// # use wasmgrid_sdk::prelude::*;
/// let ages: Lookup<Str, u8> = [("ash".into(), 40), ("elm".into(), 7)].into_iter().collect();
/// assert_eq!((ages.get(&"elm".into()), ages.get(&"oak".into())), (Some(7), None));
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Lookup<K, V> {
    /// Zero, or the low half of a key's hash above its entry's offset plus one.
    slots: Numbers<u64>,
    entries: Numbers<u8>,
    len: u64,
    pair: PhantomData<fn() -> (K, V)>,
}

impl<K: Key, V: Record> Lookup<K, V> {
    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: &K) -> Option<V> {
        let (_, value) = self.probe(hash::hash_of(key) as u32, |found| found == key);
        value.map(|bytes| codec::decode_one(bytes).0)
    }

    /// Whether `key` has a value.
    #[inline]
    pub fn contains_key(&self, key: &K) -> bool {
        self.probe(hash::hash_of(key) as u32, |found| found == key).1.is_some()
    }

    /// The number of keys.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The slot where a key is or belongs, and the bytes from its value on.
    #[inline]
    fn probe(&self, hash: u32, is_key: impl Fn(&K) -> bool) -> (usize, Option<&[u8]>) {
        let mask = self.slots.len() - 1;
        let mut at = hash as usize & mask;
        while self.slots[at] != 0 {
            if (self.slots[at] >> 32) as u32 == hash {
                let (key, value) = self.key_at(self.slots[at]);
                if is_key(&key) {
                    return (at, Some(value));
                }
            }
            at = (at + 1) & mask;
        }
        (at, None)
    }

    #[inline]
    fn key_at(&self, slot: u64) -> (K, &[u8]) {
        codec::decode_one(&self.entries[slot as u32 as usize - 1..])
    }
}

impl<K: Key, V: Record> FromIterator<(K, V)> for Lookup<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let (mut encoder, mut unplaced) = (Encoder::portable(), Vec::new());
        for pair in pairs {
            unplaced.push(hash::hash_of(&pair.0) << 32 | (encoder.bytes().len() as u64 + 1));
            encoder.push(&pair);
        }
        let slots = Numbers(vec![0; (unplaced.len() * 3 / 2 + 1).next_power_of_two()]);
        let entries = Numbers(encoder.into_bytes());
        let mut lookup = Self { slots, entries, len: 0, pair: PhantomData };
        for slot in unplaced {
            let (at, known) =
                lookup.probe((slot >> 32) as u32, |key| *key == lookup.key_at(slot).0);
            lookup.len += u64::from(known.is_none());
            lookup.slots[at] = slot;
        }
        lookup
    }
}
