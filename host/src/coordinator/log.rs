//! The coordinator's durable state: numbered, create-only segments in the store.
//!
//! Records are written in groups, and only submitting and committing wait for them. A lost tail
//! costs only work that is done again.
//!
//! A new coordinator writes its name to `log/owner`, reads the segments, and creates the next. An
//! older one then finds its next number taken, or another owner, and stops.

use crate::encoding::{DecodeError, Sealed};
use crate::ids::{Digest, JobId, random_hex};
use crate::scheduler::Change;
use crate::spec::JobSpec;
use crate::storage::{StorageError, Store};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{SetOnce, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

const OWNER: &str = "log/owner";
/// How long records gather, and how often an idle coordinator looks for a successor.
const GATHER: Duration = Duration::from_millis(50);
const IDLE: Duration = Duration::from_secs(2);

/// Why the log cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum LogError {
    #[error("a newer coordinator has taken over this store")]
    Fenced,
    #[error("cannot read {0} in the store: {1}")]
    Unreadable(String, DecodeError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// A job as it was admitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub spec: Arc<JobSpec>,
    /// A hash of the command line, to tell a repeated submission from another job with its id.
    pub request: Digest,
    pub owner: String,
    pub submitted_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    Submitted(Submission),
    Changed(JobId, Change, u64),
    /// Its history is written, and nothing of it is left to clean up.
    Finished(JobId),
}

/// One file of the log.
#[derive(Debug, Serialize, Deserialize)]
pub struct Segment {
    /// Makes the contents unique, so that a writer can recognise its own.
    writer: String,
    epoch: u32,
    /// The oldest segment that an unfinished job needs.
    oldest_needed: u64,
    records: Vec<Record>,
}

impl Sealed for Segment {
    const MAGIC: [u8; 4] = *b"WGlg";
    const VERSION: u16 = 1;
}

#[expect(clippy::large_enum_variant, reason = "nearly all are the large one")]
enum Request {
    Append(Record),
    Flush(oneshot::Sender<()>),
}

pub struct Log {
    requests: mpsc::UnboundedSender<Request>,
    broken: Arc<SetOnce<Arc<LogError>>>,
    epoch: u32,
}

fn path(number: u64) -> String {
    format!("log/{number:016}")
}

struct Writer {
    store: Store,
    name: String,
    epoch: u32,
    next: u64,
    oldest_stored: u64,
    /// The segment in which each unfinished job starts.
    starts: HashMap<JobId, u64>,
}

impl Writer {
    fn track(&mut self, record: &Record) {
        match record {
            Record::Submitted(submission) => {
                _ = self.starts.insert(submission.spec.id.clone(), self.next)
            }
            Record::Finished(id) => _ = self.starts.remove(id),
            Record::Changed(..) => {}
        }
    }

    async fn read(store: &Store, number: u64) -> Result<Segment, LogError> {
        let bytes = store.get(&path(number)).await?.ok_or(DecodeError::Damaged);
        bytes
            .and_then(|bytes| Segment::unseal(&bytes))
            .map_err(|error| LogError::Unreadable(path(number), error))
    }

    async fn check_owner(&self) -> Result<(), LogError> {
        if self.store.get(OWNER).await?.is_some_and(|owner| owner == self.name) {
            Ok(())
        } else {
            Err(LogError::Fenced)
        }
    }

    fn segment(&mut self, records: Vec<Record>) -> Segment {
        records.iter().for_each(|record| self.track(record));
        let oldest_needed = self.starts.values().copied().min().unwrap_or(self.next);
        Segment { writer: self.name.clone(), epoch: self.epoch, oldest_needed, records }
    }

    async fn write(&mut self, records: Vec<Record>) -> Result<(), LogError> {
        let segment = self.segment(records);
        // The store may be away for longer than one request waits. Nothing is lost by waiting on.
        let is_own = loop {
            let written = async {
                Ok(self.store.create(&path(self.next), segment.seal(), true).await?
                    && self.check_owner().await.map(|()| true)?)
            };
            match written.await {
                Err(LogError::Storage(error)) => tracing::warn!("{error}"),
                other => break other?,
            }
            tokio::time::sleep(IDLE).await;
        };
        if !is_own {
            return Err(LogError::Fenced);
        }
        self.next += 1;
        if self.oldest_stored < segment.oldest_needed {
            let unneeded = Vec::from_iter((self.oldest_stored..segment.oldest_needed).map(path));
            let store = self.store.clone();
            tokio::spawn(async move { store.delete(&unneeded).await });
            self.oldest_stored = segment.oldest_needed;
        }
        Ok(())
    }

    async fn serve(
        mut self,
        mut requests: mpsc::UnboundedReceiver<Request>,
    ) -> Result<(), LogError> {
        loop {
            let (mut records, mut waiting, mut deadline) =
                (Vec::new(), Vec::new(), Instant::now() + IDLE);
            while let Ok(request) = timeout_at(deadline, requests.recv()).await {
                match request {
                    None => return Ok(()),
                    Some(Request::Append(record)) => records.push(record),
                    Some(Request::Flush(done)) => waiting.push(done),
                }
                deadline = deadline.min(Instant::now() + GATHER);
                if (!waiting.is_empty() && requests.is_empty()) || Instant::now() >= deadline {
                    break;
                }
            }
            if !records.is_empty() {
                self.write(records).await?;
            } else if waiting.is_empty()
                && let Err(LogError::Fenced) = self.check_owner().await
            {
                return Err(LogError::Fenced);
            }
            waiting.into_iter().for_each(|done| _ = done.send(()));
        }
    }
}

impl Log {
    /// Fences any other coordinator, and passes the records of unfinished jobs to `restore`.
    pub async fn take_over(
        store: &Store,
        mut restore: impl FnMut(Record),
    ) -> Result<Self, LogError> {
        let name = random_hex::<16>();
        store.put(OWNER, name.clone(), true).await?;
        let numbers: Vec<u64> = store
            .list("log")
            .await?
            .iter()
            .filter_map(|object| object.name.strip_prefix("log/")?.parse().ok())
            .collect();
        let (oldest_stored, mut end) =
            (numbers.first().copied().unwrap_or(0), numbers.last().map_or(0, |last| last + 1));
        let mut writer = Writer {
            store: store.clone(),
            name,
            epoch: 1,
            next: 0,
            oldest_stored,
            starts: HashMap::new(),
        };
        if end > 0 {
            // Anything older is a leftover, perhaps from a fenced writer that reused a number.
            writer.next = Writer::read(store, end - 1).await?.oldest_needed;
        }
        loop {
            let mut segments = stream::iter(writer.next..end)
                .map(|number| Writer::read(store, number))
                .buffered(32);
            while let Some(segment) = segments.next().await {
                let Segment { epoch, records, .. } = segment?;
                for record in records {
                    writer.track(&record);
                    restore(record);
                }
                (writer.epoch, writer.next) = (epoch + 1, writer.next + 1);
            }
            match writer.write(Vec::new()).await {
                // The old coordinator got one more in.
                Err(LogError::Fenced) if writer.check_owner().await.is_ok() => end += 1,
                result => break result?,
            }
        }
        let ((requests, received), broken, epoch) =
            (mpsc::unbounded_channel(), Arc::<SetOnce<_>>::default(), writer.epoch);
        let report = broken.clone();
        tokio::spawn(async move {
            writer.serve(received).await.map_err(|error| report.set(Arc::new(error)).is_ok())
        });
        Ok(Self { requests, broken, epoch })
    }

    /// Exceeds that of every earlier coordinator of the store.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn append(&self, record: Record) {
        let _ = self.requests.send(Request::Append(record));
    }

    /// Waits until all that has been appended is durable: for ever, if the log is broken.
    pub async fn flush(&self) {
        let (done, wait) = oneshot::channel();
        let _ = self.requests.send(Request::Flush(done));
        if wait.await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn broken(&self) -> Arc<LogError> {
        self.broken.wait().await.clone()
    }
}
