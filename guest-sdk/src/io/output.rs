//! Outputs, and how a format turns a dataset into their part files.

use crate::engine::{Site, host, wit};
use crate::{Dataset, Job, JobError, Key, Pipe, Record, Result};
use std::fmt::Display;
use wasmgrid_core::group;

/// One of the job's `--output`s. It appears, whole, only if `main` succeeds.
#[derive(Clone, Debug)]
pub struct Output {
    index: u32,
    compression: wit::Compression,
}

/// How part files are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names of the formats")]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    Lz4,
}

impl Output {
    fn new(index: u32) -> Self {
        Self { index, compression: wit::Compression::None }
    }

    /// Compresses the part files. Parquet compresses its pages instead, by default with Snappy.
    pub fn compressed(self, compression: Compression) -> Self {
        let compression = match compression {
            Compression::Gzip => wit::Compression::Gzip,
            Compression::Zstd => wit::Compression::Zstd,
            Compression::Bzip2 => wit::Compression::Bzip2,
            Compression::Xz => wit::Compression::Xz,
            Compression::Lz4 => wit::Compression::Lz4,
        };
        Self { compression, ..self }
    }

    pub(super) fn sink(self, format: wit::Format, partition_column: Option<String>) -> wit::Sink {
        let Self { index: output, compression } = self;
        wit::Sink::Save(wit::Save { output, format, compression, partition_column })
    }
}

/// A file format in which records of type `T` can be saved.
pub trait Writes<T> {
    #[doc(hidden)]
    fn format(&self) -> Result<wit::Format, JobError>;
    /// Writes one part file.
    #[doc(hidden)]
    fn write(&self, records: impl Iterator<Item = T>);
}

/// The bytes of a part file on their way to the host.
pub(super) struct PartBytes(pub Vec<u8>);

impl PartBytes {
    const BLOCK: usize = 256 << 10;

    pub fn new() -> Self {
        Self(Vec::new())
    }

    #[inline(always)]
    pub fn end_record(&mut self) {
        if self.0.len() >= Self::BLOCK {
            self.finish();
        }
    }

    pub fn finish(&mut self) {
        self.0.chunks(2 * Self::BLOCK).for_each(|block| host::write(0, block));
        self.0.clear();
    }
}

impl std::fmt::Write for PartBytes {
    #[inline(always)]
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        wasmgrid_core::simd::append(&mut self.0, text.as_bytes());
        Ok(())
    }
}

impl std::io::Write for PartBytes {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        wasmgrid_core::simd::append(&mut self.0, bytes);
        Ok(())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.finish();
        Ok(())
    }
}

impl<T: 'static, P: Pipe<T>> Dataset<T, P> {
    pub(super) fn save_at(&self, site: Site, output: Output, format: impl Writes<T>) -> Result<()> {
        self.act(site, output.sink(format.format()?, None), |records, _| format.write(records));
        Ok(())
    }

    /// Saves the records as `part-*` files, which hold them in order when read in name order.
    #[track_caller]
    pub fn save(&self, output: Output, format: impl Writes<T>) -> Result<()> {
        self.save_at(Site::here("save"), output, format)
    }
}

impl<K: Key + Display, V: Record, P: Pipe<(K, V)>> Dataset<(K, V), P> {
    /// Saves each value under the directory `column=key/`. With `--overwrite`, only the
    /// directories that get values are replaced.
    ///
    /// ```
    /// # use wasmgrid_sdk::{prelude::*, io::Text};
    /// # let job = wasmgrid_sdk::testing::TestJob::new().outputs(1).start();
    /// job.range(0..9).key_by(|x| x % 2).save_partitioned(job.output(0)?, "parity", Text)?;
    /// # Ok::<(), wasmgrid_sdk::Error>(())
    /// ```
    #[track_caller]
    pub fn save_partitioned(
        &self,
        output: Output,
        column: &str,
        format: impl Writes<V>,
    ) -> Result<()> {
        let (sink, budget) =
            (output.sink(format.format()?, Some(column.into())), self.facts.budget());
        self.act(Site::here("save_partitioned"), sink, |pairs, _| {
            // Grouped first, so that one file is open at a time however many keys there are.
            for (key, values) in group::group(pairs, budget) {
                host::begin_part(&key.to_string());
                format.write(values.into_iter());
            }
        });
        Ok(())
    }
}

impl Job {
    /// The `--output` with this index, counting from 0.
    pub fn output(&self, index: u32) -> Result<Output, JobError> {
        let given = host::granted().outputs;
        if index < given {
            Ok(Output::new(index))
        } else {
            Err(JobError::NoOutput { index, given })
        }
    }
}
