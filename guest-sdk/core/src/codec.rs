//! Records as blocks of bytes: each record in postcard, then their count as a little-endian `u32`.
//!
//! Records made only of numbers are laid out more simply, unless their blocks must be `portable`.
//!
//! Postcard is positional, so a type whose two serde halves disagree could be misread. Three checks
//! turn that into an error: no record may skip a field, the first record of an encoder must decode
//! exactly, and a block must end where its last record does.

use crate::{Record, inspect, raw, simd};
use postcard::ser_flavors::Flavor;
use std::any::type_name;
use std::marker::PhantomData;

/// The size at which a block is passed on.
pub const BLOCK_BYTES: usize = 64 << 10;

/// A record type that postcard cannot carry.
#[derive(Debug, thiserror::Error)]
#[error(
    "records of type `{type_name}` cannot be carried: {cause}. The compact encoding has no room \
     for `skip_serializing_if`, one-sided skips, `flatten`, `untagged`, `tag` or \
     `serde_json::Value`: wrap that value in `Json(...)`"
)]
pub struct CodecError {
    type_name: &'static str,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("the field `{0}` is skipped")]
    SkippedField(&'static str),
    #[error("encoding fails ({0})")]
    Encode(postcard::Error),
    #[error("decoding fails ({0})")]
    Decode(postcard::Error),
    #[error("decoding reads less than encoding wrote")]
    Leftover,
    #[error(transparent)]
    Raw(raw::NotRaw),
}

/// No operator can go on without its records, so this ends the task.
#[cold]
#[inline(never)]
fn refuse<T>(cause: Cause) -> ! {
    panic!("{}", CodecError { type_name: type_name::<T>(), cause })
}

/// Builds blocks of records.
pub struct Encoder<T> {
    bytes: Vec<u8>,
    count: u32,
    checked: bool,
    is_raw: bool,
    record: PhantomData<fn(T)>,
}

impl<T: Record> Default for Encoder<T> {
    fn default() -> Self {
        Self { is_raw: raw::is_raw::<T>(), ..Self::portable() }
    }
}

impl<T: Record> Encoder<T> {
    /// An encoder whose blocks are postcard whatever the type, for readers outside this component.
    pub fn portable() -> Self {
        Self { bytes: Vec::new(), count: 0, checked: false, is_raw: false, record: PhantomData }
    }

    /// Encodes all of `records`, block by block.
    #[inline]
    pub fn write_all(mut self, records: impl Iterator<Item = T>, mut sink: impl FnMut(&[u8])) {
        records.for_each(|record| self.write(&record, &mut sink));
        self.flush(sink);
    }

    /// Adds a record to the current block.
    #[inline(always)]
    pub fn push(&mut self, record: &T) {
        if let Some(field) = inspect::skipped_field(record) {
            refuse::<T>(Cause::SkippedField(field));
        }
        if self.is_raw {
            raw::write(&mut self.bytes, record)
                .unwrap_or_else(|error| refuse::<T>(Cause::Raw(error)));
            self.count += 1;
        } else {
            self.push_unchecked(record);
        }
        if !self.checked {
            self.check_first_record();
        }
    }

    /// Adds any value as a record in postcard, for a reader that knows its layout.
    #[inline(always)]
    pub fn push_unchecked(&mut self, record: &impl serde::Serialize) {
        let mut serializer = postcard::Serializer { output: Append(&mut self.bytes) };
        if let Err(error) = record.serialize(&mut serializer) {
            refuse::<T>(Cause::Encode(error));
        }
        self.count += 1;
    }

    #[cold]
    #[inline(never)]
    fn check_first_record(&mut self) {
        self.checked = true;
        if !decode_as::<T>(self.is_raw, &self.bytes).1.is_empty() {
            refuse::<T>(Cause::Leftover);
        }
    }

    /// The records of the current block.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The records of the current block, without their count.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Whether the current block has reached `bytes`. Empty records count too.
    #[inline(always)]
    pub fn has_reached(&self, bytes: usize) -> bool {
        self.bytes.len().max(self.count as usize) >= bytes
    }

    /// Passes on the current block, unless it has no records, and starts another.
    pub fn flush(&mut self, sink: impl FnOnce(&[u8])) {
        if self.count > 0 {
            self.bytes.extend(self.count.to_le_bytes());
            sink(&self.bytes);
            self.bytes.clear();
            self.count = 0;
            if self.bytes.capacity() > 4 * BLOCK_BYTES {
                self.bytes = Vec::new();
            }
        }
    }

    /// Adds a record, and passes on the block if that fills it.
    #[inline(always)]
    pub fn write(&mut self, record: &T, sink: impl FnOnce(&[u8])) {
        self.push(record);
        if self.has_reached(BLOCK_BYTES) {
            self.flush(sink);
        }
    }
}

/// One record as a block.
pub fn to_block<T: Record>(record: &T) -> Vec<u8> {
    let mut encoder = Encoder::default();
    encoder.push(record);
    encoder.bytes.extend(1u32.to_le_bytes());
    encoder.bytes
}

/// The record of a block that [`to_block`] made.
pub fn from_block<T: Record>(block: Vec<u8>) -> T {
    Decoder::new(std::iter::once(block)).last().expect("a block has a record")
}

/// Appends a number or a string, for a writer that lays out records by hand.
#[inline(always)]
pub fn append_value<T: serde::Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) {
    value
        .serialize(&mut postcard::Serializer { output: Append(bytes) })
        .expect("a plain value can be encoded");
}

struct Append<'a>(&'a mut Vec<u8>);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            // Most lengths, and small numbers.
            [byte] => self.0.push(*byte),
            _ => simd::append(self.0, bytes),
        }
        Ok(())
    }

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// The postcard record at the start of `bytes`, and what follows it.
#[inline(always)]
pub fn decode_one<T: Record>(bytes: &[u8]) -> (T, &[u8]) {
    let mut deserializer = postcard::Deserializer::from_bytes(bytes);
    decoded(T::deserialize(&mut deserializer), deserializer)
}

/// What `deserializer` made of a record of type `T`, and the bytes that it has left.
#[inline(always)]
pub(crate) fn decoded<'a, T>(
    record: postcard::Result<T>,
    deserializer: postcard::Deserializer<'a, postcard::de_flavors::Slice<'a>>,
) -> (T, &'a [u8]) {
    match (record, deserializer.finalize()) {
        (Ok(record), Ok(rest)) => (record, rest),
        (Err(error), _) | (_, Err(error)) => refuse::<T>(Cause::Decode(error)),
    }
}

#[inline(always)]
fn decode_as<T: Record>(is_raw: bool, bytes: &[u8]) -> (T, &[u8]) {
    match is_raw {
        true => raw::read(bytes).unwrap_or_else(|error| refuse::<T>(Cause::Raw(error))),
        false => decode_one(bytes),
    }
}

/// The records of a sequence of blocks.
pub struct Decoder<T, B> {
    blocks: B,
    block: Vec<u8>,
    offset: usize,
    remaining: u32,
    is_raw: bool,
    record: PhantomData<fn() -> T>,
}

impl<T: Record, B: Iterator<Item = Vec<u8>>> Decoder<T, B> {
    /// Decodes `blocks` as they are needed.
    pub fn new(blocks: B) -> Self {
        Self { is_raw: raw::is_raw::<T>(), ..Self::portable(blocks) }
    }

    /// Decodes the blocks of [`Encoder::portable`].
    pub fn portable(blocks: B) -> Self {
        Self {
            blocks,
            block: Vec::new(),
            offset: 0,
            remaining: 0,
            is_raw: false,
            record: PhantomData,
        }
    }

    #[inline(never)]
    fn next_block(&mut self) -> Option<()> {
        if self.offset != self.block.len() {
            refuse::<T>(Cause::Leftover);
        }
        // Freed first, so that the next block reuses memory that is in the CPU's cache.
        (self.block, self.offset) = (Vec::new(), 0);
        self.block = self.blocks.next()?;
        let Some((records, count)) = self.block.split_last_chunk() else {
            refuse::<T>(Cause::Decode(postcard::Error::DeserializeUnexpectedEnd));
        };
        self.remaining = u32::from_le_bytes(*count);
        self.block.truncate(records.len());
        Some(())
    }
}

impl<T: Record, B: Iterator<Item = Vec<u8>>> Iterator for Decoder<T, B> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        while self.remaining == 0 {
            self.next_block()?;
        }
        let (record, rest) = decode_as(self.is_raw, &self.block[self.offset..]);
        self.offset = self.block.len() - rest.len();
        self.remaining -= 1;
        Some(record)
    }

    #[inline]
    fn fold<A, F: FnMut(A, T) -> A>(mut self, mut state: A, mut step: F) -> A {
        loop {
            let mut bytes = &self.block[self.offset..];
            for _ in 0..self.remaining {
                let record;
                (record, bytes) = decode_as(self.is_raw, bytes);
                state = step(state, record);
            }
            (self.offset, self.remaining) = (self.block.len() - bytes.len(), 0);
            if self.next_block().is_none() {
                return state;
            }
        }
    }
}
