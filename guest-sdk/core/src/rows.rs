//! Rows of a table as blocks, in which columns of text stay columns.
//!
//! Text is most of a table's bytes. Here it costs the writer one copy for a whole column, and the
//! reader one check for a whole block. With numbers as little-endian `u32`s, a block is:
//!
//! 1. The text of each such column, end to end.
//! 2. For each, the index of its field, and the offsets of its cells' starts and of its end.
//! 3. Each row as a `Result<T, String>` in postcard, without those fields.
//! 4. The length of the text, the number of such columns, and the number of rows.

use crate::{Record, codec};
use postcard::de_flavors::Slice;
use serde::de::{self, DeserializeSeed, Visitor};
use std::marker::PhantomData;

/// The cells of one field of a struct, none of them null.
pub struct TextColumn<'a> {
    /// The index of the field.
    pub field: usize,
    /// Holds the cells, and perhaps more.
    pub text: &'a [u8],
    /// Where each cell starts, and where the last ends.
    pub offsets: &'a [i32],
}

/// The block for the first `count` cells of `columns`, and the `rows` that have the other fields.
pub fn to_block(columns: &[TextColumn], rows: &[u8], count: usize) -> Vec<u8> {
    let range = |column: &TextColumn| column.offsets[0] as usize..column.offsets[count] as usize;
    let text_len: usize = columns.iter().map(|column| range(column).len()).sum();
    let mut block =
        Vec::with_capacity(text_len + 4 * (columns.len() * (count + 2) + 3) + rows.len());
    columns.iter().for_each(|column| block.extend_from_slice(&column.text[range(column)]));
    let mut start = 0;
    for column in columns {
        let shift = start - column.offsets[0];
        block.extend((column.field as u32).to_le_bytes());
        block.extend(
            column.offsets[..=count].iter().flat_map(|offset| (offset + shift).to_le_bytes()),
        );
        start += range(column).len() as i32;
    }
    block.extend_from_slice(rows);
    block.extend(
        [text_len, columns.len(), count].iter().flat_map(|&number| (number as u32).to_le_bytes()),
    );
    block
}

/// The rows of one block.
pub struct Rows<T> {
    text: String,
    /// For each field, the offsets of its cells in the text, or none if it is in the rows.
    offsets: Vec<Vec<u32>>,
    rows: Vec<u8>,
    position: usize,
    indices: std::ops::Range<usize>,
    record: PhantomData<fn() -> T>,
}

impl<T> Rows<T> {
    /// Takes a block that [`to_block`] made.
    pub fn new(mut block: Vec<u8>) -> Self {
        fn numbers(bytes: &[u8]) -> impl Iterator<Item = u32> {
            bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
        }
        let end = block.len() - 12;
        let [text_len, columns, count] =
            [0, 4, 8].map(|at| numbers(&block[end + at..]).next().expect("it is there") as usize);
        let (indexes, rows) = block[text_len..end].split_at(4 * columns * (count + 2));
        let mut offsets = Vec::new();
        for mut index in indexes.chunks(4 * (count + 2)).map(numbers) {
            offsets.resize(index.next().expect("it is there") as usize, Vec::new());
            offsets.push(index.collect());
        }
        let rows = rows.to_vec();
        block.truncate(text_len);
        simdutf8::basic::from_utf8(&block).expect("columns of text are UTF-8");
        // SAFETY: it has just been checked, several times faster than `String::from_utf8` would.
        let text = unsafe { String::from_utf8_unchecked(block) };
        let is_boundary = |&offset: &u32| text.is_char_boundary(offset as usize);
        assert!(
            offsets.iter().all(|own: &Vec<u32>| own.iter().all(is_boundary)),
            "a cell splits a character"
        );
        Self { text, offsets, rows, position: 0, indices: 0..count, record: PhantomData }
    }

    #[cold]
    fn message(&mut self) -> String {
        let (message, rest) = codec::decode_one(&self.rows[self.position + 1..]);
        self.position = self.rows.len() - rest.len();
        message
    }
}

impl<T: Record> Iterator for Rows<T> {
    type Item = Result<T, String>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (index, bytes) = (self.indices.next()?, &self.rows[self.position..]);
        if bytes[0] != 0 {
            return Some(Err(self.message()));
        }
        let mut others = postcard::Deserializer::from_bytes(&bytes[1..]);
        let row =
            Row { text: &self.text, offsets: &self.offsets, index, others: &mut others, field: 0 };
        let (record, rest) = codec::decoded(T::deserialize(row), others);
        self.position = self.rows.len() - rest.len();
        Some(Ok(record))
    }
}

struct Row<'a, 'de> {
    text: &'de str,
    offsets: &'de [Vec<u32>],
    index: usize,
    others: &'a mut postcard::Deserializer<'de, Slice<'de>>,
    field: usize,
}

impl<'de> de::Deserializer<'de> for Row<'_, 'de> {
    type Error = postcard::Error;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    /// A row that is not a struct is a string of JSON.
    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> postcard::Result<V::Value> {
        self.others.deserialize_str(visitor)
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> postcard::Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> postcard::Result<V::Value> {
        visitor.visit_seq(self)
    }
}

impl<'de> de::SeqAccess<'de> for Row<'_, 'de> {
    type Error = postcard::Error;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> postcard::Result<Option<S::Value>> {
        self.field += 1;
        let offsets = self
            .offsets
            .get(self.field - 1)
            .and_then(|offsets| offsets.get(self.index..self.index + 2));
        match offsets {
            Some(&[start, end]) => {
                let cell = &self.text.as_bytes()[start as usize..end as usize];
                // SAFETY: `Rows::new` has checked that every offset lies between characters.
                seed.deserialize(Text(unsafe { str::from_utf8_unchecked(cell) }))
            }
            _ => seed.deserialize(&mut *self.others),
        }
        .map(Some)
    }

    #[inline(always)]
    fn next_element<T: de::Deserialize<'de>>(&mut self) -> postcard::Result<Option<T>> {
        self.next_element_seed(PhantomData)
    }
}

struct Text<'de>(&'de str);

impl<'de> de::Deserializer<'de> for Text<'de> {
    type Error = postcard::Error;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct enum identifier ignored_any
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> postcard::Result<V::Value> {
        visitor.visit_borrowed_str(self.0)
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> postcard::Result<V::Value> {
        visitor.visit_some(self)
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> postcard::Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }
}
