//! The files of `save_records`: the magic `WGrc`, a little-endian `u16` version, and then frames.
//! The first describes the record type, and the last is empty, so that a cut-off file is noticed.

use super::{Block, FormatError, compression, fill, records_in};
use crate::limits;
use crate::shuffle::Frame;
use crate::storage::PinnedFile;
use bytes::Bytes;
use std::io::{self, Read, Write};

const MAGIC: &[u8; 4] = b"WGrc";
const VERSION: u16 = 1;

pub(super) fn begin(file: &mut dyn Write, description: &str) -> io::Result<()> {
    file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
    write(file, description.as_bytes())
}

pub(super) fn write(file: &mut dyn Write, block: &[u8]) -> io::Result<()> {
    file.write_all(&[&Frame::header(0, block, block.len())[..], block].concat())
}

pub(super) fn end(file: &mut dyn Write) -> io::Result<()> {
    write(file, &[])
}

pub(super) struct Reader {
    source: Box<dyn Read + Send>,
    task_memory: u64,
    has_ended: bool,
}

impl Reader {
    pub fn open(file: &PinnedFile, wanted: &str, task_memory: u64) -> Result<Self, FormatError> {
        let (mut reader, mut head) =
            (Self { source: compression::open(file)?, task_memory, has_ended: false }, Vec::new());
        fill(&mut reader.source, &mut head, 6)?;
        match head
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::first_chunk)
            .map(|version| u16::from_le_bytes(*version))
        {
            Some(VERSION) => {}
            Some(newer) if newer > VERSION => return Err(FormatError::NewerRecords(newer)),
            _ => return Err(FormatError::NotRecords),
        }
        match reader.frame()? {
            found if found == wanted => Ok(reader),
            found => Err(FormatError::OtherRecords {
                found: String::from_utf8_lossy(&found).into(),
                wanted: wanted.into(),
            }),
        }
    }

    fn frame(&mut self) -> Result<Bytes, FormatError> {
        let mut bytes = Vec::new();
        fill(&mut self.source, &mut bytes, Frame::HEADER)?;
        let len = Frame::len_of(&bytes).ok_or(FormatError::NotRecords)? - Frame::HEADER;
        limits::check_record(len, self.task_memory)?;
        fill(&mut self.source, &mut bytes, len)?;
        Frame::take(&mut bytes.into()).and_then(Frame::block).map_err(|_| FormatError::NotRecords)
    }

    pub fn read(&mut self) -> Result<Option<Block>, FormatError> {
        let block = if self.has_ended { Bytes::new() } else { self.frame()? };
        self.has_ended = block.is_empty();
        if self.has_ended && fill(&mut self.source, &mut Vec::new(), 1)? > 0 {
            return Err(FormatError::NotRecords);
        }
        Ok((!self.has_ended).then(|| (block.to_vec(), records_in(&block))))
    }
}
