//! Users' files: what it takes to turn them into blocks for a guest, and blocks into them.

mod compression;
mod parquet;
mod part;
mod records;
mod text;

pub use compression::expansion;
pub use part::PartWriter;
pub use text::{encoding_for, locate};

use crate::contract::Layout;
use crate::failure::Failure;
use crate::limits;
use crate::storage::PinnedFile;
use std::io::{self, Read};
use std::ops::Range;

/// A block is small enough to stay in the CPU's cache on its way to the guest.
const BLOCK_BYTES: usize = 128 << 10;

/// A file that is not what it should be.
#[derive(Debug, thiserror::Error)]
enum FormatError {
    #[error(
        "the bytes are not valid {encoding}: name the file's encoding with `Input::encoding`, or skip such bytes with `Input::lossy`"
    )]
    NotText { encoding: &'static str },
    #[error("the file ends with {left} bytes, which are not a whole record of {size}")]
    PartialRecord { left: usize, size: usize },
    #[error("this is not a file that `save_records` wrote, or it is damaged or cut short")]
    NotRecords,
    #[error("the file has format version {0}: upgrade wasmgrid")]
    NewerRecords(u16),
    #[error("the file holds records of type `{found}`, not `{wanted}`")]
    OtherRecords { found: String, wanted: String },
    #[error("the file is not valid {format}, or is cut short: {cause}")]
    Compression { format: &'static str, cause: io::Error },
    #[error(transparent)]
    Parquet(#[from] parquet::ParquetProblem),
    #[error(transparent)]
    Limit(#[from] limits::Exceeded),
    /// Reading the file failed, which is no fault of its contents.
    #[error(transparent)]
    Storage(#[from] Failure),
    #[error(transparent)]
    Io(io::Error),
}

/// Our own errors pass through `Read` and `Write` inside an `io::Error`.
impl From<io::Error> for FormatError {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Failure>() {
            Ok(failure) => Self::Storage(failure),
            Err(error) => error.downcast().unwrap_or_else(Self::Io),
        }
    }
}

impl FormatError {
    fn at(self, place: impl FnOnce() -> String) -> Failure {
        match self {
            Self::Storage(failure) => failure,
            other => {
                let mut failure = Failure::job(other);
                failure.input = Some(place());
                failure
            }
        }
    }
}

/// A block for the guest, and the lines or rows in it.
pub type Block = (Vec<u8>, u64);

/// The blocks of a range of one file.
pub struct FileBlocks {
    file: PinnedFile,
    source: Source,
}

enum Source {
    Lines(text::Lines),
    /// With the size of a record, or 0 if the file is one.
    Bytes(Box<dyn Read + Send>, usize),
    Records(records::Reader),
    Parquet(Box<parquet::Reader>),
}

impl FileBlocks {
    /// Opens the records that start in `range`. None may be larger than `task_memory` allows.
    pub fn open(
        file: &PinnedFile,
        layout: &Layout,
        range: Range<u64>,
        task_memory: u64,
    ) -> Result<Self, Failure> {
        let source = match layout {
            Layout::Lines(options) => {
                text::Lines::open(file, options, range, task_memory).map(Source::Lines)
            }
            Layout::Whole => compression::open(file).map(|bytes| Source::Bytes(bytes, 0)),
            Layout::Fixed(size) => open_fixed(file, *size, range, task_memory),
            Layout::Records(wanted) => {
                records::Reader::open(file, wanted, task_memory).map(Source::Records)
            }
            Layout::Parquet(shape) => {
                parquet::Reader::open(file, shape, range).map(|rows| Source::Parquet(rows.into()))
            }
        };
        Ok(Self {
            source: source.map_err(|error| error.at(|| file.location().to_string()))?,
            file: file.clone(),
        })
    }

    /// Whether a range that starts past 0 can be read.
    pub fn is_splittable(&self) -> bool {
        matches!(&self.source, Source::Lines(lines) if lines.is_splittable())
    }

    /// The next block, which is not empty.
    pub fn read(&mut self) -> Result<Option<Block>, Failure> {
        let block = match &mut self.source {
            Source::Lines(lines) => return lines.read(),
            Source::Bytes(bytes, size) => read_fixed(bytes, *size),
            Source::Records(records) => records.read(),
            Source::Parquet(rows) => rows.read(),
        };
        block.map_err(|error| error.at(|| self.file.location().to_string()))
    }
}

fn open_fixed(
    file: &PinnedFile,
    size: u32,
    range: Range<u64>,
    task_memory: u64,
) -> Result<Source, FormatError> {
    let size = u64::from(size.max(1));
    limits::check_record(size as usize, task_memory)?;
    let bytes = if compression::is_compressed(file) {
        compression::open(file)?
    } else {
        let [start, end] = [range.start, range.end]
            .map(|offset| offset.min(file.size()).next_multiple_of(size).min(file.size()));
        Box::new(file.read_from(start..end).take(end.saturating_sub(start)))
    };
    Ok(Source::Bytes(bytes, size as usize))
}

fn read_fixed(bytes: &mut dyn Read, size: usize) -> Result<Option<Block>, FormatError> {
    let mut block = Vec::new();
    let len = fill(bytes, &mut block, BLOCK_BYTES.next_multiple_of(size.max(1)))?;
    match len.checked_rem(size) {
        Some(left @ 1..) => Err(FormatError::PartialRecord { left, size }),
        _ => Ok((len > 0).then(|| (block, len.checked_div(size).unwrap_or(0) as u64))),
    }
}

/// Adds `len` bytes to `buffer`, or all that are left, and returns how many.
fn fill(source: &mut dyn Read, buffer: &mut Vec<u8>, len: usize) -> io::Result<usize> {
    let (start, mut filled) = (buffer.len(), 0);
    buffer.resize(start + len, 0);
    while filled < len {
        match source.read(&mut buffer[start + filled..])? {
            0 => break,
            read => filled += read,
        }
    }
    buffer.truncate(start + filled);
    Ok(filled)
}

/// The records in a block of the SDK's encoding, which ends with their count.
fn records_in(block: &[u8]) -> u64 {
    block.last_chunk().map_or(0, |count| u32::from_le_bytes(*count).into())
}
