//! Saves records as CSV. Each part file has the header.

use super::Csv;
use crate::engine::{Site, wit};
use crate::io::output::PartBytes;
use crate::io::{Output, Row, Writes};
use crate::{Dataset, JobError, Pipe, Result};
use serde::ser::{self, Impossible, Serialize, Serializer};
use serde_json::Value;
use std::fmt::{Display, Write};

#[derive(Debug, thiserror::Error)]
enum Unwritable {
    #[error("a field holds a list, a map or a struct: flatten it, or save JSON Lines")]
    Nested,
    #[error("rows have different columns: use `save_rows_as_csv`")]
    Uneven,
    #[error("{0}")]
    Other(String),
}

impl ser::Error for Unwritable {
    fn custom<T: Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }
}

type Step = Result<(), Unwritable>;

/// Writes the fields of rows, each followed by the delimiter until `end_row` replaces the last.
struct Writer {
    part: PartBytes,
    format: Csv,
    delimiter: u8,
    in_row: bool,
    /// The names of the first row's fields, which the others must have too.
    names: Vec<String>,
    is_first: bool,
    column: usize,
}

impl Writer {
    fn new(format: Csv) -> Self {
        let delimiter = format.delimiter.unwrap_or(b',');
        Self {
            part: PartBytes::new(),
            format,
            delimiter,
            in_row: false,
            names: Vec::new(),
            is_first: true,
            column: 0,
        }
    }

    #[inline]
    fn row(&mut self, record: &impl Serialize) -> Step {
        (self.in_row, self.column) = (false, 0);
        let start = self.part.0.len();
        record.serialize(&mut *self)?;
        self.end_row(start);
        if std::mem::take(&mut self.is_first) {
            self.put_header_first();
        } else if self.column > 0 && self.column != self.names.len() {
            return Err(Unwritable::Uneven);
        }
        self.part.end_record();
        Ok(())
    }

    fn end_row(&mut self, start: usize) {
        self.part.0.truncate(self.part.0.len().saturating_sub(1).max(start));
        if self.part.0.len() == start {
            self.part.0.extend(b"\"\"");
        }
        self.part.0.push(b'\n');
    }

    fn put_header_first(&mut self) {
        let first_row = std::mem::take(&mut self.part.0);
        if !self.names.is_empty() && !self.format.no_header {
            self.names.clone().iter().for_each(|name| self.text(name));
            self.end_row(0);
        }
        if self.format.for_spreadsheet {
            self.part.0.splice(..0, "\u{feff}".bytes());
        }
        self.part.0.extend(first_row);
    }

    #[inline]
    fn name(&mut self, name: &str) -> Step {
        if self.is_first {
            self.names.push(name.into());
        } else if self.names.get(self.column).is_none_or(|known| known != name) {
            return Err(Unwritable::Uneven);
        }
        self.column += 1;
        Ok(())
    }

    #[inline]
    fn text(&mut self, text: &str) {
        let is_formula =
            self.format.for_spreadsheet && text.starts_with(['=', '+', '-', '@', '\t', '\r']);
        let special = [self.delimiter, b'"', b'\n', b'\r'];
        let is_padded = text.starts_with(' ') || text.ends_with(' ');
        if is_formula || is_padded || wasmgrid_core::simd::contains_any(text.as_bytes(), special) {
            self.part.0.extend(if is_formula { &b"\"'"[..] } else { b"\"" });
            for piece in text.split_inclusive('"') {
                let _ = self.part.write_str(piece);
                self.part.0.extend(piece.ends_with('"').then_some(b'"'));
            }
            self.part.0.push(b'"');
        } else {
            let _ = self.part.write_str(text);
        }
        self.part.0.push(self.delimiter);
    }

    #[inline]
    fn number(&mut self, digits: &str) -> Step {
        let _ = self.part.write_str(digits);
        self.part.0.push(self.delimiter);
        Ok(())
    }

    fn open(&mut self) -> Result<&mut Self, Unwritable> {
        if std::mem::replace(&mut self.in_row, true) { Err(Unwritable::Nested) } else { Ok(self) }
    }
}

macro_rules! numbers {
    ($buffer:ty: $($method:ident($type:ty)),*) => {$(
        #[inline]
        fn $method(self, number: $type) -> Step {
            self.number(<$buffer>::new().format(number))
        }
    )*};
}

type Name = &'static str;

impl Serializer for &mut Writer {
    type Ok = ();
    type Error = Unwritable;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeTupleVariant = Impossible<(), Unwritable>;
    type SerializeStructVariant = Impossible<(), Unwritable>;

    numbers!(itoa::Buffer: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64), serialize_u128(u128));
    numbers!(itoa::Buffer: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64), serialize_i128(i128));
    numbers!(zmij::Buffer: serialize_f32(f32), serialize_f64(f64));

    fn serialize_bool(self, flag: bool) -> Step {
        self.number(if flag { "true" } else { "false" })
    }

    fn serialize_char(self, letter: char) -> Step {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Step {
        self.text(text);
        Ok(())
    }

    fn serialize_bytes(self, _: &[u8]) -> Step {
        Err(Unwritable::Nested)
    }

    fn serialize_none(self) -> Step {
        self.number("")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Step {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Step {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, _: Name) -> Step {
        self.serialize_none()
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Step {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Step {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        _: &T,
    ) -> Step {
        Err(Unwritable::Nested)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Unwritable> {
        self.open()
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Unwritable> {
        self.open()
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Self, Unwritable> {
        self.open()
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Unwritable> {
        self.open()
    }

    fn serialize_struct(self, _: Name, _: usize) -> Result<Self, Unwritable> {
        self.open()
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        _: u32,
        _: Name,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant, Unwritable> {
        Err(Unwritable::Nested)
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        _: u32,
        _: Name,
        _: usize,
    ) -> Result<Self::SerializeStructVariant, Unwritable> {
        Err(Unwritable::Nested)
    }
}

macro_rules! by_position {
    ($($trait:ident::$method:ident),*) => {$(
        impl ser::$trait for &mut Writer {
            type Ok = ();
            type Error = Unwritable;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Step {
                value.serialize(&mut **self)
            }

            fn end(self) -> Step {
                Ok(())
            }
        }
    )*};
}
by_position!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field
);

impl ser::SerializeStruct for &mut Writer {
    type Ok = ();
    type Error = Unwritable;

    #[inline]
    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Step {
        self.name(name)?;
        value.serialize(&mut **self)
    }

    fn skip_field(&mut self, name: Name) -> Step {
        self.serialize_field(name, &())
    }

    fn end(self) -> Step {
        Ok(())
    }
}

impl ser::SerializeMap for &mut Writer {
    type Ok = ();
    type Error = Unwritable;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Step {
        match serde_json::to_value(key).map_err(ser::Error::custom)? {
            Value::String(name) => self.name(&name),
            other => self.name(&other.to_string()),
        }
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Step {
        value.serialize(&mut **self)
    }

    fn end(self) -> Step {
        Ok(())
    }
}

impl Writer {
    fn write_all<T: Serialize>(mut self, records: impl Iterator<Item = T>) {
        records.for_each(|record| {
            if let Err(cause) = self.row(&record) {
                panic!("a record cannot be written as CSV: {cause}");
            }
        });
        self.part.finish();
    }
}

impl<T: Serialize> Writes<T> for Csv {
    fn format(&self) -> Result<wit::Format, JobError> {
        Ok(wit::Format::Bytes("csv".into()))
    }

    fn write(&self, records: impl Iterator<Item = T>) {
        Writer::new(*self).write_all(records);
    }
}

impl<T: Serialize + 'static, P: Pipe<T>> Dataset<T, P> {
    /// Saves each record as a row. A struct's field names are the header; tuples have none.
    ///
    /// ```
    /// #[derive(serde::Serialize)]
    /// struct Note { id: u64, text: &'static str }
    /// let saved = wasmgrid_sdk::testing::TestJob::new().outputs(1).run(|job| {
    ///     job.range(7..8).map(|id| Note { id, text: "a, b" }).save_csv(job.output(0)?)
    /// });
    /// assert_eq!(saved.unwrap()[0], "id,text\n7,\"a, b\"\n");
    /// ```
    #[track_caller]
    pub fn save_csv(&self, output: Output) -> Result<()> {
        self.save_at(Site::here("save_csv"), output, Csv::new())
    }
}

/// A free-form row under the columns of all the rows.
struct Aligned<'a>(Row, &'a [&'a str]);

impl Serialize for Aligned<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use ser::SerializeSeq;
        let mut cells = serializer.serialize_seq(None)?;
        for (index, name) in self.1.iter().enumerate() {
            match self.0.get_near(index, name) {
                Some(nested @ (Value::Array(_) | Value::Object(_))) => {
                    cells.serialize_element(&nested.to_string())?
                }
                value => cells.serialize_element(&value)?,
            }
        }
        cells.end()
    }
}

impl<P: Pipe<Row>> Dataset<Row, P> {
    /// Saves free-form rows as CSV, after a first pass to find their columns. A missing or null
    /// value is empty, and a list or object is JSON.
    #[track_caller]
    pub fn save_rows_as_csv(&self, output: Output, format: Csv) -> Result<()> {
        let site = Site::here("save_rows_as_csv");
        let columns = self.columns_at(site);
        let names = Vec::from_iter(columns.names());
        self.act(site, output.sink(Writes::<()>::format(&format)?, None), |rows, _| {
            let writer = Writer {
                names: columns.names().map(String::from).collect(),
                ..Writer::new(format)
            };
            writer.write_all(rows.map(|row| Aligned(row, &names)));
        });
        Ok(())
    }
}
