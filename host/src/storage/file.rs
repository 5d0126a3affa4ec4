//! Reads an input file as it was when it was listed, or not at all.

use super::{Directory, Patience, StorageError, block_on, failed};
use crate::failure::{Cause, Failure};
use crate::location::Location;
use crate::plan::{FileVersion, InputFile};
use bytes::{Buf, Bytes};
use futures::future::{BoxFuture, Shared};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;

/// The size of a request, and how many are in flight.
const CHUNK_BYTES: u64 = 4 << 20;
const CHUNKS_AHEAD: usize = 4;
/// What is fetched at once of the start of an object, or past the end of a range.
const NIBBLE_BYTES: u64 = 128 << 10;

/// The time of change catches a rewrite that has put the old time of modification back.
pub(super) fn version_of(meta: &Metadata) -> FileVersion {
    let modified =
        meta.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    let version = format!("{:x}", modified.unwrap_or_default().as_nanos());
    #[cfg(unix)]
    let version = {
        use std::os::unix::fs::MetadataExt;
        format!("{version}-{:x}.{:x}", meta.ctime(), meta.ctime_nsec())
    };
    version
}

type Fetch = BoxFuture<'static, Result<Bytes, Failure>>;

/// An input file. Clones share one handle.
#[derive(Clone)]
pub struct PinnedFile(Arc<Inner>);

struct Inner {
    location: Location,
    file: InputFile,
    access: Access,
}

enum Access {
    Local(Mutex<Option<File>>),
    /// With the object's first bytes, which most formats look at and which are all of a small one.
    Remote(Directory, Mutex<Option<Shared<Fetch>>>),
}

impl PinnedFile {
    /// A file of `root`. Nothing is read yet.
    pub async fn open(root: &Location, file: InputFile) -> Result<Self, StorageError> {
        let access = match root {
            Location::Local(_) => Access::Local(Mutex::default()),
            _ => Access::Remote(Directory::open(root, Patience::Long).await?, Mutex::default()),
        };
        Ok(Self(Arc::new(Inner { location: root.join(&file.path), file, access })))
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.0.location
    }

    /// Its path below the input.
    pub fn path(&self) -> &str {
        &self.0.file.path
    }

    /// Its size.
    pub fn size(&self) -> u64 {
        self.0.file.size
    }

    fn changed(&self) -> Failure {
        let location = self.location();
        match location.as_local() {
            Some(_) => Failure::new(
                Cause::Worker,
                format!(
                    "input changed: {location} is not as it was listed, or is not shared with this worker"
                ),
            ),
            None => Failure::job(format!("input changed: {location} is not as it was listed")),
        }
    }

    /// Starts to fetch the first bytes of an object, or all of a small one.
    pub fn prefetch(&self) -> Option<Shared<Fetch>> {
        let Access::Remote(_, head) = &self.0.access else { return None };
        let len = if self.size() <= 8 * NIBBLE_BYTES { self.size() } else { NIBBLE_BYTES };
        Some(head.lock().get_or_insert_with(|| self.fetch(0..len).shared()).clone())
    }

    fn fetch(&self, range: Range<u64>) -> Fetch {
        let Access::Remote(root, _) = &self.0.access else {
            unreachable!("only objects are fetched")
        };
        let (root, file, changed) = (root.clone(), self.0.file.clone(), self.changed());
        let request = async move {
            let version = Some(&*file.version).filter(|version| !version.is_empty());
            if range.is_empty() {
                Ok(Bytes::new())
            } else {
                root.get_range(&file.path, range, version).await?.ok_or(changed)
            }
        };
        AbortOnDropHandle::new(tokio::spawn(request))
            .map(|result| result.expect("fetches do not panic"))
            .boxed()
    }

    /// Reads on the caller's thread: the kernel reads ahead, and the bytes land in this core's cache.
    fn read_local(
        &self,
        handle: &Mutex<Option<File>>,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<(), Failure> {
        let mut handle = handle.lock();
        let mut read = || -> io::Result<Metadata> {
            let file = match &mut *handle {
                Some(file) => file,
                None => {
                    handle.insert(File::open(self.location().as_local().expect("it is local"))?)
                }
            };
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(buffer)?;
            file.metadata()
        };
        match read() {
            Ok(meta) if meta.len() == self.size() && version_of(&meta) == self.0.file.version => {
                Ok(())
            }
            Err(error)
                if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) =>
            {
                Err(failed("read", self.location())(error).into())
            }
            _ => Err(self.changed()),
        }
    }

    /// Reads from `range.start` to the end of the file, fetching ahead as far as `range.end`.
    /// Its errors hold a [`Failure`].
    pub fn read_from(&self, range: Range<u64>) -> impl Read + Send + use<> {
        let position = range.start.min(self.size());
        Reader {
            file: self.clone(),
            position,
            expected_end: range.end.min(self.size()),
            chunk: Bytes::new(),
            ahead: None,
        }
    }

    /// Some bytes, which must lie in the file.
    pub fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.start > range.end || range.end > self.size() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_from(range).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

struct Reader {
    file: PinnedFile,
    position: u64,
    expected_end: u64,
    chunk: Bytes,
    ahead: Option<BoxStream<'static, Result<Bytes, Failure>>>,
}

impl Reader {
    fn next_chunk(&mut self) -> Result<Bytes, Failure> {
        let head = self.file.prefetch().expect("it is remote");
        if self.ahead.is_none() && self.position < 8 * NIBBLE_BYTES {
            let head = block_on(head)?;
            if self.position < head.len() as u64 {
                return Ok(head.slice(self.position as usize..));
            }
        }
        loop {
            if let Some(chunk) =
                self.ahead.as_mut().map(|ahead| block_on(ahead.try_next())).transpose()?.flatten()
            {
                return Ok(chunk);
            }
            // Past what was expected, each stretch is as long as all the extra before it.
            let extra = self.position.saturating_sub(self.expected_end).max(NIBBLE_BYTES);
            let (file, end) = (
                self.file.clone(),
                (self.position.max(self.expected_end) + extra).min(self.file.size()),
            );
            let starts = (self.position..end).step_by(CHUNK_BYTES as usize);
            let fetches = stream::iter(starts)
                .map(move |start| file.fetch(start..end.min(start + CHUNK_BYTES)));
            self.ahead = Some(fetches.buffered(CHUNKS_AHEAD).boxed());
        }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len =
            buffer.len().min((self.file.size() - self.position).try_into().unwrap_or(usize::MAX));
        match &self.file.0.access {
            _ if len == 0 => {}
            Access::Local(handle) => self
                .file
                .read_local(handle, self.position, &mut buffer[..len])
                .map_err(io::Error::other)?,
            Access::Remote(..) => {
                if self.chunk.is_empty() {
                    self.chunk = self.next_chunk().map_err(io::Error::other)?;
                }
                len = len.min(self.chunk.len());
                self.chunk.copy_to_slice(&mut buffer[..len]);
            }
        }
        self.position += len as u64;
        Ok(len)
    }
}
