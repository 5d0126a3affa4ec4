//! Finds the columns of free-form rows, so that they can be saved in a format that needs a schema.

use super::{Output, Row};
use crate::engine::{Site, host, wit};
use crate::{Dataset, Pipe, Result};
use serde::{Deserialize, Serialize, Serializer, ser::SerializeTuple};
use serde_json::Value;
use wasmgrid_core::codec::{self, Encoder};
use wasmgrid_core::shape::Shape;

impl<P: Pipe<Row>> Dataset<Row, P> {
    /// Saves free-form rows as Parquet, after a first pass to find their columns and types. A
    /// column whose values have no type in common holds them as JSON.
    #[track_caller]
    pub fn save_rows_as_parquet(&self, output: Output) -> Result<()> {
        let site = Site::here("save_rows_as_parquet");
        let columns = self.columns_at(site);
        let shape = Shape::Struct("Row".into(), columns.shapes());
        self.act(
            site,
            output.sink(wit::Format::Parquet(super::parquet::to_json(&shape)), None),
            |rows, _| {
                let mut encoder = Encoder::<()>::portable();
                rows.for_each(|row| {
                    encoder.push_unchecked(&Cells(&columns, |index, name: &str| {
                        row.get_near(index, name)
                    }));
                    if encoder.has_reached(codec::BLOCK_BYTES) {
                        encoder.flush(|block| host::write(0, block));
                    }
                });
                encoder.flush(|block| host::write(0, block));
            },
        );
        Ok(())
    }

    /// The columns of all the rows, in the order in which they first appear.
    pub(super) fn columns_at(&self, site: Site) -> Columns {
        let add = |columns: &mut Columns, row: Row| {
            columns.admit(row.0.iter().map(|(name, value)| (&**name, value)))
        };
        self.aggregate_at(site, Columns::default, add, Columns::merge)
    }
}

/// The narrowest type that holds some JSON values.
#[derive(Default, Serialize, Deserialize)]
enum Kind {
    #[default]
    Null,
    Bool,
    /// Integers that a float holds exactly.
    SmallInt,
    Int,
    Float,
    Text,
    List(Box<Kind>),
    Object(Columns),
    Mixed,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Columns(Vec<(String, Kind)>);

impl Columns {
    /// More columns than this means that keys are data, and nothing could read the result.
    const MOST: usize = 10_000;

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    fn kind(&mut self, guess: usize, name: &str) -> &mut Kind {
        let index = match self.0.get(guess) {
            Some((known, _)) if known == name => guess,
            _ => self.0.iter().position(|(known, _)| known == name).unwrap_or(self.0.len()),
        };
        if index == self.0.len() {
            assert!(index < Self::MOST, "the rows have more than {} different columns", Self::MOST);
            self.0.push((name.into(), Kind::Null));
        }
        &mut self.0[index].1
    }

    fn admit<'a>(&mut self, values: impl Iterator<Item = (&'a str, &'a Value)>) {
        values.enumerate().for_each(|(index, (name, value))| self.kind(index, name).admit(value));
    }

    fn merge(mut self, later: Self) -> Self {
        later
            .0
            .into_iter()
            .enumerate()
            .for_each(|(index, (name, kind))| self.kind(index, &name).widen(kind));
        self
    }

    fn shapes(&self) -> Vec<(String, Shape)> {
        self.0.iter().map(|(name, kind)| (name.clone(), kind.shape())).collect()
    }
}

impl Kind {
    fn admit(&mut self, value: &Value) {
        self.widen(match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::Number(number) => match number.as_i64() {
                Some(integer) if integer.unsigned_abs() <= 1 << 53 => Self::SmallInt,
                Some(_) => Self::Int,
                None if number.is_f64() => Self::Float,
                None => Self::Mixed,
            },
            Value::String(_) => Self::Text,
            Value::Array(_) => Self::List(Box::default()),
            Value::Object(_) => Self::Object(Columns::default()),
        });
        match (self, value) {
            (Self::List(kind), Value::Array(items)) => {
                items.iter().for_each(|item| kind.admit(item))
            }
            (Self::Object(columns), Value::Object(map)) => {
                columns.admit(map.iter().map(|(k, v)| (&**k, v)))
            }
            _ => {}
        }
    }

    fn widen(&mut self, other: Self) {
        use Kind::*;
        match (&mut *self, other) {
            (_, Null) | (Int | Float, SmallInt) => {}
            (Null, other) | (SmallInt, other @ (Int | Float)) => *self = other,
            (List(kind), List(other)) => kind.widen(*other),
            (Object(columns), Object(other)) => *columns = std::mem::take(columns).merge(other),
            (this, other) if std::mem::discriminant(this) == std::mem::discriminant(&other) => {}
            _ => *self = Mixed,
        }
    }

    fn shape(&self) -> Shape {
        Shape::Option(Box::new(match self {
            Self::Bool => Shape::Bool,
            Self::SmallInt | Self::Int => Shape::Int { signed: true, bits: 64 },
            Self::Float => Shape::F64,
            Self::Null | Self::Text => Shape::Str,
            Self::List(kind) => Shape::List(Box::new(kind.shape())),
            Self::Object(columns) if !columns.0.is_empty() => {
                Shape::Struct("Object".into(), columns.shapes())
            }
            Self::Object(_) | Self::Mixed => Shape::Json,
        }))
    }
}

/// A value, serialized as its kind's shape says.
struct Cell<'a>(&'a Kind, &'a Value);

/// The values that a function finds for some columns.
struct Cells<'a, F>(&'a Columns, F);

fn cell<'a>(kind: &'a Kind, value: Option<&'a Value>) -> Option<Cell<'a>> {
    value.filter(|value| !value.is_null()).map(|value| Cell(kind, value))
}

impl<'a, F: Fn(usize, &str) -> Option<&'a Value>> Serialize for Cells<'a, F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut cells = serializer.serialize_tuple(self.0.0.len())?;
        for (index, (name, kind)) in self.0.0.iter().enumerate() {
            cells.serialize_element(&cell(kind, (self.1)(index, name)))?;
        }
        cells.end()
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.0, self.1) {
            (Kind::Bool, Value::Bool(flag)) => flag.serialize(serializer),
            (Kind::Text, Value::String(text)) => text.serialize(serializer),
            (Kind::SmallInt | Kind::Int, value) if let Some(number) = value.as_i64() => {
                number.serialize(serializer)
            }
            (Kind::Float, value) if let Some(number) = value.as_f64() => {
                number.serialize(serializer)
            }
            (Kind::List(kind), Value::Array(items)) => {
                serializer.collect_seq(items.iter().map(|item| cell(kind, Some(item))))
            }
            (Kind::Object(columns), Value::Object(map)) if !columns.0.is_empty() => {
                Cells(columns, |_, name: &str| map.get(name)).serialize(serializer)
            }
            (Kind::Object(_) | Kind::Mixed, value) => value.to_string().serialize(serializer),
            _ => panic!("the rows changed between the two passes of saving them"),
        }
    }
}
