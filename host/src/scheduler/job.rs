//! A job's presence on the grid: its processes, its driver, its queues and its caches.

use super::faults::Faults;
use super::progress::{Change, Progress};
use super::queue::Queue;
use super::{Command, Outbox};
use crate::contract::NodeId;
use crate::ids::{AttemptId, JobId, TaskId, WorkerId};
use crate::protocol::{ToRunner, ToWorker};
use crate::task::Report;
use std::collections::BTreeMap;
use std::time::Duration;

/// How long an ended job waits to hear that its processes are gone.
const CLOSING_WAIT: Duration = Duration::from_secs(3);

/// A job's process on one worker.
#[derive(Debug, Default)]
pub struct Link {
    /// The journal entries that it has.
    synced: usize,
    pub busy: u32,
    pub is_closing: bool,
}

#[derive(Debug)]
pub struct Driver {
    pub worker: WorkerId,
    pub attempt: AttemptId,
    pub waits: Option<Wait>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Answer,
    /// It has ended a round, and another must start from the new journal.
    Restart,
}

#[derive(Debug)]
pub struct Job {
    pub id: JobId,
    pub progress: Progress,
    pub links: BTreeMap<WorkerId, Link>,
    pub driver: Option<Driver>,
    /// By stage number.
    pub queues: BTreeMap<u32, Queue>,
    pub busy: u32,
    pub faults: Faults,
    /// When the job was added, and how old it was then.
    added: (Duration, Duration),
    /// Who has each cached partition.
    caches: BTreeMap<NodeId, BTreeMap<u32, WorkerId>>,
    seen_version: u64,
    /// The last action whose snapshot was asked for.
    asked: u64,
    ended_at: Option<Duration>,
    pub has_reported_end: bool,
}

impl Job {
    pub fn new(progress: Progress, now: Duration, age: Duration) -> Self {
        Self {
            id: progress.spec.id.clone(),
            progress,
            links: BTreeMap::new(),
            driver: None,
            queues: BTreeMap::new(),
            busy: 0,
            faults: Faults::default(),
            added: (now, age),
            caches: BTreeMap::new(),
            seen_version: 0,
            asked: 0,
            ended_at: None,
            has_reported_end: false,
        }
    }

    /// The job's age at some time.
    pub fn micros(&self, at: Duration) -> u64 {
        (at.saturating_sub(self.added.0) + self.added.1).as_micros() as u64
    }

    pub fn apply(&mut self, change: Change, out: &mut Outbox) {
        if self.progress.outcome.is_some() {
            return;
        }
        let micros = self.micros(out.now);
        if out.logs_changes {
            out.commands.push(Command::Log(self.id.clone(), change.clone(), micros));
        }
        self.progress.apply(change, micros);
        if let Some(cut) = self.progress.journal_cut.take() {
            self.links.values_mut().for_each(|link| link.synced = link.synced.min(cut));
        }
    }

    pub fn pending(&self) -> u64 {
        self.queues.values().map(|queue| queue.pending() as u64).sum()
    }

    /// A new driver starts only between actions, so that it never repeats one.
    pub fn needs_driver(&self) -> bool {
        self.driver.is_none() && self.progress.current.is_none() && self.progress.outcome.is_none()
    }

    /// Makes sure that a worker has a process for the job, with the whole journal.
    pub fn sync(&mut self, worker: WorkerId, out: &mut Outbox) -> &mut Link {
        let link = self.links.entry(worker).or_insert_with(|| {
            let floats = self.progress.floats.clone().expect("it is fixed before anything runs");
            out.commands
                .push(Command::Send(worker, ToWorker::Open(self.progress.spec.clone(), floats)));
            Link::default()
        });
        let journal = &self.progress.journal;
        if link.synced < journal.len() {
            out.tell(
                worker,
                &self.id,
                ToRunner::Journal(link.synced, journal[link.synced..].to_vec()),
            );
            link.synced = journal.len();
        }
        link
    }

    pub fn start_driver(&mut self, worker: WorkerId, out: &mut Outbox) {
        self.sync(worker, out);
        let attempt = out.new_attempt();
        out.tell(
            worker,
            &self.id,
            ToRunner::StartDriver(attempt, self.progress.printed_since_entry),
        );
        self.driver = Some(Driver { worker, attempt, waits: None });
    }

    /// Has a worker kill the job's process.
    pub fn close(&mut self, worker: WorkerId, out: &mut Outbox) {
        if let Some(link) = self.links.get_mut(&worker).filter(|link| !link.is_closing) {
            link.is_closing = true;
            out.commands.push(Command::Send(worker, ToWorker::Close(self.id.clone())));
        }
    }

    /// Forgets a process that is gone, once its attempts have been retired.
    pub fn unlink(&mut self, worker: WorkerId) {
        self.links.remove(&worker);
        self.driver.take_if(|driver| driver.worker == worker);
        self.caches.values_mut().for_each(|homes| homes.retain(|_, home| *home != worker));
        self.queues.values_mut().for_each(|queue| queue.release(worker));
    }

    pub fn note_success(&mut self, worker: WorkerId, task: TaskId, report: &Report) {
        self.faults.note_success(worker);
        if let Some(queue) = self.queues.get_mut(&task.stage) {
            queue.note_time(Duration::from_micros(report.metrics.run_micros));
        }
        for &(node, partition) in &report.cached {
            self.caches.entry(node).or_default().insert(partition, worker);
        }
    }

    /// Brings the queues into line with the stages. Returns whether there may be new work, and the
    /// attempts whose results are no longer wanted.
    pub fn refresh_queues(&mut self, out: &mut Outbox) -> (bool, Vec<AttemptId>) {
        if std::mem::replace(&mut self.seen_version, self.progress.version) == self.progress.version
        {
            return (false, Vec::new());
        }
        let (progress, mut worthless) = (&self.progress, Vec::new());
        let is_active = progress.current.is_some() && progress.outcome.is_none();
        self.queues.retain(|number, queue| {
            let stage = progress.stages.get(&queue.role).filter(|stage| stage.number == *number);
            let keep = is_active
                && stage.is_some_and(|stage| {
                    !stage.is_complete() && stage.generation == queue.generation
                });
            worthless.extend(queue.attempts().filter(|_| !keep));
            queue.is_runnable &= progress.runnable.contains(&queue.role);
            keep
        });
        let mut has_new_work = false;
        for &role in &progress.runnable {
            let stage = &progress.stages[&role];
            let queue = self.queues.entry(stage.number).or_insert_with(|| Queue::new(role, stage));
            if !queue.is_runnable || queue.revision != stage.revision {
                let node = progress.computed_by(role).filter(|_| !self.caches.is_empty());
                queue.fill(stage, out.now, |index| {
                    let reached =
                        progress.plan.reach(node?, stage.tasks[index as usize].reads.range());
                    reached.iter().find_map(|at| {
                        self.caches.get(&at.node)?.get(&at.partitions.start).copied()
                    })
                });
                (queue.is_runnable, has_new_work) = (true, true);
            }
        }
        self.drop_dead_caches(out);
        (has_new_work, worthless)
    }

    fn drop_dead_caches(&mut self, out: &mut Outbox) {
        if self.caches.is_empty() || self.progress.outcome.is_some() {
            return;
        }
        let live = self.progress.live_nodes();
        let is_dead = |node: &NodeId, _: &mut _| {
            !(live.contains(node) && self.progress.plan.is_caching(*node))
        };
        let dead: Vec<NodeId> = self.caches.extract_if(.., is_dead).map(|(node, _)| node).collect();
        for &worker in self.links.keys().filter(|_| !dead.is_empty()) {
            out.tell(worker, &self.id, ToRunner::Uncache(dead.clone()));
        }
    }

    /// Issues what the job's progress calls for, apart from tasks.
    pub fn settle(&mut self, out: &mut Outbox) {
        if !self.progress.garbage.is_empty() {
            out.commands
                .push(Command::Delete(self.id.clone(), std::mem::take(&mut self.progress.garbage)));
        }
        if let Some(outcome) =
            self.progress.outcome.as_ref().filter(|_| !self.has_reported_end).cloned()
        {
            // Once only, as this runs again for each worker that confirms.
            if self.ended_at.is_none() {
                self.ended_at = Some(out.now);
                Vec::from_iter(self.links.keys().copied())
                    .into_iter()
                    .for_each(|worker| self.close(worker, out));
            }
            if self.links.is_empty() {
                self.has_reported_end = true;
                out.commands.push(Command::Ended(self.id.clone(), outcome));
            }
        }
        if self.progress.outcome.is_some() {
            return;
        }
        let unsaved = self.progress.unsaved.drain(..);
        out.commands.extend(
            unsaved.map(|(key, snapshot)| Command::SaveSnapshot(self.id.clone(), key, snapshot)),
        );
        if let (Some(key), Some(current)) =
            (self.progress.wanted_snapshot(), &self.progress.current)
            && std::mem::replace(&mut self.asked, current.serial) != current.serial
        {
            out.commands.push(Command::FindSnapshot(self.id.clone(), key));
        }
        if let (Some(driver), None) = (&mut self.driver, &self.progress.current) {
            let worker = driver.worker;
            match driver.waits.take() {
                Some(Wait::Answer) => {
                    self.sync(worker, out);
                    out.tell(worker, &self.id, ToRunner::Resume);
                }
                Some(Wait::Restart) => self.start_driver(worker, out),
                None => {}
            }
        }
    }

    /// The workers that have not confirmed the end of an ended job's process in good time.
    pub fn overdue_links(&self, now: Duration) -> Vec<WorkerId> {
        let is_overdue = self.ended_at.is_some_and(|ended| now >= ended + CLOSING_WAIT);
        self.links.keys().copied().filter(|_| is_overdue).collect()
    }
}
