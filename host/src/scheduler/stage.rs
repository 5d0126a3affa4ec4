//! A stage: its tasks, and what the finished ones made.

use crate::contract::{NodeId, Span};
use crate::ids::{Digest, TaskId};
use crate::runs::{self, Piece};
use crate::task::{Product, Report};
use std::ops::Range;

/// What a stage is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Writes a stored node.
    Store(NodeId),
    /// Copies what that wrote into fewer, larger pieces.
    Regroup(NodeId),
    /// Runs the current action.
    Act,
    /// Merges what that wrote.
    Merge,
}

/// A task of a stage.
#[derive(Debug)]
pub struct StageTask {
    /// The partitions that it computes or, in a regrouping, the tasks whose runs it copies.
    pub reads: Span,
    /// The partitions of its runs. Neither end falls from one task to the next.
    pub writes: Span,
    /// The bytes that it reads, where that is known.
    pub weight: u64,
    /// What the accepted attempt made.
    pub product: Option<Product>,
    /// The digest of a product that is gone, to see whether the next is the same.
    previous: Option<Digest>,
    /// Whether the product was made since the stage last lost one.
    is_fresh: bool,
}

impl StageTask {
    pub fn new(reads: Span, writes: Span, weight: u64) -> Self {
        Self { reads, writes, weight, product: None, previous: None, is_fresh: true }
    }
}

/// Tasks that can run side by side.
#[derive(Debug)]
pub struct Stage {
    pub number: u32,
    pub tasks: Vec<StageTask>,
    /// The stored nodes that it reads.
    pub inputs: Vec<NodeId>,
    /// The bytes of records in each partition, counting a stripe's in its first. They stay as they
    /// were when the stage first completed, so that its readers' tasks do too.
    pub sizes: Vec<u64>,
    /// Grows whenever a product is dropped.
    pub revision: u32,
    /// Grows whenever what it reads has changed, which makes running attempts worthless.
    pub generation: u32,
    remaining: usize,
    has_completed: bool,
}

impl Stage {
    pub fn new(number: u32, tasks: Vec<StageTask>, inputs: Vec<NodeId>) -> Self {
        let sizes = vec![0; tasks.last().map_or(0, |task| task.writes.range().end) as usize];
        Self {
            number,
            remaining: tasks.len(),
            tasks,
            inputs,
            sizes,
            revision: 0,
            generation: 0,
            has_completed: false,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.remaining == 0
    }

    pub fn done(&self) -> usize {
        self.tasks.len() - self.remaining
    }

    pub fn products(&self) -> impl Iterator<Item = &Product> {
        self.tasks.iter().filter_map(|task| task.product.as_ref())
    }

    /// Whether a report could be from this task.
    pub fn admits(&self, index: u32, report: &Report) -> bool {
        self.tasks.get(index as usize).is_some_and(|task| {
            let stripes = runs::stripes(task.writes);
            report.sizes.len() <= stripes
                && report.product.runs.iter().all(|run| run.is_well_formed(stripes))
        })
    }

    /// Takes a task's product, and says whether it differs from one that the task made before.
    pub fn accept(&mut self, index: u32, product: Product, sizes: &[u64]) -> bool {
        let task = &mut self.tasks[index as usize];
        assert!(task.product.is_none(), "one attempt of a task is accepted");
        if !self.has_completed {
            let totals = self.sizes[task.writes.first as usize..]
                .iter_mut()
                .step_by(runs::stride(task.writes) as usize);
            totals.zip(sizes).for_each(|(total, size)| *total += size.min(&(1 << 40)));
        }
        let differs = task.previous.take().is_some_and(|previous| previous != product.digest);
        (task.product, task.is_fresh) = (Some(product), true);
        self.remaining -= 1;
        differs
    }

    /// Notes that all tasks are done.
    pub fn seal(&mut self) {
        self.has_completed = true;
        self.tasks.iter_mut().for_each(|task| task.is_fresh = false);
    }

    /// Drops the products of the tasks that `which` picks, and returns them.
    pub fn discard(&mut self, which: impl Fn(u32, &StageTask) -> bool) -> Vec<Product> {
        let mut dropped = Vec::new();
        for (index, task) in (0..).zip(&mut self.tasks) {
            if which(index, task)
                && let Some(product) = task.product.take()
            {
                task.previous = self.has_completed.then_some(product.digest);
                dropped.push(product);
            }
        }
        self.remaining += dropped.len();
        self.revision += u32::from(!dropped.is_empty());
        if !self.has_completed && self.done() == 0 {
            self.sizes.fill(0);
        }
        dropped
    }

    /// Drops what was made before the stage lost a product, as that may not fit with what is made now.
    pub fn discard_stale(&mut self) -> Vec<Product> {
        let dropped = self.discard(|_, task| !task.is_fresh);
        self.tasks.iter_mut().for_each(|task| task.previous = None);
        dropped
    }

    /// The pieces that hold some partitions. The stage must be complete, and not striped.
    pub fn pieces(&self, partitions: Range<u32>) -> Vec<Piece> {
        let first = self.tasks.partition_point(|task| task.writes.range().end <= partitions.start);
        let end = self.tasks.partition_point(|task| task.writes.first < partitions.end);
        self.pieces_from(first as u32..end as u32, partitions, true)
    }

    /// The pieces of some tasks that hold some partitions, which must be whole stripes.
    pub fn pieces_from(
        &self,
        tasks: Range<u32>,
        partitions: Range<u32>,
        indexed: bool,
    ) -> Vec<Piece> {
        let mut pieces = Vec::with_capacity(tasks.len());
        for index in tasks {
            let task = &self.tasks[index as usize];
            let (own, stride) = (task.writes.range(), runs::stride(task.writes));
            let (first, end) = (partitions.start.max(own.start), partitions.end.min(own.end));
            let stripes = ((first - own.start) / stride) as usize
                ..(end - own.start).div_ceil(stride) as usize;
            let runs = &task.product.as_ref().expect("the stage is complete").runs;
            let origin = TaskId { stage: self.number, index };
            pieces.extend(
                runs.iter().filter_map(|run| run.cut(stripes.clone(), indexed)).map(|run| Piece {
                    origin,
                    first,
                    run,
                }),
            );
        }
        pieces
    }

    /// The tasks that would regroup this complete shuffle, if reading it as it is would take too
    /// many requests.
    ///
    /// With `m` runs and `r` readers, `a * b` tasks each copy one of `a` groups of runs for one of
    /// `b` ranges of partitions. That takes `m * b + r * a` requests in place of `m * r`.
    pub fn regrouping(&self, readers: u64) -> Option<Vec<StageTask>> {
        const TASK_BYTES: u64 = 32 << 20;
        const SMALL_PIECE: u64 = 64 << 10;
        let all = self.tasks[0].writes;
        let (stride, stripes) = (runs::stride(all), runs::stripes(all) as u64);
        let objects = self
            .products()
            .flat_map(|product| &product.runs)
            .filter(|run| run.object().is_some())
            .count() as u64;
        let (bytes, writers) = (self.sizes.iter().sum::<u64>(), self.tasks.len() as u64);
        let requests = objects * readers;
        if stride == 1 && (requests <= 32 * (objects + readers) || bytes / requests >= SMALL_PIECE)
        {
            return None;
        }
        let tasks = (bytes / TASK_BYTES).clamp(1, 4 * writers).max(writers / 256);
        let fewest = stripes.div_ceil((runs::INDEX_ENTRIES / stride).into());
        let ranges = (tasks * readers / writers).isqrt().clamp(fewest, stripes);
        let groups = tasks.div_ceil(ranges).min(writers);
        let edge = |range: u64| ((stripes * range / ranges) as u32 * stride).min(all.count);
        let writer = |group: u64| (writers * group / groups) as u32;
        let task = |range, group| {
            StageTask::new(
                Span::of(writer(group)..writer(group + 1)),
                Span::of(edge(range)..edge(range + 1)),
                0,
            )
        };
        Some(
            (0..ranges)
                .flat_map(|range| (0..groups).map(move |group| task(range, group)))
                .collect(),
        )
    }
}
