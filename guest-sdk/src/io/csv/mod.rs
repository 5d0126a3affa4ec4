//! CSV, read in parallel into serde types.
//!
//! `scan` cuts text into fields, `header` finds the separator and the columns, `split` finds where
//! a segment's first row starts, `fields` hands a row to serde, and `write` goes the other way.

mod fields;
mod header;
mod scan;
mod split;
#[cfg(test)]
mod tests;
mod write;

use super::input::Segment;
use super::text::read_lines;
use super::{Input, Reads};
use crate::engine::{self, Site, host, wit};
use crate::{Dataset, Job, JobError, Pipe, Result};
use fields::RowError;
use header::{HEAD_BYTES, Header};
use scan::{Scanned, Scanner};
use serde::de::DeserializeOwned;
use std::marker::PhantomData;

/// Comma-separated values as in RFC 4180, and as spreadsheets save them.
///
/// By default each file's separator (comma, semicolon, tab or bar) and header are found from its
/// first lines. A struct's fields match columns by name, whatever their order, case or spacing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Csv {
    delimiter: Option<u8>,
    no_header: bool,
    skip_rows: Option<usize>,
    decimal_comma: bool,
    for_spreadsheet: bool,
}

impl Csv {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fields are separated by this ASCII character.
    #[track_caller]
    pub fn delimiter(self, delimiter: u8) -> Self {
        assert!(
            delimiter.is_ascii() && !b"\"\r\n\0".contains(&delimiter),
            "not a possible delimiter"
        );
        Self { delimiter: Some(delimiter), ..self }
    }

    /// There is no header, and fields go by position. The delimiter is a comma unless it is set.
    pub fn without_header(self) -> Self {
        Self { no_header: true, ..self }
    }

    /// Exactly this many rows, not counting empty ones, come before the header.
    pub fn skip_rows(self, rows: usize) -> Self {
        Self { skip_rows: Some(rows), ..self }
    }

    /// Numbers are read as `1,5` and not as `1.5`.
    pub fn decimal_comma(self) -> Self {
        Self { decimal_comma: true, ..self }
    }

    /// Files are saved for opening in a spreadsheet: with a byte-order mark, and with an apostrophe
    /// before any text that would be taken for a formula.
    pub fn for_spreadsheet(self) -> Self {
        Self { for_spreadsheet: true, ..self }
    }
}

impl<T: DeserializeOwned + 'static> Reads<T> for Csv {
    fn layout(&self, input: &Input) -> Result<wit::Layout, JobError> {
        Ok(input.lines())
    }

    fn records(self, segment: Segment) -> impl Iterator<Item = T> + 'static {
        Rows::open(self, segment).into_iter().flatten()
    }
}

/// The rows that start in one segment.
struct Rows<T> {
    segment: Segment,
    header: Header,
    reader: host::Reader,
    scanner: Scanner,
    /// How far into the segment the scanner's text starts.
    offset: u64,
    /// Whether the next segment will take its first line to be inside quotes.
    expected_to_end_in_quotes: bool,
    /// Whether `reader` has moved on past the segment, to finish its last row.
    is_overrunning: bool,
    record: PhantomData<T>,
}

/// Reads on until `text` has `len` bytes, and says whether anything was added.
fn extend(text: &mut String, reader: &host::Reader, len: usize) -> bool {
    let before = text.len();
    while text.len() < len
        && let Some(block) = read_lines(reader)
    {
        if text.is_empty() { *text = block } else { text.push_str(&block) }
    }
    text.len() > before
}

fn read_range(segment: &Segment, range: std::ops::Range<u64>) -> String {
    let mut text = String::new();
    extend(&mut text, &segment.open_range(range), usize::MAX);
    text
}

impl<T: DeserializeOwned> Rows<T> {
    fn open(format: Csv, segment: Segment) -> Option<Self> {
        let bytes = segment.bytes();
        let reader = segment.open();
        let is_split = bytes.end - bytes.start < segment.file_size && reader.is_splittable();
        if bytes.start > 0 && !is_split {
            return None;
        }
        let mut text = String::new();
        let head = if is_split {
            &read_range(&segment, 0..HEAD_BYTES as u64)
        } else {
            extend(&mut text, &reader, HEAD_BYTES);
            &text
        };
        let header =
            Header::find(head, format, fields::wanted::<T>()).unwrap_or_else(|problem| {
                engine::set_position(0);
                segment.site.fail(problem)
            })?;
        let quoted_at = |offset| {
            is_split && offset < segment.file_size && split::is_quoted_at(&segment, &header, offset)
        };
        let header_left = match bytes.start {
            0 => header.len,
            start if start < HEAD_BYTES as u64 => {
                header.len.saturating_sub(read_range(&segment, 0..start).len())
            }
            _ => 0,
        };
        let (starts_in_quotes, expected_to_end_in_quotes) =
            (quoted_at(bytes.start), quoted_at(bytes.end));
        extend(&mut text, &reader, header_left + 1);
        let skipped = header_left.min(text.len());
        text.drain(..skipped);
        if starts_in_quotes {
            text.insert(0, '"');
        }
        let offset = (skipped as u64).wrapping_sub(starts_in_quotes.into());
        let (scanner, record) = (Scanner::new(text, header.delimiter), PhantomData);
        let mut rows = Self {
            segment,
            header,
            reader,
            scanner,
            offset,
            expected_to_end_in_quotes,
            is_overrunning: false,
            record,
        };
        // The row that is open at the start belongs to the segment before.
        while starts_in_quotes && matches!(rows.scanner.next_row(), Scanned::InQuotes) {
            if !rows.refill() {
                rows.check_end(true);
                return None;
            }
        }
        Some(rows)
    }

    /// Gives the scanner more text, after any row that it could not finish.
    fn refill(&mut self) -> bool {
        let (used, mut text) = self.scanner.take_rest();
        self.offset = self.offset.wrapping_add(used as u64);
        engine::set_position(self.offset);
        if text.len() > engine::task_memory() / 16 {
            self.segment
                .site
                .fail("a quote opens here and is not closed within a sixteenth of --memory");
        }
        // Doubling keeps the scanning of a very long row linear.
        let wanted = 2 * text.len() + 1;
        let grew = extend(&mut text, &self.reader, wanted);
        self.scanner.load(text);
        grew
    }

    fn check_end(&self, in_quotes: bool) {
        if in_quotes != self.expected_to_end_in_quotes {
            self.segment.site.fail(
                "the file cannot be split safely here, because of a stray quote or a quoted field \
                 of over 1 MiB: read it with `split_bytes(u64::MAX)`",
            );
        }
    }

    /// Gets more text, or gives `None` at the end.
    #[inline(never)]
    fn advance(&mut self, in_quotes: bool) -> Option<()> {
        if self.refill() {
            return Some(());
        }
        let end = self.segment.bytes().end;
        if !self.is_overrunning && end < self.segment.file_size && self.reader.is_splittable() {
            self.check_end(in_quotes);
            if in_quotes {
                (self.reader, self.is_overrunning) = (self.segment.open_range(end..u64::MAX), true);
                return Some(());
            }
        }
        if in_quotes {
            self.segment.site.fail("a quote opens in this row and is never closed");
        }
        engine::forget_position();
        None
    }
}

impl<T: DeserializeOwned> Iterator for Rows<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        loop {
            let start = self.scanner.position();
            let row = match self.scanner.next_row() {
                Scanned::Row => {
                    (!self.scanner.is_blank()).then(|| fields::decode(&self.scanner, &self.header))
                }
                Scanned::Malformed => Some(Err(RowError::text_after_quote())),
                ended => {
                    self.advance(matches!(ended, Scanned::InQuotes))?;
                    continue;
                }
            };
            engine::set_position(self.offset.wrapping_add(start as u64));
            if self.is_overrunning {
                self.scanner.load(String::new());
                self.reader = self.segment.open_range(0..0);
            }
            if let Some(Err(error)) = &row
                && error.is_in_every_row()
            {
                self.segment.site.fail(format_args!("{error}; the header has {}", self.header));
            }
            if let Some(record) = row.and_then(|row| self.segment.screen.pass(row)) {
                return Some(record);
            }
        }
    }
}

impl Job {
    /// Each row of `input` as a `T`: a struct, a tuple, a `Vec` or a [`Row`](super::Row).
    ///
    /// ```
    /// # let text = "Sales\n\nCity;Unit Price\nOslo;12\n";
    /// # let job = wasmgrid_sdk::testing::TestJob::new().input(text).start();
    /// #[derive(serde::Deserialize)]
    /// struct Sale { unit_price: u32, city: String }
    /// assert_eq!(job.read_csv::<Sale>(job.input(0)?)?.map(|sale| sale.unit_price).sum(), 12);
    /// # Ok::<(), wasmgrid_sdk::Error>(())
    /// ```
    #[track_caller]
    pub fn read_csv<T: DeserializeOwned + 'static>(
        &self,
        input: Input,
    ) -> Result<Dataset<T, impl Pipe<T> + use<T>>> {
        Self::read_at(Site::here("read_csv"), input, Csv::new())
    }
}
