//! Lines of text.

use super::input::Segment;
use super::output::PartBytes;
use super::{Input, Output, Reads, Writes};
use crate::engine::{self, Site, host, wit};
use crate::{Dataset, Job, JobError, Pipe, Result, Str};
use std::any::Any;
use std::fmt::{Display, Write};
use std::ops::Range;
use wasmgrid_core::simd;

/// Lines, which end in LF or CRLF. Each record is saved with `Display` and an LF.
#[derive(Clone, Copy, Debug)]
pub struct Text;

/// The next block of whole lines from a reader of `layout.lines`.
pub(super) fn read_lines(reader: &host::Reader) -> Option<String> {
    // SAFETY: the host has checked that each such block is UTF-8, several times faster than we can.
    reader.read().map(|block| unsafe { String::from_utf8_unchecked(block) })
}

/// Finds the lines of a reader, 64 bytes at a time.
pub(super) struct Lines {
    reader: host::Reader,
    block: String,
    /// The bytes in earlier blocks.
    before: u64,
    /// Where the next line starts.
    start: usize,
    /// The end of the chunk whose remaining line ends are the bits of `ends`.
    scanned: usize,
    ends: u64,
}

impl Lines {
    pub fn new(reader: host::Reader) -> Self {
        Self { reader, block: String::new(), before: 0, start: 0, scanned: 0, ends: 0 }
    }

    /// The block and the next line's place in it.
    #[inline(always)]
    pub fn next_line(&mut self) -> Option<(&str, Range<usize>)> {
        while self.ends == 0 {
            match self.block.as_bytes().get(self.scanned..).and_then(<[u8]>::first_chunk) {
                Some(chunk) => self.ends = simd::mask64(chunk, |lanes| lanes.equal(b'\n')),
                None => self.scan_edge()?,
            }
            self.scanned += 64;
        }
        let (start, end) = (self.start, self.scanned - 64 + self.ends.trailing_zeros() as usize);
        (self.start, self.ends) = (end + 1, self.ends & (self.ends - 1));
        engine::set_position(self.before + start as u64);
        let has_return = end > start && self.block.as_bytes()[end - 1] == b'\r';
        Some((&self.block, start..end - usize::from(has_return)))
    }

    /// Scans the last few bytes of a block, or the first of the next.
    #[inline(never)]
    fn scan_edge(&mut self) -> Option<()> {
        if self.scanned >= self.block.len() && self.start >= self.block.len() {
            engine::forget_position();
            self.before += std::mem::take(&mut self.block).len() as u64;
            (self.start, self.scanned) = (0, 0);
            self.block = read_lines(&self.reader)?;
        }
        let rest = &self.block.as_bytes()[self.scanned..];
        let (mut chunk, len) = ([0; 64], rest.len().min(64));
        chunk[..len].copy_from_slice(&rest[..len]);
        if len < 64 && !self.block.ends_with('\n') {
            chunk[len] = b'\n';
        }
        self.ends = simd::mask64(&chunk, |lanes| lanes.equal(b'\n'));
        Some(())
    }
}

impl Iterator for Lines {
    type Item = Str;

    #[inline(always)]
    fn next(&mut self) -> Option<Str> {
        self.next_line().map(|(block, line)| Str::cut(block, line))
    }
}

impl Reads<Str> for Text {
    fn layout(&self, input: &Input) -> Result<wit::Layout, JobError> {
        Ok(input.lines())
    }

    fn records(self, segment: Segment) -> impl Iterator<Item = Str> + 'static {
        Lines::new(segment.open())
    }
}

impl<T: Display + 'static> Writes<T> for Text {
    fn format(&self) -> Result<wit::Format, JobError> {
        Ok(wit::Format::Bytes(String::new()))
    }

    #[inline]
    fn write(&self, records: impl Iterator<Item = T>) {
        let mut part = PartBytes::new();
        records.for_each(|record| {
            let any: &dyn Any = &record;
            let text =
                any.downcast_ref().map(Str::as_str).or(any.downcast_ref().map(String::as_str));
            match text {
                Some(text) => part.write_str(text),
                None => write!(part, "{record}"),
            }
            .expect("a `Display` implementation returned an error");
            part.0.push(b'\n');
            part.end_record();
        });
        part.finish();
    }
}

impl Job {
    /// The lines of every file of `input`, without their line ends.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::TestJob::new().input("a\r\n\nb").start();
    /// assert_eq!(job.read_text(job.input(0)?)?.collect(), ["a", "", "b"]);
    /// # Ok::<(), wasmgrid_sdk::Error>(())
    /// ```
    #[track_caller]
    pub fn read_text(&self, input: Input) -> Result<Dataset<Str, impl Pipe<Str> + use<>>> {
        Self::read_at(Site::here("read_text"), input, Text)
    }
}

impl<T: Display + 'static, P: Pipe<T>> Dataset<T, P> {
    /// Saves each record as a line.
    #[track_caller]
    pub fn save_text(&self, output: Output) -> Result<()> {
        self.save_at(Site::here("save_text"), output, Text)
    }
}
