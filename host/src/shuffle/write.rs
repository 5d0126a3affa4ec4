//! Gathers a task's blocks by partition, and writes them out as runs while the task goes on.

use super::Frame;
use crate::contract::Span;
use crate::failure::Failure;
use crate::ids::{AttemptId, Digest, JobId, TaskId};
use crate::runs::{self, Data, Run};
use crate::storage::{Store, block_on};
use crate::task::{Purpose, Report};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::task::JoinHandle;

/// A run this small rides in the task's report.
const INLINE_BYTES: usize = 8 << 10;
/// A partition's frames are kept in chunks that grow to this, so that none is ever moved.
const CHUNK_BYTES: usize = 256 << 10;
/// After a block that does not shrink, this many are not tried.
const INCOMPRESSIBLE_SKIP: u32 = 64;

/// How many light runs take no more memory than a full one.
pub const LIGHT_RUNS: u32 = 4;

/// The writing end of one attempt.
pub struct Writer {
    store: Store,
    partitions: Span,
    purpose: Purpose,
    /// The path of a run, but for its number.
    prefix: String,
    run_bytes: usize,
    held: BTreeMap<u32, Vec<Vec<u8>>>,
    held_bytes: usize,
    skip_compression: u32,
    digest: Box<blake3::Hasher>,
    report: Report,
    upload: Option<JoinHandle<Result<(), Failure>>>,
}

impl Writer {
    /// A writer for the runs of `task`, which holds two runs at most.
    pub fn new(
        store: &Store,
        job: &JobId,
        (task, attempt): (TaskId, AttemptId),
        partitions: Span,
        purpose: Purpose,
        task_memory: u64,
    ) -> Self {
        let directory = match purpose {
            Purpose::Snapshot(key) => Store::snapshot_directory(key),
            Purpose::Shuffle | Purpose::Answer => Store::job_directory(job),
        };
        Self {
            store: store.clone(),
            partitions,
            purpose,
            prefix: format!("{directory}/{task}-{:x}", attempt.0),
            // By default that is more than a partition of a file, which so makes one run.
            run_bytes: (task_memory / 3).clamp(1 << 20, 256 << 20) as usize,
            held: BTreeMap::new(),
            held_bytes: 0,
            skip_compression: 0,
            digest: Box::default(),
            report: Report::default(),
            upload: None,
        }
    }

    /// Adds a block to a partition.
    pub fn write(&mut self, partition: u32, block: &[u8]) -> Result<(), Failure> {
        if !self.partitions.range().contains(&partition) {
            return Err(Failure::job(format!(
                "a task wrote to partition {partition}, and not to its {}",
                self.partitions
            )));
        }
        let stripe = ((partition - self.partitions.first) / runs::stride(self.partitions)) as usize;
        self.report.sizes.resize(self.report.sizes.len().max(stripe + 1), 0);
        self.report.sizes[stripe] += block.len() as u64;
        if self.purpose == Purpose::Answer {
            crate::limits::check_size(
                "what an action returns",
                self.report.sizes[stripe],
                crate::limits::ANSWER_BYTES,
            )?;
        }
        let compressed = self.compress(block);
        let stored = compressed.as_deref().unwrap_or(block);
        let header = Frame::header(partition, stored, block.len());
        // The checksum is enough to notice that a rebuilt task differs, but not to key snapshots.
        self.digest.update(if self.purpose == Purpose::Answer { block } else { &header });

        let (chunks, len) = (self.held.entry(partition).or_default(), header.len() + stored.len());
        if chunks.last().is_none_or(|chunk| chunk.capacity() - chunk.len() < len) {
            let capacity = len * (chunks.len() + 1).min(CHUNK_BYTES / len).max(1)
                + chunks.len().min(1) * len / 16;
            self.held_bytes += capacity + 64;
            chunks.push(Vec::with_capacity(capacity));
        }
        let chunk = chunks.last_mut().expect("there is room");
        chunk.extend(header);
        super::append_unaligned(chunk, stored);
        if self.held_bytes >= self.run_bytes {
            block_on(self.finish_upload())?;
            self.end_run();
        }
        Ok(())
    }

    /// Compressing pays only when the bytes cross a network.
    fn compress(&mut self, block: &[u8]) -> Option<Vec<u8>> {
        if self.store.is_local() || block.len() < 256 || self.skip_compression > 0 {
            self.skip_compression = self.skip_compression.saturating_sub(1);
            return None;
        }
        let compressed = Some(lz4_flex::block::compress(block))
            .filter(|bytes| bytes.len() < block.len() / 8 * 7);
        self.skip_compression = if compressed.is_some() { 0 } else { INCOMPRESSIBLE_SKIP };
        compressed
    }

    async fn finish_upload(&mut self) -> Result<(), Failure> {
        match self.upload.take() {
            Some(upload) => upload.await.expect("uploads do not panic"),
            None => Ok(()),
        }
    }

    fn end_run(&mut self) {
        let (stride, first) = (runs::stride(self.partitions), self.partitions.first);
        let (mut offsets, mut chunks, mut len) = (Vec::new(), Vec::new(), 0);
        for (partition, own) in std::mem::take(&mut self.held) {
            offsets
                .resize(offsets.len().max(((partition - first) / stride) as usize + 1), len as u32);
            len += own.iter().map(Vec::len).sum::<usize>();
            chunks.extend(own.into_iter().map(Bytes::from));
        }
        offsets.resize(runs::stripes(self.partitions) + 1, len as u32);
        self.held_bytes = 0;
        let data = if len <= INLINE_BYTES {
            Data::Inline(chunks.concat().into())
        } else {
            let path: Arc<str> =
                format!("{}-{}", self.prefix, self.report.product.runs.len()).into();
            let (store, own, durable) =
                (self.store.clone(), path.clone(), matches!(self.purpose, Purpose::Snapshot(_)));
            self.upload =
                Some(tokio::spawn(async move { Ok(store.put_run(own, chunks, durable).await?) }));
            self.report.metrics.store_requests += 1;
            Data::Object(path)
        };
        self.report.product.runs.push(Run { data, offsets });
    }

    /// Whether what `finish` has to write takes little memory.
    pub fn is_light(&self) -> bool {
        self.upload.is_none() && self.held_bytes <= self.run_bytes / LIGHT_RUNS as usize
    }

    /// Whether `finish` has I/O to wait for.
    pub fn is_slow_to_finish(&self) -> bool {
        self.upload.is_some() || self.held_bytes > INLINE_BYTES
    }

    /// Writes the last run, and waits for all.
    pub async fn finish(mut self) -> Result<Report, Failure> {
        self.finish_upload().await?;
        if !self.held.is_empty() {
            self.end_run();
            self.finish_upload().await?;
        }
        self.report.product.digest = Digest(self.digest.finalize().into());
        self.report.metrics.shuffle_written_bytes = self.report.sizes.iter().sum();
        Ok(self.report)
    }
}
