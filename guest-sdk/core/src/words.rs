//! Splits a string into words, finding their edges 64 bytes at a time.

use crate::Str;
use crate::blob::{Blob, Padded};
use crate::simd::Lanes;

/// The iterator behind [`Str::into_words`].
pub struct Words {
    text: Padded,
    /// Where the current window starts: at white space or at the start of a word.
    base: usize,
    /// The first bytes of the window's remaining words, as bits.
    starts: u64,
    /// The bytes just after them. A word that leaves the window has a start and no end.
    ends: u64,
}

impl Words {
    #[inline(always)]
    pub(crate) fn new(text: Str) -> Self {
        let mut words = Self { text: text.0.into_padded(), base: 0, starts: 0, ends: 0 };
        words.look_from(0);
        words
    }

    #[inline(always)]
    fn look_from(&mut self, base: usize) {
        let quarter = |i: usize| {
            u64::from(Lanes::load(self.text.window(base + 16 * i)).whitespace()) << (16 * i)
        };
        let left = self.text.len() - base;
        let past_end = if left < 64 { !0 << left } else { 0 };
        let space = quarter(0) | quarter(1) | quarter(2) | quarter(3) | past_end;
        let after_space = space << 1 | 1;
        (self.base, self.starts, self.ends) = (base, !space & after_space, space & !after_space);
    }

    /// A word that fills the whole window.
    #[cold]
    fn long_word(text: &[u8]) -> Blob {
        let end = text.iter().position(u8::is_ascii_whitespace);
        Blob::from(&text[..end.unwrap_or(text.len())])
    }
}

impl Iterator for Words {
    type Item = Str;

    #[inline(always)]
    fn next(&mut self) -> Option<Str> {
        while self.ends == 0 {
            let next = self.base + self.starts.trailing_zeros() as usize;
            if next >= self.text.len() {
                return None;
            }
            if next == self.base {
                let word = Self::long_word(&self.text.bytes()[next..]);
                self.look_from(next + word.len());
                return Some(Str(word));
            }
            self.look_from(next);
        }
        let start = self.starts.trailing_zeros() as usize;
        let len = self.ends.trailing_zeros() as usize - start;
        self.starts &= self.starts - 1;
        self.ends &= self.ends - 1;
        let start = self.base + start;
        // The word is UTF-8, because it was cut at ASCII characters.
        Some(Str(match len {
            ..16 => Blob::window(self.text.window(start), len),
            _ => Blob::from(&self.text.bytes()[start..start + len]),
        }))
    }
}
