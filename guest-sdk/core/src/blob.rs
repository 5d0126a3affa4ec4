//! Bytes that need no allocation while they are short.
//!
//! Invariant: up to 15 bytes are always inline and padded with zeros, so two short values are equal
//! exactly when their two words are.

use crate::simd;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::alloc::{self, Layout};
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::{fmt, ptr, slice};

const INLINE: usize = 15;
const ON_HEAP: u64 = 1 << 63;
const _: () = assert!(cfg!(target_endian = "little"), "inline bytes are read as words");

/// An immutable byte string that holds up to 15 bytes without allocating.
#[repr(C)]
#[derive(Default)]
pub struct Blob {
    /// The first eight bytes, or the address of the allocation.
    low: u64,
    /// Seven more bytes and then the length, or `ON_HEAP` and the length.
    high: u64,
}

/// `KEEP[n]` masks the first `n` bytes of two words.
static KEEP: [[u64; 2]; 16] = {
    let mut masks = [[0; 2]; 16];
    let mut len = 0;
    while len < 16 {
        let mask = (1u128 << (8 * len)) - 1;
        masks[len] = [mask as u64, (mask >> 64) as u64];
        len += 1;
    }
    masks
};

impl Blob {
    /// Copies `bytes[range]`, faster than `Blob::from` because it may read on past the range.
    #[inline(always)]
    pub fn cut(bytes: &[u8], range: Range<usize>) -> Self {
        let start = range.start;
        let part = &bytes[range];
        match bytes[start..].first_chunk() {
            Some(window) if part.len() <= INLINE => Self::window(window, part.len()),
            _ => Self::from(part),
        }
    }

    /// The first `len` bytes, which must be at most 15.
    #[inline(always)]
    pub(crate) fn window(window: &[u8; 16], len: usize) -> Self {
        let (words, _) = window.as_chunks::<8>();
        let [low, high] = KEEP[len & 15];
        Self {
            low: u64::from_le_bytes(words[0]) & low,
            high: u64::from_le_bytes(words[1]) & high | (len as u64 & 15) << 56,
        }
    }

    /// Sixteen zeros follow the bytes, so that a window can be read at any offset in it.
    #[inline]
    fn on_heap(bytes: &[u8]) -> Self {
        let layout = Self::layout(bytes.len());
        // SAFETY: the layout is not empty, and has room for the bytes and the zeros.
        unsafe {
            let data = alloc::alloc(layout);
            if data.is_null() {
                alloc::handle_alloc_error(layout);
            }
            simd::copy(bytes, data);
            data.add(bytes.len()).cast::<[u64; 2]>().write_unaligned([0; 2]);
            Self { low: data.expose_provenance() as u64, high: ON_HEAP | bytes.len() as u64 }
        }
    }

    #[inline(always)]
    fn layout(len: usize) -> Layout {
        Layout::array::<u8>(len + 16).expect("the value fits in memory")
    }

    #[inline(always)]
    fn is_inline(&self) -> bool {
        self.high & ON_HEAP == 0
    }

    #[inline(always)]
    fn address(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.low as usize)
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        let (data, len) = match self.is_inline() {
            true => (ptr::from_ref(self).cast(), (self.high >> 56) as usize),
            false => (self.address().cast_const(), (self.high & !ON_HEAP) as usize),
        };
        // SAFETY: both forms hold `len` initialised bytes at `data`.
        unsafe { slice::from_raw_parts(data, len) }
    }

    /// The size of the allocation, if there is one.
    #[inline(always)]
    pub(crate) fn heap_size(&self) -> usize {
        if self.is_inline() { 0 } else { (self.high & !ON_HEAP) as usize + 24 }
    }

    /// The bytes on the heap whatever their length, which would not be a valid key.
    #[inline(always)]
    pub(crate) fn into_padded(self) -> Padded {
        Padded(if self.is_inline() { Self::on_heap(self.bytes()) } else { self })
    }

    #[inline(always)]
    pub(crate) fn is_ascii(&self) -> bool {
        const HIGH_BITS: u64 = 0x8080_8080_8080_8080;
        if self.is_inline() {
            return (self.low | self.high) & HIGH_BITS == 0;
        }
        let (words, _) = self.bytes().as_chunks::<8>();
        let last = self.bytes().last_chunk::<8>().map_or(0, |w| u64::from_le_bytes(*w));
        words.iter().fold(last, |all, w| all | u64::from_le_bytes(*w)) & HIGH_BITS == 0
    }
}

/// Bytes that are followed by sixteen readable ones.
pub(crate) struct Padded(Blob);

impl Padded {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        (self.0.high & !ON_HEAP) as usize
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are on the heap.
        unsafe { slice::from_raw_parts(self.0.address(), self.len()) }
    }

    /// The sixteen bytes at `offset`, or zeros if that is past the end.
    #[inline(always)]
    pub(crate) fn window(&self, offset: usize) -> &[u8; 16] {
        // SAFETY: `on_heap` initialised sixteen bytes after the others.
        unsafe { &*self.0.address().add(offset.min(self.len())).cast() }
    }
}

impl Drop for Blob {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_inline() {
            // SAFETY: `on_heap` made this allocation with the same layout.
            unsafe { alloc::dealloc(self.address(), Self::layout((self.high & !ON_HEAP) as usize)) }
        }
    }
}

impl Clone for Blob {
    #[inline(always)]
    fn clone(&self) -> Self {
        match self.is_inline() {
            true => Self { low: self.low, high: self.high },
            false => Self::on_heap(self.bytes()),
        }
    }
}

impl From<&[u8]> for Blob {
    #[inline(always)]
    fn from(bytes: &[u8]) -> Self {
        let len = bytes.len();
        if len > INLINE {
            return Self::on_heap(bytes);
        }
        let (low, high) = match (bytes.first_chunk::<8>(), bytes.last_chunk::<8>()) {
            (Some(head), Some(tail)) => {
                (u64::from_le_bytes(*head), u64::from_le_bytes(*tail) >> 8 >> (8 * (15 - len)))
            }
            _ => (simd::short_word(bytes), 0),
        };
        Self { low, high: high | (len as u64) << 56 }
    }
}

impl Deref for Blob {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.bytes()
    }
}

impl PartialEq for Blob {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.high == other.high
            && (self.low == other.low || !self.is_inline() && same_on_heap(self, other))
    }
}

/// Both are on the heap and equally long, so longer than one word.
#[inline]
fn same_on_heap(a: &Blob, b: &Blob) -> bool {
    let (a, b) = (a.bytes(), b.bytes());
    let word = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
    let mut words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    a.last_chunk().map(word) == b.last_chunk().map(word) && words.all(|(x, y)| word(x) == word(y))
}

impl Eq for Blob {}

impl Ord for Blob {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if !(self.is_inline() && other.is_inline()) {
            simd::compare(self.bytes(), other.bytes())
        } else if self.low != other.low {
            simd::compare_first_difference(self.low, other.low)
        } else if self.high != other.high {
            // The length is the last byte, which puts "a" before "a\0".
            simd::compare_first_difference(self.high, other.high)
        } else {
            Ordering::Equal
        }
    }
}

impl PartialOrd for Blob {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Blob {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        if self.is_inline() {
            state.write_u64(self.low);
        } else {
            state.write(self.bytes());
        }
        state.write_u64(self.high);
    }
}

impl Serialize for Blob {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for Blob {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(BlobVisitor)
    }
}

struct BlobVisitor;

impl de::Visitor<'_> for BlobVisitor {
    type Value = Blob;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("bytes")
    }

    #[inline(always)]
    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Blob, E> {
        Ok(Blob::from(bytes))
    }
}
