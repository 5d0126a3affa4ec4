//! Part files that are written but not yet visible.
//!
//! In a directory, a part is a file under `_wasmgrid/`, which the commit renames. In a bucket a
//! rename is a copy of limited size, so a part is a multipart upload to its final name, which the
//! commit completes. A note under `_wasmgrid/` lets an upload that is not wanted be aborted.

use super::commit::staging_directory;
use super::{Directory, StorageError, block_on, blocking, failed};
use crate::encoding::Sealed;
use crate::failure::Failure;
use crate::ids::{AttemptId, JobId};
use crate::task::StagedPart;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, future};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::RwLock;
use tokio::task::JoinHandle;

/// Parts start at this size and grow, because S3 allows 10,000.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;
/// How much of a local file is written before the kernel is asked to start on it.
const WRITEBACK_BYTES: u64 = 4 << 20;
/// How much of what a job saves stays in the kernel's cache, for whoever reads it next.
const CACHED_BYTES: u64 = 256 << 20;

/// Shared by each upload that has begun and has no note yet.
static UNNOTED: RwLock<()> = RwLock::const_new(());

/// Waits until every upload that has begun can be aborted, and lets no other begin.
pub async fn stop_uploading() {
    std::mem::forget(UNNOTED.write().await);
}

/// What it takes to abort an upload.
#[derive(Serialize, Deserialize)]
pub(super) struct UploadNote {
    pub name: String,
    pub id: String,
}

impl Sealed for UploadNote {
    const MAGIC: [u8; 4] = *b"WGup";
    const VERSION: u16 = 1;
}

/// Makes the staged files of one attempt.
pub struct Stager {
    output: Directory,
    prefix: String,
    files: u32,
}

impl Stager {
    /// For an output that `job` has claimed.
    pub fn new(output: Directory, job: &JobId, attempt: AttemptId) -> Self {
        Self { output, prefix: format!("{}/{:x}", staging_directory(job), attempt.0), files: 0 }
    }

    /// Starts the file that is to be `name`.
    pub fn create(&mut self, name: String) -> Result<StagedFile, Failure> {
        self.files += 1;
        let part = StagedPart {
            name,
            size: 0,
            staged: format!("{}-{}", self.prefix, self.files),
            upload: None,
        };
        let location = self.output.location().join(&part.staged);
        let sink = match location.as_local() {
            // The claim made the directory. If it is missing, this worker sees some other output,
            // or the job is over, and in both cases nothing must be written.
            Some(path) => Sink::Local(
                File::create_new(path)
                    .map_err(|error| match error.kind() {
                        io::ErrorKind::NotFound => {
                            io::Error::other("the output is not shared with this worker")
                        }
                        _ => error,
                    })
                    .map_err(failed("write to", self.output.location()))?,
            ),
            None => {
                let begun = tokio::spawn(begin_upload(self.output.clone(), part.clone()));
                let id = begun.map(|result| result.expect("uploads do not panic")).boxed().shared();
                Sink::Upload {
                    id,
                    buffer: Vec::new(),
                    in_flight: VecDeque::new(),
                    done: Vec::new(),
                }
            }
        };
        Ok(StagedFile { output: self.output.clone(), part, sink })
    }
}

async fn begin_upload(output: Directory, part: StagedPart) -> Result<String, Failure> {
    let cloud = output.cloud.as_ref().expect("it is not local");
    let _unnoted = UNNOTED.read().await;
    let id = output.check(
        "write",
        &part.name,
        cloud.create_multipart(&output.path(&part.name)?).await,
    )?;
    output.put(&part.staged, UploadNote { name: part.name, id: id.clone() }.seal(), false).await?;
    Ok(id)
}

/// A part file that is being written. Its errors hold a [`Failure`].
pub struct StagedFile {
    output: Directory,
    part: StagedPart,
    sink: Sink,
}

enum Sink {
    Local(File),
    Upload {
        id: Shared<BoxFuture<'static, Result<String, Failure>>>,
        buffer: Vec<u8>,
        in_flight: VecDeque<JoinHandle<Result<String, Failure>>>,
        done: Vec<String>,
    },
}

impl StagedFile {
    fn error(&self, error: io::Error) -> StorageError {
        failed("write", &self.output.location().join(&self.part.name))(error)
    }

    fn send_part(&mut self) {
        let Sink::Upload { id, buffer, in_flight, done } = &mut self.sink else { return };
        let (output, name, id) = (self.output.clone(), self.part.name.clone(), id.clone());
        let (index, bytes) = (done.len() + in_flight.len(), std::mem::take(buffer));
        in_flight.push_back(tokio::spawn(async move {
            let cloud = output.cloud.as_ref().expect("it is not local");
            let sent = cloud.put_part(&output.path(&name)?, &id.await?, index, bytes.into()).await;
            Ok(output.check("write", &name, sent)?.content_id)
        }));
    }

    fn append(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let before = self.part.size;
        self.part.size += bytes.len() as u64;
        match &mut self.sink {
            Sink::Local(file) => {
                let written = file.write_all(bytes);
                if before / WRITEBACK_BYTES < self.part.size / WRITEBACK_BYTES {
                    start_writeback(file);
                }
                written.map_err(|error| self.error(error))?;
            }
            Sink::Upload { buffer, in_flight, done, .. } => {
                buffer.extend_from_slice(bytes);
                if buffer.len() >= PART_BYTES * (1 + done.len() / 500) {
                    if in_flight.len() >= PARTS_IN_FLIGHT
                        && let Some(oldest) = in_flight.pop_front()
                    {
                        done.push(block_on(oldest).expect("uploads do not panic")?);
                    }
                    self.send_part();
                }
            }
        }
        Ok(())
    }

    /// Waits until the file would survive a power cut.
    pub async fn finish(mut self) -> Result<StagedPart, Failure> {
        if matches!(&self.sink, Sink::Upload { buffer, .. } if !buffer.is_empty() || self.part.size == 0)
        {
            self.send_part();
        }
        match self.sink {
            Sink::Local(file) => {
                let location = self.output.location().join(&self.part.name);
                blocking(move || file.sync_all().map(|()| spare_the_cache(&file, self.part.size)))
                    .await
                    .map_err(failed("write", &location))?;
            }
            Sink::Upload { id, in_flight, mut done, .. } => {
                for part in future::join_all(in_flight).await {
                    done.push(part.expect("uploads do not panic")?);
                }
                self.part.upload = Some((id.await?, done));
            }
        }
        Ok(self.part)
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Lets the disk work while the task does, so that little is left for the final sync.
fn start_writeback(file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open, and the call touches no memory. It is only a hint.
    unsafe {
        libc::sync_file_range(
            std::os::fd::AsRawFd::as_raw_fd(file),
            0,
            0,
            libc::SYNC_FILE_RANGE_WRITE,
        );
    }
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

/// Drops the synced parts of a large output from the kernel's cache. They would push out the shuffle
/// that the job has yet to read.
fn spare_the_cache(file: &File, size: u64) {
    static SAVED: AtomicU64 = AtomicU64::new(0);
    if SAVED.fetch_add(size, Relaxed) >= CACHED_BYTES {
        #[cfg(target_os = "linux")]
        // SAFETY: the descriptor is open, and the call touches no memory. It is only a hint.
        unsafe {
            libc::posix_fadvise(
                std::os::fd::AsRawFd::as_raw_fd(file),
                0,
                0,
                libc::POSIX_FADV_DONTNEED,
            );
        }
        #[cfg(not(target_os = "linux"))]
        let _ = file;
    }
}
