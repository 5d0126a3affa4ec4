//! The hash behind partitioning and the tables. Its seed is fixed, so results repeat.
//!
//! It uses only 64-bit multiplies, because Wasm has no wide one.

use crate::simd;
use std::hash::{BuildHasherDefault, Hash, Hasher};

/// A `HashMap` whose iteration order is the same in every run. Make one with `default()`.
pub type StableMap<K, V> = std::collections::HashMap<K, V, BuildHasherDefault<StableHasher>>;

/// A `HashSet` whose iteration order is the same in every run. Make one with `default()`.
pub type StableSet<T> = std::collections::HashSet<T, BuildHasherDefault<StableHasher>>;

/// A fast hasher with a fixed seed.
#[derive(Clone, Copy, Default)]
pub struct StableHasher(u64);

#[inline(always)]
fn stir(word: u64, multiplier: u64) -> u64 {
    let product = word.wrapping_mul(multiplier);
    product ^ product >> 32
}

macro_rules! writes_as_a_word {
    ($($method:ident: $number:ty),*) => {$(
        #[inline(always)]
        fn $method(&mut self, number: $number) {
            self.write_u64(number as u64);
        }
    )*};
}

impl Hasher for StableHasher {
    #[inline(always)]
    fn write_u64(&mut self, word: u64) {
        self.0 = stir((self.0 ^ word).wrapping_add(0x2545_F491_4F6C_DD1D), 0x9E37_79B9_7F4A_7C15);
    }

    writes_as_a_word!(write_u8: u8, write_u16: u16, write_u32: u32, write_usize: usize);

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = self.0.wrapping_add((bytes.len() as u64) << 58);
        let Some(last) = bytes.last_chunk::<8>() else {
            return self.write_u64(simd::short_word(bytes));
        };
        for word in bytes[..bytes.len() - 1].as_chunks::<8>().0 {
            self.write_u64(u64::from_le_bytes(*word));
        }
        self.write_u64(u64::from_le_bytes(*last));
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        stir(self.0, 0xD6E8_FEB8_6659_FD93)
    }
}

/// The hash of a key. Partitions use its high half and tables its low half.
#[inline(always)]
pub fn hash_of<K: Hash + ?Sized>(key: &K) -> u64 {
    let mut hasher = StableHasher::default();
    key.hash(&mut hasher);
    hasher.finish()
}

/// Maps a hash evenly onto `0..count`.
#[inline(always)]
pub fn scale(hash: u64, count: u32) -> u32 {
    (((hash >> 32) * u64::from(count)) >> 32) as u32
}

/// The partition, of `count`, that a key belongs to.
#[inline(always)]
pub fn partition_of<K: Hash + ?Sized>(key: &K, count: u32) -> u32 {
    scale(hash_of(key), count)
}
