//! JSON Lines.

use super::input::Segment;
use super::output::PartBytes;
use super::text::Lines;
use super::{Input, Output, Reads, Writes};
use crate::engine::{Site, wit};
use crate::{Dataset, Job, JobError, Pipe, Result};
use serde::{Serialize, de::DeserializeOwned};
use std::fmt;

/// One JSON value on each line. Blank lines are skipped.
#[derive(Clone, Copy, Debug)]
pub struct JsonLines;

/// Leaves out serde_json's line number, which is always 1.
struct BadLine(serde_json::Error);

impl fmt::Display for BadLine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.to_string().replace(" at line 1 column ", " at column "))?;
        if !self.0.is_data() {
            f.write_str(
                " (JSON Lines has one whole value on each line, and lines end in LF or CRLF)",
            )?;
        }
        Ok(())
    }
}

impl<T: DeserializeOwned + 'static> Reads<T> for JsonLines {
    fn layout(&self, input: &Input) -> Result<wit::Layout, JobError> {
        Ok(input.lines())
    }

    fn records(self, segment: Segment) -> impl Iterator<Item = T> + 'static {
        let (mut lines, mut screen) = (Lines::new(segment.open()), segment.screen);
        std::iter::from_fn(move || {
            loop {
                let (block, line) = lines.next_line()?;
                let line = &block[line];
                if !line.trim_ascii_start().is_empty()
                    && let Some(record) = screen.pass(serde_json::from_str(line).map_err(BadLine))
                {
                    return Some(record);
                }
            }
        })
    }
}

impl<T: Serialize> Writes<T> for JsonLines {
    fn format(&self) -> Result<wit::Format, JobError> {
        Ok(wit::Format::Bytes("jsonl".into()))
    }

    fn write(&self, records: impl Iterator<Item = T>) {
        let mut part = PartBytes::new();
        records.for_each(|record| {
            if let Err(cause) = serde_json::to_writer(&mut part, &record) {
                panic!("a record cannot be written as JSON: {cause}");
            }
            part.0.push(b'\n');
            part.end_record();
        });
        part.finish();
    }
}

impl Job {
    /// Each line of `input` as a `T`, which may be a struct, a [`Row`](super::Row) or a
    /// `serde_json::Value`.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::TestJob::new().input(r#"{"id": 7, "other": []}"#).start();
    /// #[derive(serde::Deserialize)]
    /// struct Event { id: u32 }
    /// assert_eq!(job.read_jsonl::<Event>(job.input(0)?)?.map(|event| event.id).collect(), [7]);
    /// # Ok::<(), wasmgrid_sdk::Error>(())
    /// ```
    #[track_caller]
    pub fn read_jsonl<T: DeserializeOwned + 'static>(
        &self,
        input: Input,
    ) -> Result<Dataset<T, impl Pipe<T> + use<T>>> {
        Self::read_at(Site::here("read_jsonl"), input, JsonLines)
    }
}

impl<T: Serialize + 'static, P: Pipe<T>> Dataset<T, P> {
    /// Saves each record as a line of JSON.
    #[track_caller]
    pub fn save_jsonl(&self, output: Output) -> Result<()> {
        self.save_at(Site::here("save_jsonl"), output, JsonLines)
    }
}
