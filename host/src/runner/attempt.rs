//! One attempt at a task: what it may read, and where it writes.

use super::Context;
use super::blocks::{Disk, List};
use super::watch::Watch;
use crate::contract::{FileRange, Layout, NodeId, Tally};
use crate::failure::Failure;
use crate::formats::{self, FileBlocks, PartWriter};
use crate::ids::AttemptId;
use crate::journal::Journal;
use crate::limits;
use crate::plan::Segment;
use crate::protocol::FromRunner;
use crate::shuffle::{self, Blocks};
use crate::storage::{Directory, Patience, PinnedFile, Stager, block_on};
use crate::task::{InputRead, Metrics, Read, Report, Target, Task, Work};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// How many of a partition's next files are fetched while one is read.
const FILES_AHEAD: u32 = 24;
/// With this many tasks waiting, a report need not leave at once.
const DEEP_QUEUE: usize = 48;

/// A file of the task: its node, partition and place there.
type FileKey = (NodeId, u32, u32);

/// A task that this process has been given.
pub struct Assigned {
    pub task: Task,
    pub journal: Arc<Journal>,
    pub watch: Arc<Watch>,
    /// One for each of the task's reads.
    readers: Vec<shuffle::Reader>,
    requests: Arc<AtomicU64>,
    /// What the attempt's files are named after.
    name: AttemptId,
    /// What it has cached or found cached. Other tasks see a new entry only after this one's report,
    /// or they could be accepted without the tallies from computing it.
    pub cached: BTreeMap<(NodeId, u32), List>,
}

impl Assigned {
    pub fn new(context: &Context, mut task: Task, journal: Arc<Journal>) -> Self {
        let requests = Arc::<AtomicU64>::default();
        // A task with many parents, as of a union, shares the same room among them.
        let memory = context.spec.memory / (task.reads.len() as u64 / 2).max(1);
        let reader = |read: &mut Read| {
            shuffle::Reader::new(
                &context.store,
                read.partitions,
                std::mem::take(&mut read.pieces),
                memory,
                requests.clone(),
            )
        };
        let readers = task.reads.iter_mut().map(reader).collect();
        Self {
            watch: context.watches.add(task.attempt, false),
            name: task.attempt,
            task,
            journal,
            readers,
            requests,
            cached: BTreeMap::new(),
        }
    }

    /// Starts to fetch what the task is sure to read.
    pub fn prefetch(&mut self, context: &Context) {
        for (read, reader) in self.task.reads.iter().zip(&mut self.readers) {
            let is_cached = read
                .behind_cache
                .is_some_and(|node| context.cache.get(node, read.partitions.first).is_some());
            if !is_cached && self.task.work != Work::Regroup {
                reader.prefetch();
            }
        }
    }

    /// The same task for a second try here, whose files must not meet those of the first.
    pub fn again(self) -> Self {
        Self { name: AttemptId(self.name.0 | 1 << 63), cached: BTreeMap::new(), ..self }
    }

    pub fn is_second_try(&self) -> bool {
        self.name != self.task.attempt
    }

    /// Reports the task's end.
    pub fn end(self, context: &Context, result: Result<Report, Failure>) {
        let result = result.map(Box::new).map_err(|mut failure| {
            let work = match self.task.work {
                Work::Store(_, span) | Work::Act(span) => span.to_string(),
                Work::Merge => "merging the results".into(),
                Work::Regroup => "regrouping a shuffle".into(),
            };
            failure.task = Some((self.task.id, work));
            failure
        });
        context.watches.remove(self.task.attempt);
        let cached = if result.is_ok() { self.cached } else { BTreeMap::new() };
        context.cache.insert_after(cached, || {
            context.outbox.send_soon(&FromRunner::Finished(self.task.attempt, result))
        });
        if context.queue.len() < DEEP_QUEUE {
            context.outbox.flush();
        }
    }
}

enum Sink {
    Runs(shuffle::Writer),
    Parts(PartWriter),
    Nowhere,
}

/// A task that is running.
pub struct Attempt {
    pub assigned: Assigned,
    pub metrics: Metrics,
    pub spills: Disk,
    started: Instant,
    /// Made on first use, so that starting an attempt cannot fail.
    sink: Option<Sink>,
    tallies: Vec<Tally>,
    tally_bytes: usize,
    files: BTreeMap<FileKey, PinnedFile>,
    last_file: Option<FileKey>,
}

fn not_granted(what: &str) -> Failure {
    Failure::job(format!("a task read {what} that it does not depend on"))
}

impl Attempt {
    pub fn new(assigned: Assigned, started: Instant) -> Self {
        assigned.watch.set_waiting(false);
        let (spills, metrics) = (Disk::default(), Metrics::default());
        let (tallies, files) = (Vec::new(), BTreeMap::new());
        Self {
            assigned,
            metrics,
            spills,
            started,
            sink: None,
            tallies,
            tally_bytes: 0,
            files,
            last_file: None,
        }
    }

    /// Runs a task that needs no guest.
    pub fn regroup(context: &Arc<Context>, assigned: Assigned) {
        let mut attempt = Self::new(assigned, Instant::now());
        let mut blocks =
            attempt.assigned.readers[0].stream(attempt.assigned.task.reads[0].partitions.range());
        let mut copy = || {
            while let Some((partition, block)) = blocks.read()? {
                attempt.assigned.watch.touch();
                attempt.metrics.shuffle_read_bytes += block.len() as u64;
                attempt.write(context, partition, &block)?;
            }
            Ok(())
        };
        match copy() {
            Ok(()) => attempt.finish(context),
            Err(failure) => attempt.assigned.end(context, Err(failure)),
        }
    }

    pub fn open_stored(&mut self, node: NodeId, partition: u32) -> Result<Blocks, Failure> {
        let Assigned { task, readers, .. } = &mut self.assigned;
        let covers =
            |read: &Read| read.node == node && read.partitions.range().contains(&partition);
        let index = task.reads.iter().position(covers).filter(|_| task.work != Work::Merge);
        readers[index.ok_or_else(|| not_granted("a partition"))?].open(partition)
    }

    pub fn open_partials(&mut self) -> Result<Blocks, Failure> {
        let is_merge = self.assigned.task.work == Work::Merge;
        self.assigned
            .readers
            .first_mut()
            .filter(|_| is_merge)
            .ok_or_else(|| not_granted("results"))?
            .open(0)
    }

    pub fn segments(
        &self,
        node: NodeId,
        partition: u32,
    ) -> Result<(&InputRead, &[Segment]), Failure> {
        let mut inputs = self.assigned.task.inputs.iter().filter(|input| input.node == node);
        let found = inputs.find_map(|input| {
            Some((input, &**input.partitions.get(partition.checked_sub(input.first)? as usize)?))
        });
        found.ok_or_else(|| not_granted("an input"))
    }

    /// A file of the task. Only those near the last one asked for are kept open.
    fn file(
        &mut self,
        key @ (node, partition, index): FileKey,
    ) -> Result<(PinnedFile, Layout, Segment), Failure> {
        let mut files = std::mem::take(&mut self.files);
        let (input, segments) = self.segments(node, partition)?;
        let segment = segments.get(index as usize).ok_or_else(|| not_granted("a file"))?;
        let ahead = if input.root.as_local().is_some() { 1 } else { FILES_AHEAD };
        let wanted = index..index.saturating_add(ahead).min(segments.len() as u32);
        files.retain(|known, _| {
            (known.0, known.1) == (node, partition) && wanted.contains(&known.2)
        });
        for index in wanted
            .filter(|&index| !files.contains_key(&(node, partition, index)))
            .collect::<Vec<_>>()
        {
            let file =
                block_on(PinnedFile::open(&input.root, segments[index as usize].file.clone()))?;
            file.prefetch();
            files.insert((node, partition, index), file);
        }
        let found = (files[&key].clone(), input.layout.clone(), segment.clone());
        self.files = files;
        Ok(found)
    }

    pub fn open_file(
        &mut self,
        context: &Context,
        range: FileRange,
    ) -> Result<FileReader, Failure> {
        let key = (range.node, range.partition, range.segment);
        let (file, layout, segment) = self.file(key)?;
        self.last_file = Some(key);
        let blocks = FileBlocks::open(&file, &layout, range.start..range.end, context.spec.memory)?;
        Ok(FileReader {
            blocks,
            key,
            is_own_range: (range.start, range.end) == (segment.start, segment.end),
        })
    }

    pub fn read_file(&mut self, reader: &mut FileReader) -> Result<Option<Vec<u8>>, Failure> {
        self.last_file = Some(reader.key);
        let Some((block, records)) = reader.blocks.read()? else { return Ok(None) };
        if reader.is_own_range {
            self.metrics.input_bytes += block.len() as u64;
            self.metrics.input_records += records;
        }
        Ok(Some(block))
    }

    /// The path, below its input, of the file that was last read.
    pub fn last_path(&self) -> Option<&str> {
        let (node, partition, index) = self.last_file?;
        Some(&self.segments(node, partition).ok()?.1.get(index as usize)?.file.path)
    }

    /// Names the file that was last read, and the place in it if the guest knows its `offset`.
    pub fn locate(&mut self, offset: Option<u64>, thorough: bool) -> Option<String> {
        let (file, layout, Segment { start, end, .. }) = self.file(self.last_file?).ok()?;
        Some(match (layout, offset) {
            (Layout::Lines(options), Some(offset)) => {
                formats::locate(&file, &options, start, offset, thorough)
            }
            _ if end - start == file.size() => file.location().to_string(),
            _ => format!("{}, bytes {start} to {end}", file.location()),
        })
    }

    fn sink(&mut self, context: &Context) -> Result<&mut Sink, Failure> {
        let (Assigned { task, name, .. }, spec) = (&self.assigned, &context.spec);
        let sink = match (self.sink.take(), &task.target) {
            (Some(sink), _) => sink,
            (None, Target::Nowhere) => Sink::Nowhere,
            (None, Target::Runs(span, purpose)) => Sink::Runs(shuffle::Writer::new(
                &context.store,
                &spec.id,
                (task.id, *name),
                *span,
                *purpose,
                spec.memory,
            )),
            (None, Target::Parts(save, digits)) => {
                let output =
                    block_on(Directory::open(&spec.outputs[save.output as usize], Patience::Long))?;
                Sink::Parts(PartWriter::new(
                    Stager::new(output, &spec.id, *name),
                    save.clone(),
                    task.id.index,
                    *digits,
                    spec.memory,
                ))
            }
        };
        Ok(self.sink.insert(sink))
    }

    pub fn write(
        &mut self,
        context: &Context,
        partition: u32,
        block: &[u8],
    ) -> Result<(), Failure> {
        match self.sink(context)? {
            Sink::Runs(writer) => writer.write(partition, block),
            Sink::Parts(writer) => writer.write(block),
            Sink::Nowhere => Ok(()),
        }
    }

    pub fn begin_part(&mut self, context: &Context, value: &str) -> Result<(), Failure> {
        match self.sink(context)? {
            Sink::Runs(_) => Err(Failure::job("a task that saves nothing began a part file")),
            Sink::Parts(writer) => writer.begin_part(value),
            Sink::Nowhere => Ok(()),
        }
    }

    pub fn add_tally(&mut self, tally: Tally) -> Result<(), Failure> {
        self.tally_bytes += size_of::<Tally>() + tally.value.len();
        self.tallies.push(tally);
        Ok(limits::check_size(
            "what one task adds to accumulators",
            self.tally_bytes,
            limits::TALLY_BYTES,
        )?)
    }

    /// Completes the task's writes and reports it. If that takes I/O, the slot does not wait.
    pub fn finish(mut self, context: &Arc<Context>) {
        let closed = self.sink(context).and_then(|sink| match sink {
            Sink::Runs(writer) => Ok(writer.is_slow_to_finish()),
            Sink::Parts(writer) => writer.close().map(|()| writer.is_slow_to_finish()),
            Sink::Nowhere => Ok(false),
        });
        let Self { mut assigned, mut metrics, tallies, sink, started, .. } = self;
        let (is_slow, sink) = match closed {
            Ok(is_slow) => (is_slow, sink.expect("it was just made")),
            Err(failure) => return assigned.end(context, Err(failure)),
        };
        assigned.readers.clear();
        metrics.run_micros = started.elapsed().as_micros() as u64;
        metrics.store_requests = assigned.requests.load(Relaxed);
        let is_light = matches!(&sink, Sink::Runs(writer) if writer.is_light());
        let weight = if is_light { 1 } else { shuffle::LIGHT_RUNS };
        let (attempt, own) = (assigned.task.attempt, context.clone());
        let cached = assigned.cached.keys().copied().collect();
        let finish = async move {
            let report = match sink {
                Sink::Runs(writer) => writer.finish().await,
                Sink::Parts(writer) => writer.finish().await,
                Sink::Nowhere => Ok(Report::default()),
            };
            let complete = |mut report: Report| {
                report.metrics += metrics;
                Report { cached, tallies, ..report }
            };
            assigned.end(&own, report.map(complete));
        };
        if !is_slow {
            return block_on(finish);
        }
        let permit = block_on(context.writing.clone().acquire_many_owned(weight));
        context.outbox.send(&FromRunner::Computed(attempt));
        tokio::spawn(async move {
            finish.await;
            drop(permit);
        });
    }
}

/// An open range of one of a task's files.
pub struct FileReader {
    pub blocks: FileBlocks,
    key: FileKey,
    /// False for a look at another part of the file, which does not count as input.
    is_own_range: bool,
}
