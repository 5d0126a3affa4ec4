//! Compressed files, known by their extensions. A file may have many members, as `cat` makes.

use super::FormatError;
use crate::contract::Compression;
use crate::failure::Failure;
use crate::storage::PinnedFile;
use std::io::{self, BufRead, BufReader, Read, Write};

/// The first extension of each is the one that is written.
const EXTENSIONS: [(Compression, &str); 7] = [
    (Compression::Gzip, "gz"),
    (Compression::Zstd, "zst"),
    (Compression::Bzip2, "bz2"),
    (Compression::Xz, "xz"),
    (Compression::Lz4, "lz4"),
    (Compression::Gzip, "gzip"),
    (Compression::Zstd, "zstd"),
];

fn of_name(name: &str) -> Option<(Compression, &'static str)> {
    let (_, extension) = name.rsplit_once('.')?;
    EXTENSIONS.into_iter().find(|known| known.1.eq_ignore_ascii_case(extension))
}

pub(super) fn extension(compression: Compression) -> &'static str {
    EXTENSIONS.iter().find(|known| known.0 == compression).map_or("", |known| known.1)
}

/// A guess at how much a file grows when it is read: 1 unless it is compressed.
pub fn expansion(name: &str) -> u64 {
    if of_name(name).is_some() { 4 } else { 1 }
}

pub(super) fn is_compressed(file: &PinnedFile) -> bool {
    of_name(file.path()).is_some()
}

/// All of a file, decompressed.
pub(super) fn open(file: &PinnedFile) -> Result<Box<dyn Read + Send>, FormatError> {
    let raw = file.read_from(0..file.size());
    // An empty file is what a log that had no lines is rotated into.
    let Some((compression, format)) = of_name(file.path()).filter(|_| file.size() > 0) else {
        return Ok(Box::new(raw));
    };
    let raw = BufReader::with_capacity(super::BLOCK_BYTES, raw);
    let decoder: Box<dyn Read + Send> = match compression {
        Compression::None => Box::new(raw),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(raw)),
        Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(raw)),
        Compression::Xz => Box::new(lzma_rust2::XzReader::new(raw, true)),
        Compression::Lz4 => Box::new(Lz4Frames {
            decoder: lz4_flex::frame::FrameDecoder::new(NoEnd(raw)),
            has_ended: false,
        }),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(raw)?),
    };
    Ok(Box::new(Named { decoder, format }))
}

/// Says which format a decoder's errors are about.
struct Named {
    decoder: Box<dyn Read + Send>,
    format: &'static str,
}

impl Read for Named {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|cause| {
            match cause.get_ref().is_some_and(|inner| inner.is::<Failure>()) {
                true => cause,
                false => io::Error::other(FormatError::Compression { format: self.format, cause }),
            }
        })
    }
}

/// The LZ4 decoder stops after each frame, and takes a file that ends between two blocks for whole.
/// So it is told of the end only here, between frames.
struct Lz4Frames<R: BufRead> {
    decoder: lz4_flex::frame::FrameDecoder<NoEnd<R>>,
    has_ended: bool,
}

struct NoEnd<R>(R);

impl<R: Read> Read for NoEnd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other("it ends inside a frame")),
            len => Ok(len),
        }
    }
}

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.has_ended && !buffer.is_empty() {
            match self.decoder.read(buffer)? {
                0 => self.has_ended = self.decoder.get_mut().0.fill_buf()?.is_empty(),
                len => return Ok(len),
            }
        }
        Ok(0)
    }
}

/// A writer that has a trailer to write.
pub(super) trait Finish<W>: Write + Send {
    fn finish(self: Box<Self>) -> io::Result<W>;
}

struct Encoder<E, W>(E, fn(E) -> io::Result<W>);

impl<E: Write, W> Write for Encoder<E, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<E: Write + Send, W> Finish<W> for Encoder<E, W> {
    fn finish(self: Box<Self>) -> io::Result<W> {
        (self.1)(self.0)
    }
}

/// Compresses on the way to `file`, at each format's usual level, with checksums.
pub(super) fn encoder<W: Write + Send + 'static>(
    compression: Compression,
    file: W,
) -> io::Result<Box<dyn Finish<W>>> {
    Ok(match compression {
        Compression::None => Box::new(Encoder(file, Ok)),
        Compression::Gzip => Box::new(Encoder(
            flate2::write::GzEncoder::new(file, flate2::Compression::default()),
            |e| e.finish(),
        )),
        Compression::Bzip2 => {
            Box::new(Encoder(bzip2::write::BzEncoder::new(file, bzip2::Compression::best()), |e| {
                e.finish()
            }))
        }
        Compression::Xz => {
            // The usual preset takes 94 MiB in each slot.
            Box::new(Encoder(
                lzma_rust2::XzWriter::new(file, lzma_rust2::XzOptions::with_preset(3))?,
                |e| e.finish(),
            ))
        }
        Compression::Lz4 => {
            let info = lz4_flex::frame::FrameInfo::new().content_checksum(true);
            Box::new(Encoder(lz4_flex::frame::FrameEncoder::with_frame_info(info, file), |e| {
                Ok(e.finish()?)
            }))
        }
        Compression::Zstd => {
            let mut encoder = zstd::Encoder::new(file, 0)?;
            encoder.include_checksum(true)?;
            Box::new(Encoder(encoder, |e| e.finish()))
        }
    })
}
