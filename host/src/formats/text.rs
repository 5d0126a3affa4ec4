//! Text as blocks of whole lines of valid UTF-8.
//!
//! A range has the lines that start in it. So it skips the line that is open at its start, and
//! reads past its end to finish its last.

use super::{BLOCK_BYTES, Block, FormatError, compression, fill};
use crate::contract::TextOptions;
use crate::failure::Failure;
use crate::limits;
use crate::storage::PinnedFile;
use encoding_rs::{DecoderResult, Encoding, UTF_8};
use std::io::{self, Read};
use std::ops::Range;

/// An error gives a line number only if finding it means reading less than this.
const COUNTED_BYTES: u64 = 512 << 20;

/// The encoding with this label.
pub fn encoding_for(options: &TextOptions) -> Result<&'static Encoding, String> {
    let Some(label) = &options.encoding else { return Ok(UTF_8) };
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| format!("`{label}` is not a known text encoding"))
}

pub(super) struct Lines {
    file: PinnedFile,
    options: TextOptions,
    /// Bytes in which LF ends a line.
    source: Box<dyn Read + Send>,
    encoding: &'static Encoding,
    is_splittable: bool,
    /// What has been read of the next block, and where it starts.
    pending: Vec<u8>,
    position: u64,
    range: Range<u64>,
    /// The lines in the blocks so far.
    lines: u64,
    task_memory: u64,
}

impl Lines {
    pub fn open(
        file: &PinnedFile,
        options: &TextOptions,
        mut range: Range<u64>,
        task_memory: u64,
    ) -> Result<Self, FormatError> {
        let is_compressed = compression::is_compressed(file);
        let (mut source, mut head) = (
            if is_compressed {
                compression::open(file)?
            } else {
                Box::new(file.read_from(0..range.end))
            },
            Vec::new(),
        );
        fill(&mut source, &mut head, 3)?;
        let named = encoding_for(options).map_err(Failure::job)?;
        let (mut encoding, mark) = Encoding::for_bom(&head).unwrap_or((named, 0));
        let is_splittable = !is_compressed && encoding.is_ascii_compatible();
        let (mut pending, mut position) = (head.split_off(mark), mark as u64);
        if !is_splittable {
            range = if range.start == 0 && range.end > 0 { 0..u64::MAX } else { 0..0 };
        }
        if !encoding.is_ascii_compatible() {
            source = Box::new(Transcoder::new(
                source,
                std::mem::take(&mut pending),
                encoding,
                options.lossy,
            ));
            encoding = UTF_8;
        }
        if range.start > 0 {
            (position, pending) = (range.start - 1, Vec::new());
            source = Box::new(file.read_from(position..range.end));
        }
        let (file, options) = (file.clone(), options.clone());
        let mut lines = Self {
            file,
            options,
            source,
            encoding,
            is_splittable,
            pending,
            position,
            range,
            lines: 0,
            task_memory,
        };
        if lines.range.start > 0 {
            lines.skip_open_line()?;
        }
        Ok(lines)
    }

    pub fn is_splittable(&self) -> bool {
        self.is_splittable
    }

    fn skip_open_line(&mut self) -> io::Result<()> {
        while self.position < self.range.end
            && fill(&mut self.source, &mut self.pending, 4 << 10)? > 0
        {
            let end = memchr::memchr(b'\n', &self.pending);
            self.position +=
                self.pending.drain(..end.map_or(self.pending.len(), |end| end + 1)).len() as u64;
            if end.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// The next whole lines, not yet decoded.
    fn read_raw(&mut self) -> Result<Vec<u8>, FormatError> {
        // The first line of a file starts at 0, although its text may follow a byte-order mark.
        let is_first = self.range.start == 0 && self.lines == 0 && self.range.end > 0;
        let Some(last_start) =
            self.range.end.checked_sub(self.position + 1).or(is_first.then_some(0))
        else {
            return Ok(Vec::new());
        };
        let (last_start, mut searched) = (usize::try_from(last_start).unwrap_or(usize::MAX), 0);
        let mut block = Vec::with_capacity(self.pending.len() + self.next_read(last_start, 0));
        block.append(&mut self.pending);
        let end = loop {
            let wanted = self.next_read(last_start, block.len());
            let has_ended = fill(&mut self.source, &mut block, wanted)? < wanted;
            let from = searched.max(last_start).min(block.len());
            let end = memchr::memchr(b'\n', &block[from..]).map(|at| from + at + 1);
            let end = end.or(has_ended.then_some(block.len()));
            if let Some(end) = end
                .or_else(|| memchr::memrchr(b'\n', &block[searched..]).map(|at| searched + at + 1))
            {
                break end;
            }
            limits::check_record(block.len(), self.task_memory)?;
            searched = block.len();
        };
        self.pending.extend_from_slice(&block[end..]);
        block.truncate(end);
        self.position += end as u64;
        Ok(block)
    }

    /// A small file or range gets a small buffer.
    fn next_read(&self, last_start: usize, held: usize) -> usize {
        let in_file = if self.is_splittable {
            self.file.size().saturating_sub(self.position).try_into().unwrap_or(usize::MAX)
        } else {
            usize::MAX
        };
        last_start.saturating_add(1 << 10).min(in_file.saturating_add(1)).max(held).min(BLOCK_BYTES)
    }

    pub fn read(&mut self) -> Result<Option<Block>, Failure> {
        let (start, before) = (self.position, self.lines);
        let raw = self.read_raw().map_err(|error| error.at(|| self.place(before, start)))?;
        if raw.is_empty() {
            return Ok(None);
        }
        let block = decode(raw, self.encoding, self.options.lossy).map_err(|(raw, valid)| {
            let error = FormatError::NotText { encoding: self.encoding.name() };
            error.at(|| self.place(before + count_lines(&raw[..valid]), start + valid as u64))
        })?;
        self.lines += count_lines(&block) + u64::from(block.last() != Some(&b'\n'));
        Ok(Some((block, self.lines - before)))
    }

    /// Names the place that is `lines` lines into the range, and at about this byte of the file.
    fn place(&self, lines: u64, byte: u64) -> String {
        let earlier = || {
            let mut earlier = Self::open(
                &self.file,
                &TextOptions { lossy: true, ..self.options.clone() },
                0..self.range.start,
                self.task_memory,
            )
            .ok()?;
            while earlier.read().ok()?.is_some() {}
            Some(earlier.lines)
        };
        match (self.range.start <= COUNTED_BYTES).then(earlier).flatten() {
            Some(earlier) => format!("{}, line {}", self.file.location(), earlier + lines + 1),
            None => format!("{}, byte {byte}", self.file.location()),
        }
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// The lines as UTF-8, or else the same bytes and how many of them are valid.
fn decode(
    raw: Vec<u8>,
    encoding: &'static Encoding,
    lossy: bool,
) -> Result<Vec<u8>, (Vec<u8>, usize)> {
    if encoding == UTF_8 && simdutf8::basic::from_utf8(&raw).is_ok() {
        return Ok(raw);
    }
    let (text, had_errors) = encoding.decode_without_bom_handling(&raw);
    if lossy || !had_errors {
        return Ok(text.into_owned().into_bytes());
    }
    let is_valid =
        |line: &&[u8]| encoding.decode_without_bom_handling_and_without_replacement(line).is_some();
    let valid =
        raw.split_inclusive(|&byte| byte == b'\n').take_while(is_valid).map(<[u8]>::len).sum();
    Err((raw, valid))
}

/// Names the place that is `offset` bytes into the lines from `start` on. Without `thorough`, a line
/// number is given only if that takes little reading.
pub fn locate(
    file: &PinnedFile,
    options: &TextOptions,
    start: u64,
    offset: u64,
    thorough: bool,
) -> String {
    let byte = start.saturating_add(offset);
    let by_line = || {
        let (mut lines, mut left) = (
            Lines::open(file, options, start..byte.saturating_add(1 << 20), u64::MAX).ok()?,
            offset,
        );
        loop {
            let before = lines.lines;
            let Some((block, _)) = lines.read().ok()? else {
                return Some(lines.place(before, byte));
            };
            if left < block.len() as u64 {
                return Some(lines.place(before + count_lines(&block[..left as usize]), byte));
            }
            left -= block.len() as u64;
        }
    };
    let affordable = if thorough { offset <= COUNTED_BYTES } else { byte <= 4 << 20 };
    affordable
        .then(by_line)
        .flatten()
        .unwrap_or_else(|| format!("{}, near byte {byte}", file.location()))
}

/// Turns an encoding in which LF is not one byte, such as UTF-16, into UTF-8.
struct Transcoder {
    source: Box<dyn Read + Send>,
    decoder: Option<encoding_rs::Decoder>,
    lossy: bool,
    raw: Vec<u8>,
    decoded: io::Cursor<Vec<u8>>,
}

impl Transcoder {
    fn new(
        source: Box<dyn Read + Send>,
        raw: Vec<u8>,
        encoding: &'static Encoding,
        lossy: bool,
    ) -> Self {
        Self {
            source,
            decoder: Some(encoding.new_decoder_without_bom_handling()),
            lossy,
            raw,
            decoded: io::Cursor::default(),
        }
    }
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.position() == self.decoded.get_ref().len() as u64
            && let Some(decoder) = &mut self.decoder
        {
            let is_last = fill(&mut self.source, &mut self.raw, BLOCK_BYTES)? < BLOCK_BYTES;
            let mut text = String::with_capacity(
                decoder.max_utf8_buffer_length(self.raw.len()).expect("a block is small"),
            );
            if self.lossy {
                let _ = decoder.decode_to_string(&self.raw, &mut text, is_last);
            } else if decoder.decode_to_string_without_replacement(&self.raw, &mut text, is_last).0
                != DecoderResult::InputEmpty
            {
                return Err(io::Error::other(FormatError::NotText {
                    encoding: decoder.encoding().name(),
                }));
            }
            self.raw.clear();
            self.decoded = io::Cursor::new(text.into_bytes());
            self.decoder.take_if(|_| is_last);
        }
        self.decoded.read(buffer)
    }
}
