//! Parquet. The host does the columnar work, and exchanges rows in the grid's own encoding, laid
//! out by the [`Shape`] of the record type.

use super::input::Segment;
use super::{Input, Output, Reads, Writes};
use crate::engine::{Site, host, wit};
use crate::{Dataset, Job, JobError, Pipe, Record, Result};
use wasmgrid_core::codec;
use wasmgrid_core::rows::Rows;
use wasmgrid_core::shape::Shape;

/// Parquet files, whose columns are the fields of a struct.
#[derive(Clone, Copy, Debug)]
pub struct Parquet;

pub(super) fn to_json(shape: &Shape) -> String {
    serde_json::to_string(shape).expect("a shape is plain data")
}

fn describe<T: Record>(free_form: bool) -> Result<String, JobError> {
    let shape = Shape::of::<T>();
    let cause = match &shape {
        Shape::Json if free_form => None,
        Shape::Struct(_, fields) if !fields.is_empty() => shape.unsupported_column(),
        _ => Some("it is not a struct with named fields".into()),
    };
    match cause {
        None => Ok(to_json(&shape)),
        Some(cause) => Err(JobError::UnsupportedRow {
            type_name: std::any::type_name::<T>(),
            format: "Parquet",
            cause,
        }),
    }
}

impl<T: Record> Reads<T> for Parquet {
    fn layout(&self, _: &Input) -> Result<wit::Layout, JobError> {
        describe::<T>(true).map(wit::Layout::Parquet)
    }

    fn records(self, segment: Segment) -> impl Iterator<Item = T> + 'static {
        let (rows, mut screen) = (segment.blocks().flat_map(Rows::new), segment.screen);
        rows.filter_map(move |row: Result<T, String>| screen.pass(row))
    }
}

impl<T: Record> Writes<T> for Parquet {
    fn format(&self) -> Result<wit::Format, JobError> {
        describe::<T>(false).map(wit::Format::Parquet)
    }

    fn write(&self, records: impl Iterator<Item = T>) {
        codec::Encoder::portable().write_all(records, |block| host::write(0, block));
    }
}

impl Job {
    /// Each row of `input` as a struct, reading only the columns that it names, or with all its
    /// columns as a `Json<Row>`.
    #[track_caller]
    pub fn read_parquet<T: Record>(
        &self,
        input: Input,
    ) -> Result<Dataset<T, impl Pipe<T> + use<T>>> {
        Self::read_at(Site::here("read_parquet"), input, Parquet)
    }
}

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    /// Saves structs as Parquet.
    #[track_caller]
    pub fn save_parquet(&self, output: Output) -> Result<()> {
        self.save_at(Site::here("save_parquet"), output, Parquet)
    }
}
