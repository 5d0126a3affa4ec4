//! Hands the fields of a row to serde.

use super::header::Header;
use super::scan::Scanner;
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};
use serde::forward_to_deserialize_any;
use std::borrow::Cow;
use std::str::FromStr;

/// What a record type asks of a header.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("only the request was wanted")]
pub(super) enum Wanted {
    Fields(&'static [&'static str]),
    Names,
    Positions,
}

impl de::Error for Wanted {
    fn custom<T>(_: T) -> Self {
        Self::Positions
    }
}

pub(super) fn wanted<T: DeserializeOwned>() -> Wanted {
    struct Ask;

    impl<'de> Deserializer<'de> for Ask {
        type Error = Wanted;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Wanted> {
            Err(Wanted::Names)
        }

        fn deserialize_seq<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Wanted> {
            Err(Wanted::Positions)
        }

        fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, _: V) -> Result<V::Value, Wanted> {
            Err(Wanted::Positions)
        }

        fn deserialize_newtype_struct<V: Visitor<'de>>(
            self,
            _: &str,
            visitor: V,
        ) -> Result<V::Value, Wanted> {
            visitor.visit_newtype_struct(self)
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &str,
            fields: &'static [&'static str],
            _: V,
        ) -> Result<V::Value, Wanted> {
            Err(Wanted::Fields(fields))
        }

        forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct tuple_struct map enum identifier ignored_any
        }
    }

    T::deserialize(Ask).err().unwrap_or(Wanted::Positions)
}

/// Why a row is not a record. Boxed, so that success is cheap to return.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct RowError(Box<Cause>);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("text follows a closing quote; a quote inside a quoted field must be doubled")]
    TextAfterQuote,
    #[error("the row has {found} fields, but the header {names:?} has {}; if that is a title, use `Csv::skip_rows`", names.len())]
    Width { found: usize, names: Vec<String> },
    #[error("the row has {found} fields, but the record has room for {room}")]
    TooWide { found: usize, room: usize },
    #[error("the column `{0}` is missing")]
    MissingColumn(&'static str),
    #[error("in column {column}, {cause}")]
    InColumn { column: String, cause: RowError },
    #[error("{text:?} is not a valid {kind}{hint}")]
    Value { text: String, kind: &'static str, hint: &'static str },
    #[error("{0}")]
    Other(String),
}

impl RowError {
    #[cold]
    fn new(cause: Cause) -> Self {
        Self(Box::new(cause))
    }

    pub fn text_after_quote() -> Self {
        Self::new(Cause::TextAfterQuote)
    }

    /// Whether the file is at fault and not the row, so that no error budget should pay for it.
    pub fn is_in_every_row(&self) -> bool {
        matches!(*self.0, Cause::MissingColumn(_))
    }
}

impl de::Error for RowError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::new(Cause::Other(message.to_string()))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(Cause::MissingColumn(field))
    }
}

type Decoded<T> = Result<T, RowError>;

/// The scanner's last row as a record.
#[inline(always)]
pub(super) fn decode<T: DeserializeOwned>(scanner: &Scanner, header: &Header) -> Decoded<T> {
    let (found, columns) = (scanner.width(), header.names.len());
    if found != columns && columns > 0 && (found < columns || !scanner.is_blank_from(columns)) {
        return Err(RowError::new(Cause::Width { found, names: header.names.clone() }));
    }
    T::deserialize(&mut Cells {
        scanner,
        header,
        width: if columns > 0 { columns } else { found },
        next: 0,
    })
}

struct Cells<'a> {
    scanner: &'a Scanner,
    header: &'a Header,
    width: usize,
    next: usize,
}

impl Cells<'_> {
    #[inline(always)]
    fn give<'de, S: DeserializeSeed<'de>>(&mut self, column: usize, seed: S) -> Decoded<S::Value> {
        self.next += 1;
        let text = self.scanner.field(column, self.header.is_padded);
        seed.deserialize(Cell { text: &text, decimal_comma: self.header.decimal_comma })
            .map_err(|cause| self.blame(column, cause))
    }

    #[cold]
    fn blame(&self, column: usize, cause: RowError) -> RowError {
        let name = self.header.names.get(column).map(|name| format!("`{name}`"));
        RowError::new(Cause::InColumn {
            column: name.unwrap_or_else(|| (column + 1).to_string()),
            cause,
        })
    }
}

impl<'de> Deserializer<'de> for &mut Cells<'_> {
    type Error = RowError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        if self.header.names.is_empty() {
            self.deserialize_seq(visitor)
        } else {
            visitor.visit_map(self)
        }
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Decoded<V::Value> {
        if self.header.names.is_empty() {
            self.deserialize_seq(visitor)
        } else {
            visitor.visit_map(Matched(self))
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let record = visitor.visit_seq(InOrder(self))?;
        match self.next == self.width || self.scanner.is_blank_from(self.next) {
            true => Ok(record),
            false => Err(RowError::new(Cause::TooWide { found: self.width, room: self.next })),
        }
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Decoded<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Decoded<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Decoded<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct map enum identifier ignored_any
    }
}

/// Every column, by position.
struct InOrder<'a, 'b>(&'a mut Cells<'b>);

impl<'de> de::SeqAccess<'de> for InOrder<'_, '_> {
    type Error = RowError;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        if self.0.next < self.0.width { self.0.give(self.0.next, seed).map(Some) } else { Ok(None) }
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.width - self.0.next)
    }
}

impl<'de> de::MapAccess<'de> for Cells<'_> {
    type Error = RowError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        self.header
            .names
            .get(self.next)
            .map(|name| seed.deserialize(StrDeserializer::new(name)))
            .transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<S::Value> {
        self.give(self.next, seed)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.width - self.next)
    }
}

/// Only the columns that a struct names, under the struct's spelling.
struct Matched<'a, 'b>(&'a mut Cells<'b>);

impl<'de> de::MapAccess<'de> for Matched<'_, '_> {
    type Error = RowError;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<Option<S::Value>> {
        let field = self.0.header.matches.get(self.0.next);
        field.map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Decoded<S::Value> {
        self.0.give(self.0.header.matches[self.0.next].1, seed)
    }

    #[inline(always)]
    fn next_value<V: de::Deserialize<'de>>(&mut self) -> Decoded<V> {
        self.next_value_seed(std::marker::PhantomData)
    }
}

struct Cell<'a> {
    text: &'a str,
    decimal_comma: bool,
}

impl Cell<'_> {
    #[inline(always)]
    fn number<N: FromStr>(&self, quick: impl FnOnce(&str) -> Option<N>) -> Decoded<N> {
        match quick(self.text).or_else(|| self.text.parse().ok()) {
            Some(number) if !self.decimal_comma => Ok(number),
            _ => self.untidy_number(),
        }
    }

    /// A number with spaces around it, a decimal comma, or a spreadsheet's `.00` on an integer.
    #[cold]
    fn untidy_number<N: FromStr>(&self) -> Decoded<N> {
        let text = match self.text.trim() {
            // With a decimal comma, a point would be a thousands separator or a mistake.
            text if self.decimal_comma => text.replace('.', "?").replace(',', ".").into(),
            text => Cow::from(text),
        };
        let whole = || text.strip_suffix(".0").or(text.strip_suffix(".00"))?.parse().ok();
        text.parse().ok().or_else(whole).ok_or_else(|| {
            self.refuse(std::any::type_name::<N>(), match self.text.trim() {
                "" => ": make the field an `Option` if it may be empty",
                text if text.contains(',') && !self.decimal_comma => {
                    ": remove thousands separators, or use `Csv::decimal_comma` if the comma is the decimal mark"
                }
                text if text.contains(['e', 'E']) && text.parse::<f64>().is_ok() => {
                    ": exponent notation may have dropped digits, so export them all or read an `f64`"
                }
                _ => "",
            })
        })
    }

    fn refuse(&self, kind: &'static str, hint: &'static str) -> RowError {
        RowError::new(Cause::Value { text: self.text.chars().take(100).collect(), kind, hint })
    }
}

/// A number such as `-12.5` with at most 15 digits. Both it, scaled, and the power of ten are exact,
/// so one division rounds correctly.
#[inline]
fn short_decimal(text: &str) -> Option<f64> {
    const TENS: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    if !(1..=15).contains(&digits.len()) || digits[0] == b'.' {
        return None;
    }
    let (mut scaled, mut decimals) = (0i64, None);
    for (index, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => scaled = scaled * 10 + i64::from(byte - b'0'),
            b'.' if decimals.is_none() => decimals = Some(digits.len() - index - 1),
            _ => return None,
        }
    }
    let size = scaled as f64 / TENS[decimals.unwrap_or(0)];
    Some(if digits.len() < text.len() { -size } else { size })
}

macro_rules! numbers {
    ($quick:expr; $($method:ident => $visit:ident),*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
            visitor.$visit(self.number($quick)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = RowError;

    numbers!(short_decimal; deserialize_f64 => visit_f64);
    numbers! {
        |_| None;
        deserialize_u8 => visit_u8, deserialize_u16 => visit_u16, deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64, deserialize_u128 => visit_u128,
        deserialize_i8 => visit_i8, deserialize_i16 => visit_i16, deserialize_i32 => visit_i32,
        deserialize_i64 => visit_i64, deserialize_i128 => visit_i128,
        deserialize_f32 => visit_f32
    }

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        visitor.visit_str(self.text)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        let is_one_of =
            |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(self.text.trim()));
        match is_one_of(["true", "yes", "1"]) {
            false if !is_one_of(["false", "no", "0"]) => Err(self.refuse("bool", "")),
            flag => visitor.visit_bool(flag),
        }
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Decoded<V::Value> {
        if self.text.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Decoded<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Decoded<V::Value> {
        let text = self.text.trim();
        let in_any_case = || variants.iter().find(|variant| variant.eq_ignore_ascii_case(text));
        let variant = variants.iter().find(|variant| **variant == text).or_else(in_any_case);
        visitor.visit_enum(StrDeserializer::new(variant.unwrap_or(&text)))
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }
}
