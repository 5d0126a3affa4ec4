//! Records in the grid's own encoding, for passing a dataset from one job to another.

use super::input::Segment;
use super::{Input, Output, Reads, Writes};
use crate::engine::{Site, host, wit};
use crate::{Dataset, Job, JobError, Pipe, Record, Result};
use wasmgrid_core::codec::{self, Decoder};
use wasmgrid_core::shape::Shape;

#[derive(Clone, Copy)]
struct Encoded;

impl<T: Record> Reads<T> for Encoded {
    fn layout(&self, _: &Input) -> Result<wit::Layout, JobError> {
        Ok(wit::Layout::Records(Shape::of::<T>().to_string()))
    }

    fn records(self, segment: Segment) -> impl Iterator<Item = T> + 'static {
        Decoder::portable(segment.blocks())
    }
}

impl<T: Record> Writes<T> for Encoded {
    fn format(&self) -> Result<wit::Format, JobError> {
        Ok(wit::Format::Records(Shape::of::<T>().to_string()))
    }

    fn write(&self, records: impl Iterator<Item = T>) {
        codec::Encoder::portable().write_all(records, |block| host::write(0, block));
    }
}

impl Job {
    /// What [`Dataset::save_records`] saved. A file whose type has another name, or other fields,
    /// fails the job with both types.
    #[track_caller]
    pub fn read_records<T: Record>(
        &self,
        input: Input,
    ) -> Result<Dataset<T, impl Pipe<T> + use<T>>> {
        Self::read_at(Site::here("read_records"), input, Encoded)
    }
}

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    /// Saves the records compactly, with checksums and a description of their type.
    #[track_caller]
    pub fn save_records(&self, output: Output) -> Result<()> {
        self.save_at(Site::here("save_records"), output, Encoded)
    }
}
