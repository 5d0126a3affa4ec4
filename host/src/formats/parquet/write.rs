//! Gathers a guest's rows into columns, and writes them as Parquet.

use super::{ParquetProblem, shape_from};
use crate::contract::Compression;
use crate::formats::FormatError;
use crate::storage::StagedFile;
use arrow_array::builder::{BinaryBuilder, BooleanBuilder, Float32Builder, Float64Builder};
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, ListArray, MapArray, PrimitiveArray, RecordBatch, StringArray,
    StructArray,
};
use arrow_buffer::{NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::Field;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression as Codec;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde::Deserialize;
use std::sync::Arc;
use wasmgrid_core::shape::Shape;

/// Rows are passed to the encoder once they fill this much.
const BATCH_BYTES: usize = 256 << 10;

pub(in crate::formats) struct Writer {
    rows: Builder,
    held: usize,
    file: ArrowWriter<StagedFile>,
    row_group_bytes: usize,
}

impl Writer {
    pub fn new(
        file: StagedFile,
        shape: &str,
        compression: Compression,
        task_memory: u64,
    ) -> Result<Self, FormatError> {
        let codec = match compression {
            Compression::None => Codec::SNAPPY,
            Compression::Gzip => Codec::GZIP(Default::default()),
            Compression::Zstd => Codec::ZSTD(Default::default()),
            Compression::Lz4 => Codec::LZ4_RAW,
            Compression::Bzip2 | Compression::Xz => {
                return Err(std::io::Error::other("Parquet has no bzip2 or xz: use zstd").into());
            }
        };
        let mut rows = Builder::new(&shape_from(shape)?).ok_or(ParquetProblem::BadRows)?;
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            // A column with many values gives up on its dictionary early.
            .set_dictionary_page_size_limit(128 << 10);
        let file =
            ArrowWriter::try_new(file, rows.take_batch()?.schema(), Some(properties.build()))?;
        Ok(Self { rows, held: 0, file, row_group_bytes: (task_memory / 4).min(128 << 20) as usize })
    }

    pub fn write(&mut self, block: &[u8]) -> Result<(), FormatError> {
        let (mut bytes, count) = block.split_last_chunk().ok_or(ParquetProblem::BadRows)?;
        (0..u32::from_le_bytes(*count))
            .try_for_each(|_| self.rows.push(&mut bytes))
            .filter(|()| bytes.is_empty())
            .ok_or(ParquetProblem::BadRows)?;
        self.held += block.len();
        if self.held >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), FormatError> {
        self.held = 0;
        self.file.write(&self.rows.take_batch()?)?;
        if self.file.memory_size() >= self.row_group_bytes {
            self.file.flush()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<StagedFile, FormatError> {
        self.flush()?;
        Ok(self.file.into_inner()?)
    }
}

struct Builder {
    is_optional: bool,
    nulls: NullBufferBuilder,
    values: Values,
}

enum Values {
    Bool(BooleanBuilder),
    Int {
        values: Vec<i64>,
        signed: bool,
        bits: u8,
    },
    F32(Float32Builder),
    F64(Float64Builder),
    Bytes {
        values: BinaryBuilder,
        is_text: bool,
    },
    Names(BinaryBuilder, Vec<String>),
    List(Vec<usize>, Box<Builder>),
    /// The builder is that of a struct of key and value.
    Map(Vec<usize>, Box<Builder>),
    Struct(Vec<(String, Builder)>),
}

#[inline]
fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).ok()?;
    Some(value)
}

fn narrowed<T: ArrowPrimitiveType>(
    values: Vec<i64>,
    nulls: Option<NullBuffer>,
    narrow: fn(i64) -> T::Native,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.into_iter().map(narrow).collect(), nulls))
}

impl Builder {
    fn new(shape: &Shape) -> Option<Self> {
        let fields = |fields: &[(String, Shape)]| {
            fields
                .iter()
                .map(|(name, shape)| Some((name.clone(), Self::new(shape)?)))
                .collect::<Option<_>>()
        };
        let values = match shape {
            Shape::Option(inner) => return Some(Self { is_optional: true, ..Self::new(inner)? }),
            Shape::Bool => Values::Bool(BooleanBuilder::new()),
            &Shape::Int { signed, bits } => Values::Int { values: Vec::new(), signed, bits },
            Shape::F32 => Values::F32(Float32Builder::new()),
            Shape::F64 => Values::F64(Float64Builder::new()),
            Shape::Char | Shape::Str | Shape::Json | Shape::Bytes => {
                Values::Bytes { values: BinaryBuilder::new(), is_text: *shape != Shape::Bytes }
            }
            Shape::Enum(_, variants) => Values::Names(
                BinaryBuilder::new(),
                variants.iter().map(|(name, _)| name.clone()).collect(),
            ),
            Shape::List(item) => Values::List(Vec::new(), Self::new(item)?.into()),
            Shape::Map(key, value) => {
                let pair =
                    vec![("key".into(), (**key).clone()), ("value".into(), (**value).clone())];
                Values::Map(Vec::new(), Self::new(&Shape::Struct(String::new(), pair))?.into())
            }
            Shape::Struct(_, own) => Values::Struct(fields(own)?),
            Shape::Tuple(_) | Shape::Opaque(_) => return None,
        };
        Some(Self { is_optional: false, nulls: NullBufferBuilder::new(0), values })
    }

    /// Moves one value from `bytes` to the column.
    fn push(&mut self, bytes: &mut &[u8]) -> Option<()> {
        if self.is_optional && !take::<bool>(bytes)? {
            self.push_filler();
            return Some(());
        }
        self.nulls.append_non_null();
        match &mut self.values {
            Values::Bool(values) => values.append_value(take(bytes)?),
            Values::Int { values, signed, bits } => values.push(match (*bits, *signed) {
                (8, _) => take::<u8>(bytes)?.into(),
                (_, true) => take(bytes)?,
                (_, false) => take::<u64>(bytes)? as i64,
            }),
            Values::F32(values) => values.append_value(take(bytes)?),
            Values::F64(values) => values.append_value(take(bytes)?),
            Values::Bytes { values, .. } => values.append_value(take::<&[u8]>(bytes)?),
            Values::Names(values, names) => {
                values.append_value(names.get(take::<u32>(bytes)? as usize)?)
            }
            Values::List(lengths, item) | Values::Map(lengths, item) => {
                let len = take::<u32>(bytes)? as usize;
                (0..len).try_for_each(|_| item.push(bytes))?;
                lengths.push(len);
            }
            Values::Struct(fields) => {
                fields.iter_mut().try_for_each(|(_, field)| field.push(bytes))?
            }
        }
        Some(())
    }

    /// Adds a null, or what stands in the place of one in a struct that is null.
    fn push_filler(&mut self) {
        self.nulls.append(!self.is_optional);
        match &mut self.values {
            Values::Bool(values) => values.append_value(false),
            Values::Int { values, .. } => values.push(0),
            Values::F32(values) => values.append_value(0.0),
            Values::F64(values) => values.append_value(0.0),
            Values::Bytes { values, .. } | Values::Names(values, _) => values.append_value([]),
            Values::List(lengths, _) | Values::Map(lengths, _) => lengths.push(0),
            Values::Struct(fields) => fields.iter_mut().for_each(|(_, field)| field.push_filler()),
        }
    }

    fn take_batch(&mut self) -> Result<RecordBatch, ParquetProblem> {
        let (_, rows) = self.take("").ok_or(ParquetProblem::BadRows)?;
        rows.as_struct_opt()
            .filter(|_| !self.is_optional)
            .map(RecordBatch::from)
            .ok_or(ParquetProblem::BadRows)
    }

    /// Empties the column into an array.
    fn take(&mut self, name: &str) -> Option<(Arc<Field>, ArrayRef)> {
        let nulls = self.nulls.finish();
        let binary = |values: &mut BinaryBuilder| {
            let (offsets, bytes, _) = values.finish().into_parts();
            arrow_array::BinaryArray::new(offsets, bytes, nulls.clone())
        };
        let array: ArrayRef = match &mut self.values {
            Values::Bool(values) => {
                Arc::new(arrow_array::BooleanArray::new(values.finish().into_parts().0, nulls))
            }
            Values::F32(values) => {
                Arc::new(PrimitiveArray::<Float32Type>::new(values.finish().into_parts().1, nulls))
            }
            Values::F64(values) => {
                Arc::new(PrimitiveArray::<Float64Type>::new(values.finish().into_parts().1, nulls))
            }
            Values::Int { values, signed, bits } => {
                match (std::mem::take(values), *signed, *bits) {
                    (values, true, 8) => narrowed::<Int8Type>(values, nulls, |n| n as _),
                    (values, true, 16) => narrowed::<Int16Type>(values, nulls, |n| n as _),
                    (values, true, 32) => narrowed::<Int32Type>(values, nulls, |n| n as _),
                    (values, true, _) => narrowed::<Int64Type>(values, nulls, |n| n),
                    (values, false, 8) => narrowed::<UInt8Type>(values, nulls, |n| n as _),
                    (values, false, 16) => narrowed::<UInt16Type>(values, nulls, |n| n as _),
                    (values, false, 32) => narrowed::<UInt32Type>(values, nulls, |n| n as _),
                    (values, false, _) => narrowed::<UInt64Type>(values, nulls, |n| n as _),
                }
            }
            Values::Bytes { values, is_text: false } => Arc::new(binary(values)),
            Values::Bytes { values, .. } | Values::Names(values, _) => {
                Arc::new(StringArray::try_from_binary(binary(values)).ok()?)
            }
            Values::List(lengths, item) => {
                let (field, items) = item.take("element")?;
                Arc::new(
                    ListArray::try_new(
                        field,
                        OffsetBuffer::from_lengths(lengths.drain(..)),
                        items,
                        nulls,
                    )
                    .ok()?,
                )
            }
            Values::Map(lengths, pair) => {
                let ((field, pairs), offsets) =
                    (pair.take("key_value")?, OffsetBuffer::from_lengths(lengths.drain(..)));
                Arc::new(
                    MapArray::try_new(field, offsets, pairs.as_struct().clone(), nulls, false)
                        .ok()?,
                )
            }
            Values::Struct(fields) => {
                let (fields, columns): (Vec<_>, _) = fields
                    .iter_mut()
                    .map(|(name, field)| field.take(name))
                    .collect::<Option<_>>()?;
                Arc::new(StructArray::try_new(fields.into(), columns, nulls).ok()?)
            }
        };
        Some((Field::new(name, array.data_type().clone(), self.is_optional).into(), array))
    }
}
