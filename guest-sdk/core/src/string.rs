//! The string type of lines and words.
//!
//! Invariant: a string of up to 15 bytes is always inline and padded with zeros, so two short
//! strings are equal exactly when their two words are.

use crate::{Words, simd};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::alloc::{self, Layout};
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::{fmt, ptr, slice, str};

const INLINE: usize = 15;
const ON_HEAP: u64 = 1 << 63;
const _: () = assert!(cfg!(target_endian = "little"), "inline bytes are read as words");

/// An immutable string that holds up to 15 bytes without allocating.
///
/// It dereferences to `str` and is the fastest string key. Its hash is not that of `str`, so look
/// it up in a map with another `Str`.
#[repr(C)]
#[derive(Default)]
pub struct Str {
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

impl Str {
    /// The text.
    #[inline(always)]
    pub fn as_str(&self) -> &str {
        // SAFETY: every constructor takes UTF-8 or checks for it.
        unsafe { str::from_utf8_unchecked(self.bytes()) }
    }

    /// The runs of characters between ASCII white space.
    #[inline(always)]
    pub fn into_words(self) -> Words {
        Words::new(self)
    }

    /// Copies `text[range]`, faster than `Str::from` because it may read on past the range.
    #[inline(always)]
    pub fn cut(text: &str, range: Range<usize>) -> Self {
        let start = range.start;
        let part = &text[range];
        match text.as_bytes()[start..].first_chunk() {
            // SAFETY: the first `part.len()` bytes of the window are `part`, which is UTF-8.
            Some(window) if part.len() <= INLINE => unsafe { Self::window(window, part.len()) },
            _ => Self::from(part),
        }
    }

    /// # Safety
    /// `len` must be at most 15, and `window[..len]` UTF-8.
    #[inline(always)]
    pub(crate) unsafe fn window(window: &[u8; 16], len: usize) -> Self {
        let (words, _) = window.as_chunks::<8>();
        let [low, high] = KEEP[len & 15];
        Self {
            low: u64::from_le_bytes(words[0]) & low,
            high: u64::from_le_bytes(words[1]) & high | (len as u64) << 56,
        }
    }

    /// Does not check for UTF-8: callers do so before the value escapes.
    #[inline(always)]
    fn copy_of(bytes: &[u8]) -> Self {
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

    /// Sixteen zeros follow the text, so that a window can be read at any offset in it.
    #[inline]
    fn on_heap(bytes: &[u8]) -> Self {
        let layout = Self::layout(bytes.len());
        // SAFETY: the layout is not empty, and has room for the text and the zeros.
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
        Layout::array::<u8>(len + 16).expect("a string fits in memory")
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

    /// The text on the heap whatever its length. Not a valid key: only [`Words`] holds one.
    #[inline(always)]
    pub(crate) fn into_padded(self) -> Padded {
        Padded(if self.is_inline() { Self::on_heap(self.bytes()) } else { self })
    }

    #[inline(always)]
    fn is_utf8(&self) -> bool {
        const HIGH_BITS: u64 = 0x8080_8080_8080_8080;
        let ascii = match self.is_inline() {
            true => (self.low | self.high) & HIGH_BITS == 0,
            false => {
                let (words, _) = self.bytes().as_chunks::<8>();
                let last = self.bytes().last_chunk::<8>().map_or(0, |w| u64::from_le_bytes(*w));
                words.iter().fold(last, |all, w| all | u64::from_le_bytes(*w)) & HIGH_BITS == 0
            }
        };
        ascii || simdutf8::basic::from_utf8(self.bytes()).is_ok()
    }
}

/// Text that is followed by sixteen readable bytes.
pub(crate) struct Padded(Str);

impl Padded {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        (self.0.high & !ON_HEAP) as usize
    }

    #[inline(always)]
    pub(crate) fn as_str(&self) -> &str {
        // SAFETY: the string is on the heap and is UTF-8.
        unsafe { str::from_utf8_unchecked(slice::from_raw_parts(self.0.address(), self.len())) }
    }

    /// The sixteen bytes at `offset`, or zeros if that is past the end.
    #[inline(always)]
    pub(crate) fn window(&self, offset: usize) -> &[u8; 16] {
        // SAFETY: `on_heap` initialised sixteen bytes after the text.
        unsafe { &*self.0.address().add(offset.min(self.len())).cast() }
    }
}

impl Drop for Str {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_inline() {
            // SAFETY: `on_heap` made this allocation with the same layout.
            unsafe { alloc::dealloc(self.address(), Self::layout((self.high & !ON_HEAP) as usize)) }
        }
    }
}

impl Clone for Str {
    #[inline(always)]
    fn clone(&self) -> Self {
        match self.is_inline() {
            true => Self { low: self.low, high: self.high },
            false => Self::on_heap(self.bytes()),
        }
    }
}

impl From<&str> for Str {
    #[inline(always)]
    fn from(text: &str) -> Self {
        Self::copy_of(text.as_bytes())
    }
}

impl From<String> for Str {
    #[inline]
    fn from(text: String) -> Self {
        Self::from(text.as_str())
    }
}

impl From<Str> for String {
    fn from(text: Str) -> Self {
        text.as_str().to_owned()
    }
}

impl Deref for Str {
    type Target = str;

    #[inline(always)]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Str {
    #[inline(always)]
    fn as_ref(&self) -> &str {
        self
    }
}

impl PartialEq for Str {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.high == other.high
            && (self.low == other.low || !self.is_inline() && same_heap_text(self, other))
    }
}

/// Both are on the heap and equally long, so longer than one word.
#[inline]
fn same_heap_text(a: &Str, b: &Str) -> bool {
    let (a, b) = (a.bytes(), b.bytes());
    let word = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
    let mut words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    a.last_chunk().map(word) == b.last_chunk().map(word) && words.all(|(x, y)| word(x) == word(y))
}

impl Eq for Str {}

macro_rules! compares_with {
    ($($other:ty),*) => {$(
        impl PartialEq<$other> for Str {
            #[inline]
            fn eq(&self, other: &$other) -> bool {
                self.as_str() == &other[..]
            }
        }
    )*};
}
compares_with!(str, &str, String);

impl Ord for Str {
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

impl PartialOrd for Str {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Str {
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

impl fmt::Display for Str {
    #[inline]
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Str {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Serialize for Str {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Str {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Binary formats lay out strings and bytes alike, and our check beats theirs.
        match deserializer.is_human_readable() {
            true => deserializer.deserialize_str(StrVisitor),
            false => deserializer.deserialize_bytes(StrVisitor),
        }
    }
}

struct StrVisitor;

impl de::Visitor<'_> for StrVisitor {
    type Value = Str;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    #[inline(always)]
    fn visit_str<E>(self, text: &str) -> Result<Str, E> {
        Ok(Str::from(text))
    }

    #[inline(always)]
    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Str, E> {
        let text = Str::copy_of(bytes);
        match text.is_utf8() {
            true => Ok(text),
            false => Err(E::invalid_value(de::Unexpected::Bytes(bytes), &self)),
        }
    }
}
