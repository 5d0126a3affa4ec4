//! A block with its partition and a checksum.
//!
//! The header is four little-endian `u32`s: the partition, the stored length, the length before
//! compression, and a CRC-32 of those and the stored bytes. Unequal lengths mean LZ4.

use bytes::{Buf, Bytes};

const HEADER: usize = 16;
/// LZ4 cannot shrink anything by more.
const BEST_RATIO: usize = 255;

/// Bytes that are not whole, intact frames.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a block is damaged")]
pub struct FrameError;

/// A frame whose checksum has been verified.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The partition that its block belongs to.
    pub partition: u32,
    raw_len: u32,
    stored: Bytes,
}

fn checksum(header: &[u8], stored: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header[..12]);
    hasher.update(stored);
    hasher.finalize()
}

/// Appends bytes that may lie anywhere in a cache line. For one large copy glibc uses an instruction
/// that some CPUs run several times slower unless both sides are aligned alike.
pub fn append_unaligned(buffer: &mut Vec<u8>, bytes: &[u8]) {
    buffer.reserve(bytes.len());
    bytes.chunks(2 << 10).for_each(|piece| buffer.extend_from_slice(piece));
}

fn field(header: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(header.as_chunks().0[index])
}

impl Frame {
    /// The length of a frame's header.
    pub const HEADER: usize = HEADER;

    /// The header for a block of `raw_len` bytes that is stored as `stored`.
    pub fn header(partition: u32, stored: &[u8], raw_len: usize) -> [u8; HEADER] {
        let mut header = [0; HEADER];
        header[..12].copy_from_slice(
            [partition, stored.len() as u32, raw_len as u32].map(u32::to_le_bytes).as_flattened(),
        );
        let checksum = checksum(&header, stored);
        header[12..].copy_from_slice(&checksum.to_le_bytes());
        header
    }

    /// The length of the frame that `bytes` starts with, if they hold its header.
    pub fn len_of(bytes: &[u8]) -> Option<usize> {
        bytes.get(..HEADER).map(|header| HEADER + field(header, 1) as usize)
    }

    /// Takes the first frame off `bytes`.
    pub fn take(bytes: &mut Bytes) -> Result<Self, FrameError> {
        let len = Self::len_of(bytes).filter(|&len| len <= bytes.len()).ok_or(FrameError)?;
        let mut stored = bytes.split_to(len);
        let (partition, raw_len) = (field(&stored, 0), field(&stored, 2));
        if checksum(&stored, &stored[HEADER..]) != field(&stored, 3)
            || raw_len as usize > len * BEST_RATIO
        {
            return Err(FrameError);
        }
        stored.advance(HEADER);
        Ok(Self { partition, raw_len, stored })
    }

    /// The block.
    pub fn block(self) -> Result<Bytes, FrameError> {
        if self.raw_len as usize == self.stored.len() {
            return Ok(self.stored);
        }
        let block = lz4_flex::block::decompress(&self.stored, self.raw_len as usize).ok();
        block
            .filter(|block| block.len() == self.raw_len as usize)
            .map(Bytes::from)
            .ok_or(FrameError)
    }
}
