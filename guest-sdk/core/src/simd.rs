//! Byte-level primitives, with simd128 where the target has it.
//!
//! Wasm's `memory.copy` is a call into the host, which costs more than copying a short string, so
//! the hot paths copy through [`append`].

use std::ptr;

/// Sixteen bytes that are examined together.
#[derive(Clone, Copy)]
pub struct Lanes(backend::Lanes);

impl Lanes {
    /// Loads sixteen bytes.
    #[inline(always)]
    pub fn load(bytes: &[u8; 16]) -> Self {
        Self(backend::load(bytes))
    }

    /// Bit `i` is set where byte `i` is one of `bytes`.
    #[inline(always)]
    pub fn any_of<const N: usize>(self, bytes: [u8; N]) -> u16 {
        backend::any_of(self.0, bytes)
    }

    /// Bit `i` is set where byte `i` is ASCII white space.
    #[inline(always)]
    pub fn whitespace(self) -> u16 {
        backend::whitespace(self.0)
    }
}

/// Applies `test` to the four quarters of a chunk, giving one bit per byte.
#[inline(always)]
fn mask64(chunk: &[u8; 64], test: impl Fn(Lanes) -> u16) -> u64 {
    let (quarters, _) = chunk.as_chunks::<16>();
    let bits = |i: usize| u64::from(test(Lanes::load(&quarters[i]))) << (16 * i);
    bits(0) | bits(1) | bits(2) | bits(3)
}

/// Where some bytes lie in a text. Finding them all first leaves its reader few branches to guess.
#[derive(Default)]
pub struct Marks {
    positions: Vec<u32>,
    len: usize,
}

impl Marks {
    /// Finds each of `bytes`. `USUAL` is how many 64 bytes of text seldom exceed, and divides 64.
    #[inline(never)]
    pub fn find<const USUAL: usize, const N: usize>(&mut self, text: &[u8], bytes: [u8; N]) {
        let (mut positions, mut len) = (&mut self.positions[..], 0);
        let (chunks, rest) = text.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        for index in 0..chunks.len() + 1 {
            let (base, chunk) = (64 * index as u32, chunks.get(index).unwrap_or(&last));
            let mut bits = mask64(chunk, |lanes| lanes.any_of(bytes));
            if index == chunks.len() {
                bits &= !(!0 << rest.len());
            }
            if positions.len() < len + 64 {
                self.positions.resize(2 * len + 64, 0);
                positions = &mut self.positions;
            }
            let found = bits.count_ones() as usize;
            // Writing too many is cheaper than a wrong branch.
            for some in positions[len..len + 64].as_chunks_mut::<USUAL>().0 {
                for position in some {
                    *position = base + bits.trailing_zeros();
                    bits &= bits.wrapping_sub(1);
                }
                if bits == 0 {
                    break;
                }
            }
            len += found;
        }
        self.len = len;
    }
}

impl std::ops::Deref for Marks {
    type Target = [u32];

    #[inline(always)]
    fn deref(&self) -> &[u32] {
        &self.positions[..self.len]
    }
}

/// Whether `text` has any of `bytes`.
#[inline]
pub fn contains_any<const N: usize>(text: &[u8], bytes: [u8; N]) -> bool {
    match text.last_chunk::<16>() {
        Some(last) => {
            let found = |chunk| Lanes::load(chunk).any_of(bytes);
            text.as_chunks().0.iter().fold(found(last), |all, chunk| all | found(chunk)) != 0
        }
        None => {
            let mut padded = [text.first().copied().unwrap_or(0x80); 16];
            // SAFETY: the text is shorter than the array.
            unsafe { copy(text, padded.as_mut_ptr()) };
            Lanes::load(&padded).any_of(bytes) != 0
        }
    }
}

#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod backend {
    use std::arch::wasm32::*;

    pub type Lanes = v128;

    #[inline(always)]
    pub fn load(bytes: &[u8; 16]) -> v128 {
        // SAFETY: the reference covers sixteen bytes, and the load needs no alignment.
        unsafe { v128_load(bytes.as_ptr().cast()) }
    }

    #[inline(always)]
    pub fn any_of<const N: usize>(lanes: v128, bytes: [u8; N]) -> u16 {
        let add = |found, &byte| v128_or(found, u8x16_eq(lanes, u8x16_splat(byte)));
        u8x16_bitmask(bytes.iter().fold(u8x16_splat(0), add))
    }

    #[inline(always)]
    pub fn whitespace(lanes: v128) -> u16 {
        // The five characters differ in their low nibble, so one look-up tests for all of them.
        let table = u8x16(b' ', 0, 0, 0, 0, 0, 0, 0, 0, 9, 10, 0, 12, 13, 0, 0);
        let nibbles = v128_and(lanes, u8x16_splat(15));
        u8x16_bitmask(u8x16_eq(u8x16_swizzle(table, nibbles), lanes))
    }
}

#[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
mod backend {
    pub type Lanes = [u8; 16];

    #[inline(always)]
    pub fn load(bytes: &[u8; 16]) -> Lanes {
        *bytes
    }

    #[inline(always)]
    fn mask(lanes: Lanes, test: impl Fn(u8) -> bool) -> u16 {
        (0..16).fold(0, |bits, i| bits | u16::from(test(lanes[i])) << i)
    }

    #[inline(always)]
    pub fn any_of<const N: usize>(lanes: Lanes, bytes: [u8; N]) -> u16 {
        mask(lanes, |b| bytes.contains(&b))
    }

    #[inline(always)]
    pub fn whitespace(lanes: Lanes) -> u16 {
        mask(lanes, |b| b.is_ascii_whitespace())
    }
}

/// Appends `bytes` to `buffer`, with plain loads and stores when they are few.
#[inline(always)]
pub fn append(buffer: &mut Vec<u8>, bytes: &[u8]) {
    buffer.reserve(bytes.len());
    // SAFETY: the room was just reserved, and `copy` initialises all of it.
    unsafe {
        let len = buffer.len();
        copy(bytes, buffer.as_mut_ptr().add(len));
        buffer.set_len(len + bytes.len());
    }
}

/// Copies `bytes` to `to`.
///
/// # Safety
/// `to` must be valid for `bytes.len()` writes and must not overlap `bytes`.
#[inline(always)]
pub unsafe fn copy(bytes: &[u8], to: *mut u8) {
    let (from, len) = (bytes.as_ptr(), bytes.len());
    // SAFETY: each branch moves pieces that lie within `0..len`; the pieces may overlap.
    unsafe {
        if len < 4 {
            if len > 0 {
                *to = *from;
                *to.add(len / 2) = *from.add(len / 2);
                *to.add(len - 1) = *from.add(len - 1);
            }
        } else if len < 8 {
            piece::<u32>(from, to, 0);
            piece::<u32>(from, to, len - 4);
        } else if len <= 16 {
            piece::<u64>(from, to, 0);
            piece::<u64>(from, to, len - 8);
        } else {
            copy_long(from, to, len);
        }
    }
}

/// # Safety
/// As for [`copy`], with `len` at least 16.
#[inline]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: every offset is clamped to `len - 16`. Clamping, in place of an exact loop, makes
    // the branches predictable and stops the compiler from turning this back into `memory.copy`.
    unsafe {
        if len > 256 || !cfg!(target_arch = "wasm32") {
            return ptr::copy_nonoverlapping(from, to, len);
        }
        let mut at = 0;
        while at < len {
            for offset in [0, 16, 32, 48] {
                piece::<backend::Lanes>(from, to, (at + offset).min(len - 16));
            }
            at += 64;
        }
    }
}

/// # Safety
/// A `T` at offset `at` must lie within both buffers.
#[inline(always)]
unsafe fn piece<T>(from: *const u8, to: *mut u8, at: usize) {
    // SAFETY: the caller's promise.
    unsafe { to.add(at).cast::<T>().write_unaligned(from.add(at).cast::<T>().read_unaligned()) }
}

/// Orders two byte strings, eight bytes at a time.
#[inline]
pub fn compare(a: &[u8], b: &[u8]) -> std::cmp::Ordering {
    let common = a.len().min(b.len());
    let ((a_words, a_rest), (b_words, b_rest)) =
        (a[..common].as_chunks::<8>(), b[..common].as_chunks::<8>());
    for (x, y) in a_words.iter().zip(b_words) {
        let (x, y) = (u64::from_le_bytes(*x), u64::from_le_bytes(*y));
        if x != y {
            return compare_first_difference(x, y);
        }
    }
    for (x, y) in a_rest.iter().zip(b_rest) {
        if x != y {
            return x.cmp(y);
        }
    }
    a.len().cmp(&b.len())
}

/// Orders two different little-endian words as the byte strings that they hold.
#[inline(always)]
pub(crate) fn compare_first_difference(x: u64, y: u64) -> std::cmp::Ordering {
    let shift = (x ^ y).trailing_zeros() & 56;
    ((x >> shift) as u8).cmp(&((y >> shift) as u8))
}

/// Up to eight bytes as a little-endian word, padded with zeros.
#[inline(always)]
pub(crate) fn short_word(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    if let (Some(head), Some(tail)) = (bytes.first_chunk::<4>(), bytes.last_chunk::<4>()) {
        u64::from(u32::from_le_bytes(*head))
            | u64::from(u32::from_le_bytes(*tail)) << (8 * (len - 4))
    } else if len > 0 {
        let byte = |i: usize| u64::from(bytes[i]) << (8 * i);
        byte(0) | byte(len / 2) | byte(len - 1)
    } else {
        0
    }
}
