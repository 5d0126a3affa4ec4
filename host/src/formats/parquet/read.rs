//! Reads the row groups that start in a range, and only the columns that the record type names.

use super::cells::{Column, find_column};
use super::{ParquetProblem, shape_from};
use crate::failure::Failure;
use crate::formats::{BLOCK_BYTES, Block, FormatError};
use crate::storage::PinnedFile;
use arrow_array::{ArrayRef, StructArray};
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::reader::{ChunkReader, Length};
use std::collections::VecDeque;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::sync::Arc;
use wasmgrid_core::rows;
use wasmgrid_core::shape::Shape;

/// Column chunks up to this size are fetched whole, since each page would be a request.
const FETCHED_BYTES: u64 = 64 << 20;
const BATCH_BYTES: u64 = 1 << 20;

/// A file, with some of it in memory.
#[derive(Clone)]
struct Chunks {
    file: PinnedFile,
    fetched: Vec<(u64, Bytes)>,
    /// Arrow turns errors into text, so a failure to read is kept here as well.
    failure: Arc<Mutex<Option<Failure>>>,
}

impl Chunks {
    fn fetched_from(&self, start: u64) -> Option<Bytes> {
        let (first, bytes) = self
            .fetched
            .iter()
            .find(|(first, bytes)| (*first..first + bytes.len() as u64).contains(&start))?;
        Some(bytes.slice((start - first) as usize..))
    }

    fn note(&self, error: &std::io::Error) {
        *self.failure.lock() = error.get_ref().and_then(|inner| inner.downcast_ref()).cloned();
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.file.size()
    }
}

struct Noting<R>(R, Chunks);

impl<R: Read> Read for Noting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer).inspect_err(|error| self.1.note(error))
    }
}

impl ChunkReader for Chunks {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(match self.fetched_from(start) {
            Some(bytes) => Box::new(bytes.reader()),
            None => Box::new(BufReader::with_capacity(
                512,
                Noting(self.file.read_from(start..start), self.clone()),
            )),
        })
    }

    fn get_bytes(&self, start: u64, len: usize) -> parquet::errors::Result<Bytes> {
        match self.fetched_from(start).filter(|bytes| bytes.len() >= len) {
            Some(bytes) => Ok(bytes.slice(..len)),
            None => Ok(self
                .file
                .read_range(start..start.saturating_add(len as u64))
                .inspect_err(|error| self.note(error))?),
        }
    }
}

pub(in crate::formats) struct Reader {
    chunks: Chunks,
    shape: Shape,
    metadata: ArrowReaderMetadata,
    columns: ProjectionMask,
    /// Each with the number of its first row.
    row_groups: VecDeque<(usize, i64)>,
    batches: Option<ParquetRecordBatchReader>,
    /// The current batch, and its rows that are left.
    batch: Option<(Column, Range<usize>)>,
    row_number: i64,
}

impl Reader {
    pub fn open(file: &PinnedFile, shape: &str, range: Range<u64>) -> Result<Self, FormatError> {
        let (shape, chunks) = (
            shape_from(shape)?,
            Chunks { file: file.clone(), fetched: Vec::new(), failure: Arc::default() },
        );
        // Without Arrow's own hints each Parquet type has just one Arrow type.
        let metadata = ArrowReaderMetadata::load(
            &chunks,
            ArrowReaderOptions::new().with_skip_arrow_metadata(true),
        )?;
        let fields = metadata.schema().fields();
        let columns = match &shape {
            Shape::Struct(_, wanted) => {
                let found = wanted
                    .iter()
                    .map(|(name, shape)| find_column(fields, name, shape))
                    .collect::<Result<Vec<_>, _>>()?;
                ProjectionMask::roots(metadata.parquet_schema(), found.into_iter().flatten())
            }
            _ => ProjectionMask::all(),
        };
        let (mut row_groups, mut rows) = (VecDeque::new(), 0i64);
        for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
            let start = group.columns().first().map_or(0, |column| column.data_page_offset());
            let middle = start.saturating_add(group.compressed_size() / 2).max(0) as u64;
            if range.contains(&middle.min(file.size() - 1)) {
                row_groups.push_back((index, rows));
            }
            rows = rows.saturating_add(group.num_rows());
        }
        Ok(Self {
            chunks,
            shape,
            metadata,
            columns,
            row_groups,
            batches: None,
            batch: None,
            row_number: 0,
        })
    }

    fn open_row_group(&self, index: usize) -> Result<ParquetRecordBatchReader, FormatError> {
        let (group, mut chunks) = (self.metadata.metadata().row_group(index), self.chunks.clone());
        let wanted = group
            .columns()
            .iter()
            .enumerate()
            .filter(|(leaf, _)| self.columns.leaf_included(*leaf));
        let mut room = if chunks.file.location().as_local().is_some() { 0 } else { FETCHED_BYTES };
        for (_, column) in wanted {
            let start = column
                .dictionary_page_offset()
                .filter(|&at| at > 0)
                .unwrap_or(column.data_page_offset()) as u64;
            if let Some(left) = room.checked_sub(column.compressed_size() as u64) {
                chunks.fetched.push((
                    start,
                    chunks.file.read_range(start..start.saturating_add(room - left))?,
                ));
                room = left;
            }
        }
        let row_bytes = (group.total_byte_size() / group.num_rows().max(1)).max(1) as u64;
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, self.metadata.clone());
        let builder = builder.with_projection(self.columns.clone()).with_row_groups(vec![index]);
        Ok(builder.with_batch_size((BATCH_BYTES / row_bytes).clamp(1, 2048) as usize).build()?)
    }

    fn next_batch(&mut self) -> Result<Option<(Column, Range<usize>)>, FormatError> {
        loop {
            if let Some(batch) = self.batches.as_mut().and_then(Iterator::next) {
                let failed = || self.chunks.failure.lock().take().map(FormatError::from);
                let batch = batch.map_err(|error| {
                    failed().unwrap_or_else(|| ParquetProblem::Invalid(error.to_string()).into())
                })?;
                let rows: ArrayRef = Arc::new(StructArray::from(batch));
                return Ok(Some((Column::bind("", &rows, &self.shape)?, 0..rows.len())));
            }
            let Some((index, first_row)) = self.row_groups.pop_front() else { return Ok(None) };
            (self.batches, self.row_number) = (Some(self.open_row_group(index)?), first_row);
        }
    }

    /// A block of rows, each a `Result`, so that an error budget can pay for one that does not fit.
    pub fn read(&mut self) -> Result<Option<Block>, FormatError> {
        while self.batch.as_ref().is_none_or(|(_, left)| left.is_empty()) {
            self.batch = self.next_batch()?;
            if self.batch.is_none() {
                return Ok(None);
            }
        }
        let (batch, left) = self.batch.as_mut().expect("it has just been read");
        let ((texts, others), mut rows, mut count) = (batch.split(left.start), Vec::new(), 0);
        let text_bytes = |count: usize| -> usize {
            texts
                .iter()
                .map(|text| (text.offsets[count] - text.offsets[0]) as usize + 4 * count)
                .sum()
        };
        // A look at the text costs a step for each column, so it is skipped when all of it fits.
        let all_fits = text_bytes(left.len()) < 4 * BLOCK_BYTES;
        while rows.len() < BLOCK_BYTES
            && (all_fits || text_bytes(count) < BLOCK_BYTES)
            && let Some(row) = left.next()
        {
            (count, self.row_number) = (count + 1, self.row_number.saturating_add(1));
            let start = rows.len();
            rows.push(0);
            if let Err(cause) = others.iter().try_for_each(|column| column.encode(row, &mut rows)) {
                rows.truncate(start);
                let message =
                    format!("{}, row {}: {cause}", self.chunks.file.location(), self.row_number);
                rows.extend(crate::encoding::encode(&Err::<(), _>(message)));
            }
        }
        Ok(Some((rows::to_block(&texts, &rows, count), count as u64)))
    }
}
