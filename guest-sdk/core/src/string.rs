//! The string type of lines and words.

use crate::{Blob, Words};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::{fmt, str};

/// An immutable string that holds up to 15 bytes without allocating.
///
/// It dereferences to `str` and is the fastest string key. Its hash is not that of `str`, so look
/// it up in a map with another `Str`.
#[derive(Default, Eq, PartialOrd, Ord)]
pub struct Str(
    /// Always UTF-8.
    pub(crate) Blob,
);

impl Str {
    /// The text.
    #[inline(always)]
    pub fn as_str(&self) -> &str {
        // SAFETY: every constructor takes UTF-8 or checks for it.
        unsafe { str::from_utf8_unchecked(&self.0) }
    }

    /// The runs of characters between ASCII white space.
    #[inline(always)]
    pub fn into_words(self) -> Words {
        Words::new(self)
    }

    /// Copies `text[range]`, faster than `Str::from` because it may read on past the range.
    #[inline(always)]
    pub fn cut(text: &str, range: Range<usize>) -> Self {
        let len = text[range.clone()].len();
        Self(Blob::cut(text.as_bytes(), range.start..range.start + len))
    }
}

impl Clone for Str {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl PartialEq for Str {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Hash for Str {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl From<&str> for Str {
    #[inline(always)]
    fn from(text: &str) -> Self {
        Self(text.as_bytes().into())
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
        let text = Blob::from(bytes);
        match text.is_ascii() || simdutf8::basic::from_utf8(bytes).is_ok() {
            true => Ok(Str(text)),
            false => Err(E::invalid_value(de::Unexpected::Bytes(bytes), &self)),
        }
    }
}
