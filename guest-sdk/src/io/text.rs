//! Lines of text.

use super::input::Segment;
use super::output::PartBytes;
use super::{Input, Output, Reads, Writes};
use crate::engine::{self, Site, host, wit};
use crate::{Dataset, Job, JobError, Pipe, Result, Str};
use std::any::Any;
use std::fmt::{Display, Write};
use std::ops::Range;
use wasmgrid_core::simd::Marks;

/// Lines, which end in LF or CRLF. Each record is saved with `Display` and an LF.
#[derive(Clone, Copy, Debug)]
pub struct Text;

/// The next block of whole lines from a reader of `layout.lines`.
pub(super) fn read_lines(reader: &host::Reader) -> Option<String> {
    // SAFETY: the host has checked that each such block is UTF-8, several times faster than we can.
    reader.read().map(|block| unsafe { String::from_utf8_unchecked(block) })
}

/// The lines of a reader.
pub(super) struct Lines {
    reader: host::Reader,
    /// Ends with a line end, unless it is empty.
    block: String,
    ends: Marks,
    /// The bytes in earlier blocks.
    before: u64,
    /// The next line's number in the block, and where it starts.
    next: usize,
    start: usize,
}

/// The line from `start` to the LF at `end`, which becomes the place that errors name.
#[inline(always)]
fn enter_line(block: &str, before: u64, start: usize, end: usize) -> Range<usize> {
    engine::set_position(before + start as u64);
    let has_return = end > start && block.as_bytes()[end - 1] == b'\r';
    start..end - usize::from(has_return)
}

impl Lines {
    pub fn new(reader: host::Reader) -> Self {
        Self { reader, block: String::new(), ends: Marks::default(), before: 0, next: 0, start: 0 }
    }

    /// The block and the next line's place in it.
    #[inline(always)]
    pub fn next_line(&mut self) -> Option<(&str, Range<usize>)> {
        while self.next == self.ends.len() {
            self.next_block()?;
        }
        let (start, end) = (self.start, self.ends[self.next] as usize);
        (self.next, self.start) = (self.next + 1, end + 1);
        Some((&self.block, enter_line(&self.block, self.before, start, end)))
    }

    #[inline(never)]
    fn next_block(&mut self) -> Option<()> {
        engine::forget_position();
        self.before += std::mem::take(&mut self.block).len() as u64;
        self.block = read_lines(&self.reader)?;
        if !self.block.ends_with('\n') {
            self.block.reserve_exact(1);
            self.block.push('\n');
        }
        self.ends.find::<2, _>(self.block.as_bytes(), [b'\n']);
        (self.next, self.start) = (0, 0);
        Some(())
    }
}

impl Iterator for Lines {
    type Item = Str;

    #[inline(always)]
    fn next(&mut self) -> Option<Str> {
        self.next_line().map(|(block, line)| Str::cut(block, line))
    }

    #[inline]
    fn fold<A, F: FnMut(A, Str) -> A>(mut self, mut state: A, mut step: F) -> A {
        loop {
            let (block, before, mut start) = (self.block.as_str(), self.before, self.start);
            for &end in &self.ends[self.next..] {
                let line = enter_line(block, before, start, end as usize);
                start = end as usize + 1;
                state = step(state, Str::cut(block, line));
            }
            if self.next_block().is_none() {
                return state;
            }
        }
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
