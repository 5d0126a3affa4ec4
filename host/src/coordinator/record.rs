//! What a job has printed, and what is kept of it under `history/` when it has ended.

use crate::encoding::{self, Sealed};
use crate::ids::{Digest, JobId};
use crate::journal::{Answer, Journal};
use crate::limits::JOB_LOG_BYTES;
use crate::location::Location;
use crate::spec::{Floats, JobSpec};
use crate::status::{JobStatus, JobSummary, TaskTime};
use crate::storage::{StorageError, Store};
use crate::task::Task;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The version of the JSON files.
const VERSION: u16 = 1;
/// The most text in one update.
const UPDATE_BYTES: usize = 4 << 20;

/// Some of a job's log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    /// `main`, `grid`, or `task` and its id.
    pub source: String,
    /// One or more lines. The last may be unfinished.
    pub text: String,
}

#[derive(Default)]
pub struct Transcript {
    pub stdout: Vec<u8>,
    pub lines: Vec<LogLine>,
    logged: u64,
}

impl Transcript {
    pub fn log(&mut self, source: String, text: &str) {
        let before = self.logged;
        self.logged += (text.len() + size_of::<LogLine>()) as u64;
        if self.logged <= JOB_LOG_BYTES {
            self.lines.push(LogLine { source, text: text.into() });
        } else if before <= JOB_LOG_BYTES {
            let text = format!(
                "[cut: the log of one job is limited to {}]\n",
                bytesize::ByteSize(JOB_LOG_BYTES)
            );
            self.lines.push(LogLine { source: "grid".into(), text });
        }
    }

    pub fn size(&self) -> u64 {
        self.logged + self.stdout.len() as u64
    }

    /// The last lines of the log, each on its own and cut to a readable length.
    pub fn tail(&self) -> Vec<LogLine> {
        let lines = self.lines.iter().rev().flat_map(|piece| {
            piece
                .text
                .lines()
                .rev()
                .map(|line| LogLine { source: piece.source.clone(), text: format!("{line:.2000}") })
        });
        let mut tail: Vec<_> = lines.take(200).collect();
        tail.reverse();
        tail
    }

    /// What follows `cursor`.
    pub fn since(&self, cursor: Cursor, epoch: u32, status: JobStatus) -> Update {
        let stdout = self.stdout.get(cursor.stdout..).unwrap_or_default();
        // The log starts afresh when the coordinator does. Stdout is restored.
        let first = if cursor.epoch == epoch { cursor.lines } else { 0 };
        let (lines, mut room) = (self.lines.get(first..).unwrap_or_default(), UPDATE_BYTES);
        let fits = |line: &&LogLine| {
            let has_room = room > 0;
            room = room.saturating_sub(line.text.len() + 16);
            has_room
        };
        let taken: Vec<_> = lines.iter().take_while(fits).cloned().collect();
        let sent = &stdout[..stdout.len().min(UPDATE_BYTES)];
        Update {
            has_more: sent.len() < stdout.len() || taken.len() < lines.len(),
            next: Cursor { stdout: cursor.stdout + sent.len(), lines: first + taken.len(), epoch },
            stdout: Bytes::copy_from_slice(sent),
            lines: taken,
            status,
        }
    }
}

/// How much of a job's text a client has had.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cursor {
    stdout: usize,
    lines: usize,
    epoch: u32,
}

/// News of a job.
#[derive(Debug, Serialize, Deserialize)]
pub struct Update {
    /// More of what `main` has printed.
    pub stdout: Bytes,
    /// More of the log.
    pub lines: Vec<LogLine>,
    /// How it is doing.
    pub status: JobStatus,
    /// What to ask with next.
    pub next: Cursor,
    /// Whether there is more text already.
    pub has_more: bool,
}

/// The part of a finished job's record that is always read.
#[derive(Serialize, Deserialize)]
pub struct Heading {
    pub status: JobStatus,
    pub request: Digest,
    pub outputs: Vec<Location>,
    pub epoch: u32,
}

/// A finished job.
pub struct JobRecord {
    pub heading: Heading,
    pub transcript: Transcript,
    pub timeline: Vec<TaskTime>,
}

fn path(job: &JobId, file: &str) -> String {
    format!("{}/{file}", Store::history_directory(job))
}

fn to_json(contents: &impl Serialize) -> Vec<u8> {
    encoding::to_versioned_json(VERSION, contents)
}

async fn read_json<T: DeserializeOwned>(
    store: &Store,
    path: &str,
) -> Result<Option<T>, StorageError> {
    store.get_with(path, |bytes| encoding::from_versioned_json(VERSION, bytes)).await
}

impl Heading {
    pub async fn load(store: &Store, job: &JobId) -> Result<Option<Self>, StorageError> {
        read_json(store, &path(job, "status.json")).await
    }

    pub fn summary(&self) -> &JobSummary {
        &self.status.job
    }
}

impl JobRecord {
    /// The heading goes last, so a job that has one has it all.
    pub async fn save(&self, store: &Store) -> Result<(), StorageError> {
        let job = &self.heading.summary().id;
        let (stdout, details) = (path(job, "stdout"), path(job, "details.json"));
        let save_stdout = async {
            if self.transcript.stdout.is_empty() {
                Ok(())
            } else {
                store.put(&stdout, self.transcript.stdout.clone(), true).await
            }
        };
        tokio::try_join!(
            save_stdout,
            store.put(&details, to_json(&(&self.transcript.lines, &self.timeline)), true)
        )?;
        store.put(&path(job, "status.json"), to_json(&self.heading), true).await
    }

    pub async fn load(store: &Store, job: &JobId) -> Result<Option<Self>, StorageError> {
        let Some(heading) = Heading::load(store, job).await? else { return Ok(None) };
        let (lines, timeline) =
            read_json(store, &path(job, "details.json")).await?.unwrap_or_default();
        let stdout = store.get(&path(job, "stdout")).await?.unwrap_or_default().into();
        Ok(Some(Self { heading, transcript: Transcript { stdout, lines, logged: 0 }, timeline }))
    }
}

/// All that it takes to run the task that failed a job again.
#[derive(Serialize, Deserialize)]
pub struct PostMortem {
    /// The job.
    pub spec: Arc<JobSpec>,
    /// Its NaN mode.
    pub floats: Floats,
    /// Its answers up to the task's action.
    pub journal: Journal,
    /// The task.
    pub task: Task,
}

impl Sealed for PostMortem {
    const MAGIC: [u8; 4] = *b"WGpm";
    const VERSION: u16 = 1;
}

impl PostMortem {
    /// Where a job's is kept.
    pub fn path(job: &JobId) -> String {
        path(job, "failed-task")
    }

    /// The runs that the task and the replay to it read.
    pub(super) fn objects(&self) -> BTreeSet<&str> {
        let answers = self.journal.iter().filter_map(|entry| {
            if let Answer::Action(blocks) = &entry.answer { Some(&blocks.pieces) } else { None }
        });
        let pieces = answers.chain(self.task.reads.iter().map(|read| &read.pieces)).flatten();
        pieces.filter_map(|piece| Some(&**piece.run.object()?)).collect()
    }
}
