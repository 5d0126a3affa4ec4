//! Builds the batches that a guest is given, and checks those that it returns.

use super::{Pair, site};
use crate::contract::map_reduce::{self, Column, Groups, Pairs};
use crate::failure::Failure;
use crate::runner::imports::malformed;
use crate::sandbox::{Error, Result};
use std::ops::Range;
use wasmgrid_core::{Blob, simd};

/// A batch stays in the CPU's cache, and is small even as a dynamic language's objects.
const BYTES: usize = 128 << 10;
const VALUES: usize = 8 << 10;
const MESSAGE_BYTES: usize = 64 << 10;

impl Column {
    #[inline]
    fn push(&mut self, item: &[u8]) {
        simd::append(&mut self.bytes, item);
        self.lengths.push(item.len() as u32);
    }

    fn ranges(lengths: impl IntoIterator<Item = u32>) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        lengths.into_iter().map(move |len| {
            end += len as usize;
            end - len as usize..end
        })
    }

    /// The items of a column from a guest, which must have `count`.
    pub(super) fn into_blobs(self, count: usize) -> Result<impl Iterator<Item = Blob>> {
        let Self { bytes, lengths } = self;
        if lengths.len() != count {
            return Err(malformed(&format!(
                "it returned {} values for {count} keys",
                lengths.len()
            )));
        } else if lengths.iter().map(|&len| u64::from(len)).sum::<u64>() != bytes.len() as u64 {
            return Err(malformed("the lengths of a column do not add up to that of its bytes"));
        }
        Ok(Self::ranges(lengths).map(move |range| Blob::cut(&bytes, range)))
    }
}

impl Pairs {
    pub(super) fn into_blobs(self) -> Result<impl Iterator<Item = Pair>> {
        let count = self.keys.lengths.len();
        Ok(self.keys.into_blobs(count)?.zip(self.values.into_blobs(count)?))
    }
}

impl Groups {
    #[inline]
    pub(super) fn begin_group(&mut self, key: &[u8]) {
        self.keys.push(key);
        self.counts.push(0);
    }

    #[inline]
    pub(super) fn add_value(&mut self, value: &[u8]) {
        self.values.push(value);
        *self.counts.last_mut().expect("a group has begun") += 1;
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.keys.bytes.len() + self.values.bytes.len() >= BYTES
            || self.values.lengths.len() >= VALUES
    }

    pub(super) fn clear(&mut self) {
        for column in [&mut self.keys, &mut self.values] {
            column.bytes.clear();
            column.lengths.clear();
        }
        self.counts.clear();
    }

    /// The failure of a `function` that was given these groups.
    pub(super) fn blame(&self, function: &str, failure: map_reduce::Failure) -> Error {
        let mut ranges = Column::ranges(self.keys.lengths.iter().copied());
        let key = failure.index.and_then(|index| ranges.nth(index as usize));
        failed(function, &failure.message, key.map(|key| describe_key(&self.keys.bytes[key])))
    }
}

pub fn describe_key(key: &[u8]) -> String {
    format!("the key {:?}", String::from_utf8_lossy(&key[..key.len().min(200)]))
}

/// The failure of one of the guest's functions on some `input`.
pub fn failed(function: &str, message: &str, input: Option<String>) -> Error {
    let mut failure =
        Failure::job(message[..message.floor_char_boundary(MESSAGE_BYTES)].trim_end());
    (failure.site, failure.input) = (Some(site(function)), input);
    failure.into()
}
