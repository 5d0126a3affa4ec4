//! The part files of one task.

use super::compression::{self, Finish};
use super::{FormatError, parquet, records, records_in};
use crate::contract::{Format, Save};
use crate::failure::Failure;
use crate::storage::{StagedFile, Stager, block_on};
use crate::task::{Report, StagedPart};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::collections::{HashMap, VecDeque};
use tokio::task::JoinHandle;

/// What is escaped in a `name=value` directory. Hive, Spark, DuckDB and Arrow all undo this.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// The longest name that file systems allow.
const NAME_BYTES: usize = 255;
const FILES_FINISHING: usize = 16;

enum Open {
    Bytes(Box<dyn Finish<StagedFile>>),
    Records(Box<dyn Finish<StagedFile>>),
    Parquet(Box<parquet::Writer>),
}

/// Turns a task's blocks into files. A file is made when its first block comes, so none is empty.
pub struct PartWriter {
    stager: Stager,
    save: Save,
    /// The name of a file, up to its extension.
    stem: String,
    task_memory: u64,
    directory: Option<String>,
    /// The files so far in each directory. Two keys can be spelt alike.
    used: HashMap<String, u32>,
    open: Option<Open>,
    finishing: VecDeque<JoinHandle<Result<StagedPart, Failure>>>,
    report: Report,
}

impl PartWriter {
    /// For the task with this `number`, which is written with this many `digits`.
    pub fn new(stager: Stager, save: Save, number: u32, digits: u8, task_memory: u64) -> Self {
        Self {
            stager,
            stem: format!("part-{number:0width$}", width = digits.into()),
            task_memory,
            directory: save.partition_column.is_none().then(String::new),
            save,
            used: HashMap::new(),
            open: None,
            finishing: VecDeque::new(),
            report: Report::default(),
        }
    }

    /// Sends the next blocks to the directory for `value`.
    pub fn begin_part(&mut self, value: &str) -> Result<(), Failure> {
        self.close()?;
        let column = self
            .save
            .partition_column
            .as_deref()
            .filter(|name| name.starts_with(char::is_alphanumeric));
        let column = column.ok_or_else(|| {
            Failure::job("a partition column's name must start with a letter or a digit")
        })?;
        let directory = format!(
            "{}={}",
            utf8_percent_encode(column, ESCAPED),
            utf8_percent_encode(value, ESCAPED)
        );
        if directory.len() > NAME_BYTES {
            return Err(Failure::job(format!(
                "the directory {directory:.60}… has a name of over {NAME_BYTES} bytes"
            )));
        }
        self.directory = Some(directory + "/");
        Ok(())
    }

    fn create(&mut self) -> Result<Open, FormatError> {
        let directory = self
            .directory
            .as_ref()
            .ok_or_else(|| Failure::job("a partitioned output was written before `begin-part`"))?;
        let packing = compression::extension(self.save.compression);
        let extensions = match &self.save.format {
            Format::Bytes(own)
                if own.len() <= 16 && own.bytes().all(|byte| byte.is_ascii_alphanumeric()) =>
            {
                [own, packing]
            }
            Format::Bytes(own) => {
                return Err(Failure::job(format!("`{own:.20}` is not a possible extension")).into());
            }
            Format::Records(_) => ["records", packing],
            Format::Parquet(_) => ["parquet", ""],
        };
        let earlier =
            *self.used.entry(directory.clone()).and_modify(|files| *files += 1).or_default();
        let mut name = format!("{directory}{}", self.stem);
        name.extend((earlier > 0).then(|| format!("-{earlier}")));
        name.extend(
            extensions
                .iter()
                .filter(|extension| !extension.is_empty())
                .map(|extension| format!(".{extension}")),
        );
        let file = self.stager.create(name)?;
        Ok(match &self.save.format {
            Format::Bytes(_) => Open::Bytes(compression::encoder(self.save.compression, file)?),
            Format::Records(description) => {
                let mut file = compression::encoder(self.save.compression, file)?;
                records::begin(&mut file, description)?;
                Open::Records(file)
            }
            Format::Parquet(shape) => Open::Parquet(
                parquet::Writer::new(file, shape, self.save.compression, self.task_memory)?.into(),
            ),
        })
    }

    /// Adds a block to the current file.
    pub fn write(&mut self, block: &[u8]) -> Result<(), Failure> {
        let mut write = || {
            let open = self.open.take().map_or_else(|| self.create(), Ok)?;
            match self.open.insert(open) {
                Open::Bytes(file) => Ok(file
                    .write_all(block)
                    .map(|()| memchr::memchr_iter(b'\n', block).count() as u64)?),
                Open::Records(file) => Ok(records::write(file, block).map(|()| records_in(block))?),
                Open::Parquet(file) => file.write(block).map(|()| records_in(block)),
            }
        };
        let records = if block.is_empty() { 0 } else { write().map_err(in_output)? };
        self.report.metrics.output_records += records;
        Ok(())
    }

    /// Ends the current file, which is then synced while the task goes on.
    pub fn close(&mut self) -> Result<(), Failure> {
        let file = match self.open.take() {
            None => return Ok(()),
            Some(Open::Bytes(file)) => file.finish().map_err(FormatError::from),
            Some(Open::Records(mut file)) => {
                records::end(&mut file).and_then(|()| file.finish()).map_err(FormatError::from)
            }
            Some(Open::Parquet(file)) => file.finish(),
        };
        self.finishing.push_back(tokio::spawn(file.map_err(in_output)?.finish()));
        block_on(self.wait_until(FILES_FINISHING))
    }

    async fn wait_until(&mut self, finishing: usize) -> Result<(), Failure> {
        while self.finishing.len() > finishing
            && let Some(oldest) = self.finishing.pop_front()
        {
            let part = oldest.await.expect("finishing a file does not panic")?;
            self.report.metrics.output_bytes += part.size;
            self.report.product.parts.push(part);
        }
        Ok(())
    }

    /// Whether `finish` has I/O to wait for.
    pub fn is_slow_to_finish(&self) -> bool {
        !self.finishing.is_empty()
    }

    /// Waits for the closed files.
    pub async fn finish(mut self) -> Result<Report, Failure> {
        self.wait_until(0).await?;
        Ok(self.report)
    }
}

fn in_output(error: FormatError) -> Failure {
    match error {
        FormatError::Storage(failure) => failure,
        other => Failure::job(format!("cannot write a part file: {other}")),
    }
}
