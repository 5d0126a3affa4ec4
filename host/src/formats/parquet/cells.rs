//! Turns the cells of Arrow arrays into records of a given shape, or into JSON.

use super::ParquetProblem;
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, StringArray};
use arrow_buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::{DataType, Fields, TimeUnit};
use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat};
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use wasmgrid_core::codec::append_value as put;
use wasmgrid_core::rows::TextColumn;
use wasmgrid_core::shape::Shape;

/// A value that the record's type cannot hold.
#[derive(Debug, thiserror::Error)]
pub(super) enum BadCell {
    #[error("the column `{0}` is null: make the field an `Option`")]
    Null(String),
    #[error("the column `{column}` holds {value}, which is not a valid `{wanted}`")]
    Unfit { column: String, value: String, wanted: Shape },
}

/// An array, and the shape that its cells are to take.
pub(super) struct Column {
    name: String,
    /// Without the `Option`, if it has one.
    shape: Shape,
    is_optional: bool,
    nulls: Option<NullBuffer>,
    values: Values,
}

/// What an integer stands for.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Number,
    Decimal { scale: i8 },
    Date,
    Time { per_second: i64 },
    Timestamp { per_second: i64, is_utc: bool },
}

enum Values {
    /// The file lacks the column, or it has only nulls.
    Absent,
    Bool(BooleanArray),
    Int(Box<dyn Fn(usize) -> i128 + Send>, Meaning),
    F32(ScalarBuffer<f32>),
    F64(ScalarBuffer<f64>),
    Text(StringArray),
    Bytes(BinaryArray),
    List(OffsetBuffer<i32>, Box<Column>),
    Map(OffsetBuffer<i32>, Box<[Column; 2]>),
    Struct(Vec<(String, Column)>),
}

/// The column for a field: the one of that name, or else in another case. An `Option` needs none.
pub(super) fn find_column(
    fields: &Fields,
    name: &str,
    shape: &Shape,
) -> Result<Option<usize>, ParquetProblem> {
    let in_any_case = || fields.iter().position(|field| field.name().eq_ignore_ascii_case(name));
    match fields.iter().position(|field| field.name() == name).or_else(in_any_case) {
        None if !matches!(shape, Shape::Option(_)) => Err(ParquetProblem::MissingColumn {
            column: name.into(),
            found: fields.iter().map(|field| field.name().clone()).collect(),
        }),
        found => Ok(found),
    }
}

fn integers<T: ArrowPrimitiveType<Native: Into<i128>>>(
    array: &ArrayRef,
    meaning: Meaning,
) -> Values {
    let values = array.as_primitive::<T>().values().clone();
    Values::Int(Box::new(move |row| values[row].into()), meaning)
}

fn leaf(array: &ArrayRef) -> Option<Values> {
    use Meaning::*;
    Some(match array.data_type() {
        DataType::Null => Values::Absent,
        DataType::Boolean => Values::Bool(array.as_boolean().clone()),
        DataType::Int8 => integers::<Int8Type>(array, Number),
        DataType::Int16 => integers::<Int16Type>(array, Number),
        DataType::Int32 => integers::<Int32Type>(array, Number),
        DataType::Int64 => integers::<Int64Type>(array, Number),
        DataType::UInt8 => integers::<UInt8Type>(array, Number),
        DataType::UInt16 => integers::<UInt16Type>(array, Number),
        DataType::UInt32 => integers::<UInt32Type>(array, Number),
        DataType::UInt64 => integers::<UInt64Type>(array, Number),
        DataType::Decimal128(_, scale) => {
            integers::<Decimal128Type>(array, Decimal { scale: *scale })
        }
        DataType::Date32 => integers::<Date32Type>(array, Date),
        DataType::Time32(TimeUnit::Millisecond) => {
            integers::<Time32MillisecondType>(array, Time { per_second: 1000 })
        }
        DataType::Time64(TimeUnit::Microsecond) => {
            integers::<Time64MicrosecondType>(array, Time { per_second: 1_000_000 })
        }
        DataType::Time64(TimeUnit::Nanosecond) => {
            integers::<Time64NanosecondType>(array, Time { per_second: 1_000_000_000 })
        }
        DataType::Timestamp(unit, zone) => {
            let counting = |per_second| Timestamp { per_second, is_utc: zone.is_some() };
            match unit {
                TimeUnit::Second => integers::<TimestampSecondType>(array, counting(1)),
                TimeUnit::Millisecond => {
                    integers::<TimestampMillisecondType>(array, counting(1000))
                }
                TimeUnit::Microsecond => {
                    integers::<TimestampMicrosecondType>(array, counting(1_000_000))
                }
                TimeUnit::Nanosecond => {
                    integers::<TimestampNanosecondType>(array, counting(1_000_000_000))
                }
            }
        }
        DataType::Float16 => Values::F32(
            array.as_primitive::<Float16Type>().values().iter().map(|x| x.to_f32()).collect(),
        ),
        DataType::Float32 => Values::F32(array.as_primitive::<Float32Type>().values().clone()),
        DataType::Float64 => Values::F64(array.as_primitive::<Float64Type>().values().clone()),
        DataType::Utf8 => Values::Text(array.as_string().clone()),
        DataType::Binary => Values::Bytes(array.as_binary().clone()),
        DataType::FixedSizeBinary(_) => {
            Values::Bytes(array.as_fixed_size_binary().iter().collect())
        }
        _ => return None,
    })
}

impl Column {
    /// Checks that an array's type can have this shape. Its values are checked as they are read.
    pub fn bind(name: &str, array: &ArrayRef, shape: &Shape) -> Result<Self, ParquetProblem> {
        let (is_optional, shape) =
            if let Shape::Option(inner) = shape { (true, &**inner) } else { (false, shape) };
        let member =
            |field: &str| if name.is_empty() { field.into() } else { format!("{name}.{field}") };
        let values = match (array.data_type(), shape) {
            (DataType::List(_), Shape::List(_) | Shape::Json) => {
                let (list, item) = (
                    array.as_list::<i32>(),
                    if let Shape::List(item) = shape { item } else { shape },
                );
                Some(Values::List(
                    list.offsets().clone(),
                    Self::bind(name, list.values(), item)?.into(),
                ))
            }
            (DataType::Map(..), Shape::Map(..) | Shape::Json) => {
                let (map, (key, value)) = (
                    array.as_map(),
                    if let Shape::Map(key, value) = shape {
                        (&**key, &**value)
                    } else {
                        (shape, shape)
                    },
                );
                Some(Values::Map(
                    map.offsets().clone(),
                    [Self::bind(name, map.keys(), key)?, Self::bind(name, map.values(), value)?]
                        .into(),
                ))
            }
            (DataType::Struct(fields), Shape::Json) => {
                let columns = fields.iter().zip(array.as_struct().columns());
                let bound = columns.map(|(field, array)| {
                    Ok((field.name().clone(), Self::bind(&member(field.name()), array, shape)?))
                });
                Some(Values::Struct(bound.collect::<Result<_, _>>()?))
            }
            (DataType::Struct(fields), Shape::Struct(_, wanted)) => {
                let absent: ArrayRef = std::sync::Arc::new(arrow_array::NullArray::new(0));
                let bound = wanted.iter().map(|(field, shape)| {
                    let array = find_column(fields, field, shape)?
                        .map_or(&absent, |index| array.as_struct().column(index));
                    Ok((field.clone(), Self::bind(&member(field), array, shape)?))
                });
                Some(Values::Struct(bound.collect::<Result<_, _>>()?))
            }
            _ => leaf(array).filter(|values| values.can_be(shape)),
        };
        let wrong_type = || ParquetProblem::WrongType {
            column: name.into(),
            found: array.data_type().clone(),
            wanted: shape.clone(),
        };
        Ok(Self {
            name: name.into(),
            shape: shape.clone(),
            is_optional,
            nulls: array.nulls().cloned(),
            values: values.ok_or_else(wrong_type)?,
        })
    }

    #[inline]
    fn is_null(&self, row: usize) -> bool {
        matches!(self.values, Values::Absent)
            || self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Splits a row's fields into those that can stay columns of text, and the others.
    pub fn split(&self, first_row: usize) -> (Vec<TextColumn<'_>>, Vec<&Self>) {
        let (Values::Struct(fields), Shape::Struct(..), false) =
            (&self.values, &self.shape, self.is_optional)
        else {
            return (Vec::new(), vec![self]);
        };
        let (mut texts, mut others) = (Vec::new(), Vec::new());
        for (field, (_, column)) in fields.iter().enumerate() {
            match (&column.values, &column.shape) {
                (Values::Text(cells), Shape::Str) if cells.null_count() == 0 => {
                    texts.push(TextColumn {
                        field,
                        text: cells.value_data(),
                        offsets: &cells.value_offsets()[first_row..],
                    });
                }
                _ => others.push(column),
            }
        }
        (texts, others)
    }

    /// Appends a cell in the record encoding.
    pub fn encode(&self, row: usize, out: &mut Vec<u8>) -> Result<(), Box<BadCell>> {
        let is_null = self.is_null(row);
        if self.is_optional {
            out.push((!is_null).into());
        }
        let items = |offsets: &OffsetBuffer<i32>, out: &mut Vec<u8>| {
            put(out, &((offsets[row + 1] - offsets[row]) as u32));
            offsets[row] as usize..offsets[row + 1] as usize
        };
        match (&self.values, &self.shape) {
            _ if is_null && self.is_optional => {}
            (Values::Text(texts), Shape::Json)
                if !is_null
                    && serde_json::from_str::<serde::de::IgnoredAny>(texts.value(row)).is_ok() =>
            {
                // The field is `Json`, and this is how such a field is saved.
                put(out, texts.value(row));
            }
            (_, Shape::Json) => {
                put(out, &serde_json::to_string(&AsJson(self, row)).map_err(|_| self.unfit(row))?)
            }
            _ if is_null => return Err(BadCell::Null(self.name.clone()).into()),
            (Values::Struct(fields), _) => {
                fields.iter().try_for_each(|(_, field)| field.encode(row, out))?
            }
            (Values::List(offsets, item), _) => {
                items(offsets, out).try_for_each(|row| item.encode(row, out))?
            }
            (Values::Map(offsets, pair), _) => {
                items(offsets, out)
                    .try_for_each(|row| pair.iter().try_for_each(|side| side.encode(row, out)))?;
            }
            (values, shape) => values.encode(row, shape, out).ok_or_else(|| self.unfit(row))?,
        }
        Ok(())
    }

    #[cold]
    fn unfit(&self, row: usize) -> Box<BadCell> {
        let value = serde_json::to_string(&AsJson(self, row))
            .unwrap_or_else(|_| "a value out of range".into());
        BadCell::Unfit {
            column: self.name.clone(),
            value: format!("{value:.100}"),
            wanted: self.shape.clone(),
        }
        .into()
    }
}

impl Values {
    fn can_be(&self, shape: &Shape) -> bool {
        match (self, shape) {
            (Self::Absent, _) | (_, Shape::Json) | (Self::Bool(_), Shape::Bool) => true,
            (Self::Int(_, Meaning::Number), Shape::Int { .. } | Shape::F64 | Shape::F32) => true,
            (Self::Int(_, Meaning::Decimal { scale }), Shape::Int { .. }) => *scale == 0,
            (Self::Int(_, Meaning::Decimal { .. }), Shape::F64 | Shape::F32) => true,
            (Self::Int(_, meaning), Shape::Int { .. } | Shape::Str) => *meaning != Meaning::Number,
            (Self::F32(_) | Self::F64(_), Shape::F32 | Shape::F64) => true,
            (Self::Text(_), Shape::Str | Shape::Char | Shape::Enum(..) | Shape::Bytes) => true,
            (Self::Bytes(_), Shape::Bytes | Shape::Str) => true,
            (Self::Bytes(_), Shape::List(item)) => **item == Shape::Int { signed: false, bits: 8 },
            _ => false,
        }
    }

    /// Gives `None` for a value that does not fit.
    #[inline]
    fn encode(&self, row: usize, shape: &Shape, out: &mut Vec<u8>) -> Option<()> {
        let mut float = |number: f64| {
            if *shape == Shape::F32 { put(out, &(number as f32)) } else { put(out, &number) }
        };
        match (self, shape) {
            (Self::Int(value, meaning), Shape::Int { signed, bits }) => {
                let number = match *meaning {
                    Meaning::Time { per_second } | Meaning::Timestamp { per_second, .. } => {
                        (value(row) * 1_000_000).div_euclid(per_second.into())
                    }
                    _ => value(row),
                };
                let range =
                    if *signed { -(1 << (bits - 1))..1 << (bits - 1) } else { 0..1i128 << bits };
                match (range.contains(&number).then_some(*bits)?, signed) {
                    (8, _) => out.push(number as u8),
                    (_, true) => put(out, &(number as i64)),
                    (_, false) => put(out, &(number as u64)),
                }
            }
            (Self::Int(value, meaning), Shape::Str) => put(out, &meaning.spell(value(row))?),
            (Self::Int(value, Meaning::Number), _) => float(value(row) as f64),
            (Self::Int(value, meaning), _) => float(meaning.spell(value(row))?.parse().ok()?),
            (Self::F32(values), _) => float(values[row].into()),
            (Self::F64(values), _) => float(values[row]),
            (Self::Bool(values), _) => out.push(values.value(row).into()),
            (Self::Text(texts), Shape::Enum(_, variants)) => {
                put(out, &(variants.iter().position(|(name, _)| name == texts.value(row))? as u32))
            }
            (Self::Text(texts), Shape::Char) => put(out, &texts.value(row).parse::<char>().ok()?),
            (Self::Text(texts), _) => put(out, texts.value(row)),
            (Self::Bytes(values), Shape::Str) => {
                put(out, std::str::from_utf8(values.value(row)).ok()?)
            }
            (Self::Bytes(values), _) => {
                put(out, &(values.value(row).len() as u32));
                out.extend_from_slice(values.value(row));
            }
            (Self::Absent | Self::List(..) | Self::Map(..) | Self::Struct(_), _) => return None,
        }
        Some(())
    }
}

impl Meaning {
    /// The value as text: exact for a decimal, and in ISO 8601 for a date or a time.
    fn spell(self, value: i128) -> Option<String> {
        let split = |per_second: i64| {
            let value = i64::try_from(value).ok()?;
            Some((
                value.div_euclid(per_second),
                (value.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32,
            ))
        };
        Some(match self {
            Self::Number => value.to_string(),
            Self::Decimal { scale } => Decimal128Type::format_decimal(value, 39, scale),
            Self::Date => NaiveDate::from_epoch_days(value.try_into().ok()?)?.to_string(),
            Self::Time { per_second } => {
                let (seconds, nanos) = split(per_second)?;
                NaiveTime::from_num_seconds_from_midnight_opt(seconds.try_into().ok()?, nanos)?
                    .to_string()
            }
            Self::Timestamp { per_second, is_utc } => {
                let (seconds, nanos) = split(per_second)?;
                let text = DateTime::from_timestamp(seconds, nanos)?
                    .to_rfc3339_opts(SecondsFormat::AutoSi, true);
                if is_utc { text } else { text.trim_end_matches('Z').into() }
            }
        })
    }
}

/// A cell as JSON. What JSON's numbers cannot hold exactly becomes a string.
struct AsJson<'a>(&'a Column, usize);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(column, row) = *self;
        let items = |offsets: &OffsetBuffer<i32>| offsets[row] as usize..offsets[row + 1] as usize;
        match &column.values {
            Values::Absent => serializer.serialize_none(),
            _ if column.is_null(row) => serializer.serialize_none(),
            Values::Bool(values) => values.value(row).serialize(serializer),
            Values::Int(value, Meaning::Number) => value(row).serialize(serializer),
            Values::Int(value, meaning) => meaning
                .spell(value(row))
                .ok_or(serde::ser::Error::custom("out of range"))?
                .serialize(serializer),
            Values::F32(values) if values[row].is_finite() => values[row].serialize(serializer),
            Values::F64(values) if values[row].is_finite() => values[row].serialize(serializer),
            Values::F32(values) => serializer.collect_str(&values[row]),
            Values::F64(values) => serializer.collect_str(&values[row]),
            Values::Text(texts) => texts.value(row).serialize(serializer),
            Values::Bytes(values) => values.value(row).serialize(serializer),
            Values::List(offsets, item) => {
                serializer.collect_seq(items(offsets).map(|row| AsJson(item, row)))
            }
            Values::Map(offsets, pair) => serializer.collect_map(
                items(offsets).map(|row| (AsJson(&pair[0], row), AsJson(&pair[1], row))),
            ),
            Values::Struct(fields) => {
                let mut object = serializer.serialize_map(None)?;
                fields.iter().try_for_each(|(name, field)| {
                    object.serialize_entry(name, &AsJson(field, row))
                })?;
                object.end()
            }
        }
    }
}
