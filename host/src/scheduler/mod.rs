//! Decides what runs where. It has no I/O and no clock: [`Event`]s go in, [`Command`]s come out.
//!
//! `progress`, `advance` and `snapshots` know what a job needs next, and are all that is logged.
//! `job` and `queue` know which attempts are out, `placement` and `describe` hand out more, and
//! `faults` deals with those that fail. All of that is dropped when the coordinator restarts.

mod advance;
mod describe;
mod faults;
mod history;
mod invariants;
mod job;
mod placement;
mod progress;
mod queue;
mod snapshots;
mod stage;

pub use invariants::Broken;
pub use progress::{Change, Outcome, Progress, Snapshot};

use crate::failure::Failure;
use crate::ids::{AttemptId, Digest, JobId, TaskId, WorkerId};
use crate::protocol::{Call, FromRunner, FromWorker, Step, ToRunner, ToWorker};
use crate::spec::Machine;
use crate::status::{JobStatus, JobSummary, State, TaskTime, WorkerStatus};
use crate::task::{Metrics, Report, Task};
use bytes::Bytes;
use job::{Job, Wait};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Something that has happened.
#[derive(Debug)]
pub enum Event {
    /// A job has been submitted, or restored from the log, this long ago.
    JobAdded(Box<Progress>, Duration),
    /// The coordinator has news of a job: a snapshot, a cancellation or a lost claim.
    JobChanged(JobId, Change),
    /// A worker has said something. It joins with its `Hello`.
    Heard(WorkerId, FromWorker),
    /// A worker's link has broken.
    WorkerLost(WorkerId),
    /// Time has passed.
    Tick,
}

/// Something that the coordinator must do.
#[derive(Debug)]
pub enum Command {
    /// Send a message.
    Send(WorkerId, ToWorker),
    /// Log a change, which happened this many microseconds into the job.
    Log(JobId, Change, u64),
    /// Add to a job's stdout.
    Print(JobId, Bytes),
    /// Add to a job's log: what a task or `main` printed.
    Logged(JobId, Option<TaskId>, Bytes),
    /// Tell the job's user something about the grid.
    Notice(JobId, String),
    /// Delete these objects from the store.
    Delete(JobId, Vec<Arc<str>>),
    /// Answer with [`Change::SnapshotFound`].
    FindSnapshot(JobId, Digest),
    /// Write a manifest, and answer with [`Change::SnapshotSaved`].
    SaveSnapshot(JobId, Digest, Arc<Snapshot>),
    /// A job is over and its processes are gone. Commit it or clean up, and then `remove` it.
    Ended(JobId, Outcome),
}

#[derive(Debug)]
struct Worker {
    machine: Machine,
    name: Arc<str>,
    attempts: BTreeSet<AttemptId>,
    /// Attempts that hold a slot or wait for one, and the memory that they may need.
    busy: u32,
    reserved: u64,
    tasks_done: u64,
    is_draining: bool,
    /// Jobs that have barred it since it last finished a task.
    barred_by: u32,
    quarantined_until: Duration,
}

#[derive(Debug)]
struct Attempt {
    job: JobId,
    worker: WorkerId,
    task: TaskId,
    started: Duration,
    holds_slot: bool,
    /// Since when its result has been unwanted.
    cancelled: Option<Duration>,
}

/// What the scheduler's parts write to.
#[derive(Debug, Default)]
struct Outbox {
    now: Duration,
    commands: Vec<Command>,
    logs_changes: bool,
    next_attempt: u64,
}

impl Outbox {
    fn tell(&mut self, worker: WorkerId, job: &JobId, message: ToRunner) {
        self.commands.push(Command::Send(worker, ToWorker::Job(job.clone(), message)));
    }

    fn new_attempt(&mut self) -> AttemptId {
        self.next_attempt += 1;
        AttemptId(self.next_attempt)
    }
}

/// The state of the whole grid.
#[derive(Debug, Default)]
pub struct Scheduler {
    workers: BTreeMap<WorkerId, Worker>,
    jobs: BTreeMap<JobId, Job>,
    attempts: BTreeMap<AttemptId, Attempt>,
    out: Outbox,
    total_slots: u64,
    /// Jobs that have changed since the last `decide`.
    changed: BTreeSet<JobId>,
    /// Workers that may have room now. Looking only at these keeps each event cheap.
    freed: BTreeSet<WorkerId>,
    /// Whether there is new work, which any idle worker may take.
    wake_all: bool,
}

impl Scheduler {
    /// `epoch` must exceed that of every earlier scheduler on the store, so that attempts get new
    /// names. Without `logs_changes` there are no [`Command::Log`]s.
    pub fn new(epoch: u32, logs_changes: bool) -> Self {
        Self {
            out: Outbox { next_attempt: u64::from(epoch) << 40, logs_changes, ..Outbox::default() },
            ..Self::default()
        }
    }

    /// Takes in an event. Call [`decide`](Self::decide) after one or many.
    pub fn handle(&mut self, now: Duration, event: Event) {
        self.out.now = now;
        match event {
            Event::JobAdded(progress, age) => {
                let id = progress.spec.id.clone();
                self.jobs.insert(id.clone(), Job::new(*progress, now, age));
                self.changed.insert(id);
            }
            Event::JobChanged(id, change) => self.change(&id, change),
            Event::Heard(worker, FromWorker::Hello(machine, _)) => self.join(worker, machine),
            Event::Heard(worker, _) if !self.workers.contains_key(&worker) => {}
            Event::Heard(worker, FromWorker::Job(job, message)) => self.hear(worker, job, message),
            Event::Heard(worker, FromWorker::Closed(job, failure)) => {
                self.process_ended(worker, &job, failure)
            }
            Event::Heard(worker, FromWorker::Draining) => {
                self.workers.entry(worker).and_modify(|worker| worker.is_draining = true);
                self.freed.insert(worker);
            }
            Event::WorkerLost(worker) => self.worker_lost(worker),
            Event::Tick => self.tick(),
        }
    }

    /// What to do about the events so far.
    pub fn decide(&mut self) -> Vec<Command> {
        while let Some(id) = self.changed.pop_first() {
            self.settle(&id);
        }
        self.place();
        std::mem::take(&mut self.out.commands)
    }

    fn join(&mut self, id: WorkerId, machine: Machine) {
        let std::collections::btree_map::Entry::Vacant(entry) = self.workers.entry(id) else {
            return;
        };
        self.total_slots += u64::from(machine.slots);
        entry.insert(Worker {
            name: machine.name.as_str().into(),
            machine,
            attempts: BTreeSet::new(),
            busy: 0,
            reserved: 0,
            tasks_done: 0,
            is_draining: false,
            barred_by: 0,
            quarantined_until: Duration::ZERO,
        });
        self.freed.insert(id);
        self.changed.extend(self.jobs.keys().cloned());
    }

    fn change(&mut self, id: &JobId, change: Change) {
        if let Some(job) = self.jobs.get_mut(id) {
            job.apply(change, &mut self.out);
            self.changed.insert(id.clone());
        }
    }

    fn hear(&mut self, worker: WorkerId, id: JobId, message: FromRunner) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let driver =
            job.driver.as_mut().filter(|driver| driver.worker == worker && driver.waits.is_none());
        let is_own = |attempt| {
            self.attempts
                .get(attempt)
                .is_some_and(|known| known.worker == worker && known.job == id)
        };
        match message {
            FromRunner::Step(attempt, step) => {
                let Some(driver) = driver.filter(|driver| driver.attempt == attempt) else {
                    return;
                };
                match &step {
                    Step::Print(text) => {
                        self.out.commands.push(Command::Print(id.clone(), text.clone()))
                    }
                    Step::Call(_, Call::Answered(_)) => {}
                    Step::Call(_, Call::EndRound(..)) => driver.waits = Some(Wait::Restart),
                    Step::Call(..) => driver.waits = Some(Wait::Answer),
                }
                self.change(&id, Change::Driver(step));
            }
            FromRunner::DriverFailed(attempt, failure) => {
                if job.driver.as_ref().is_some_and(|driver| driver.attempt == attempt) {
                    job.driver = None;
                    self.blame(&id, worker, None, attempt, failure);
                }
            }
            FromRunner::Computed(attempt) if is_own(&attempt) => self.free_slot(attempt),
            FromRunner::Finished(attempt, result) if is_own(&attempt) => {
                self.finish(attempt, result)
            }
            FromRunner::Log(task, text) => self.out.commands.push(Command::Logged(id, task, text)),
            FromRunner::Computed(_) | FromRunner::Finished(..) | FromRunner::Alive => {}
        }
    }

    fn free_slot(&mut self, id: AttemptId) {
        let attempt = self.attempts.get_mut(&id).expect("the attempt is out");
        if std::mem::take(&mut attempt.holds_slot) {
            let worker =
                self.workers.get_mut(&attempt.worker).expect("attempts go with their worker");
            let job = self.jobs.get_mut(&attempt.job).expect("attempts go with their job");
            worker.busy -= 1;
            worker.reserved -= Machine::footprint(job.progress.spec.memory);
            job.busy -= 1;
            job.links.get_mut(&attempt.worker).expect("attempts go with their link").busy -= 1;
            self.freed.insert(attempt.worker);
        }
    }

    /// Forgets an attempt. Its task is queued again unless it `succeeded` or has another.
    fn retire(&mut self, id: AttemptId, succeeded: bool) -> Attempt {
        self.free_slot(id);
        let attempt = self.attempts.remove(&id).expect("the attempt is out");
        self.workers
            .get_mut(&attempt.worker)
            .expect("attempts go with their worker")
            .attempts
            .remove(&id);
        self.freed.insert(attempt.worker);
        let job = self.jobs.get_mut(&attempt.job).expect("attempts go with their job");
        if let Some(queue) =
            job.queues.get_mut(&attempt.task.stage).filter(|_| attempt.cancelled.is_none())
        {
            let rivals = queue.end_attempt(attempt.task.index, id, succeeded);
            self.wake_all |= !succeeded;
            rivals.into_iter().for_each(|rival| self.cancel(rival));
        }
        attempt
    }

    fn cancel(&mut self, id: AttemptId) {
        let attempt = self.attempts.get_mut(&id).expect("the attempt is out");
        attempt.cancelled = Some(self.out.now);
        self.out.tell(attempt.worker, &attempt.job, ToRunner::Cancel(id));
    }

    fn finish(&mut self, id: AttemptId, result: Result<Box<Report>, Failure>) {
        let Attempt { job: job_id, worker, task, cancelled, .. } = self.retire(id, result.is_ok());
        let job = self.jobs.get_mut(&job_id).expect("attempts go with their job");
        match (result, cancelled) {
            (Ok(report), None) => {
                let own = self.workers.get_mut(&worker).expect("attempts go with their worker");
                (own.tasks_done, own.barred_by) = (own.tasks_done + 1, 0);
                job.note_success(worker, task, &report);
                let change = Change::Done(task, report, own.name.clone());
                self.change(&job_id, change);
                // The next event may be about an attempt that this one has made worthless.
                self.refresh_queues(&job_id);
            }
            (Ok(report), Some(_)) => {
                // What it has cached may be read in place of computing it, so its tallies count.
                if !report.cached.is_empty() && !report.tallies.is_empty() {
                    job.apply(Change::Tallied(report.tallies), &mut self.out);
                }
                let objects: Vec<_> =
                    report.product.runs.iter().filter_map(|run| run.object().cloned()).collect();
                self.out
                    .commands
                    .extend((!objects.is_empty()).then_some(Command::Delete(job_id, objects)));
            }
            (Err(failure), None) => self.blame(&job_id, worker, Some(task), id, failure),
            (Err(_), Some(_)) => {}
        }
    }

    fn refresh_queues(&mut self, id: &JobId) {
        let job = self.jobs.get_mut(id).expect("the job is known");
        let (has_new_work, worthless) = job.refresh_queues(&mut self.out);
        self.wake_all |= has_new_work;
        worthless.into_iter().for_each(|attempt| self.cancel(attempt));
    }

    /// Does what a job's changes call for.
    fn settle(&mut self, id: &JobId) {
        if !self.jobs.contains_key(id) {
            return;
        }
        self.refresh_queues(id);
        let job = self.jobs.get_mut(id).expect("it was just there");
        job.settle(&mut self.out);
        if job.needs_driver() {
            self.start_driver(id);
        }
    }

    /// Forgets a job that has ended.
    pub fn remove(&mut self, id: &JobId) {
        self.jobs.remove(id);
    }

    /// How a job is doing. `summary` has what only the coordinator knows.
    pub fn status(&self, now: Duration, mut summary: JobSummary) -> Option<JobStatus> {
        let job = self.jobs.get(&summary.id)?;
        let history = &job.progress.history;
        let mut stages: Vec<_> = history.stages().cloned().collect();
        for stage in &mut stages {
            let Some(queue) = job.queues.get(&stage.number) else { continue };
            let running = || queue.attempts().map(|id| &self.attempts[&id]);
            stage.running = running().count() as u32;
            stage.elapsed_ms = (job.micros(now) / 1000).saturating_sub(stage.started_ms);
            let oldest = running().min_by_key(|attempt| attempt.started).map(|attempt| TaskTime {
                stage: stage.number,
                index: attempt.task.index,
                worker: self.workers[&attempt.worker].name.clone(),
                started_micros: job.micros(attempt.started),
                micros: now.saturating_sub(attempt.started).as_micros() as u64,
            });
            stage.slowest =
                stage.slowest.take().into_iter().chain(oldest).max_by_key(|task| task.micros);
        }
        summary.tasks_done = history.tasks_done;
        let waiting_for =
            job.progress.outcome.is_none().then(|| self.missing_worker(job)).flatten();
        if waiting_for.is_some() {
            summary.state = State::Waiting;
        }
        let advice = history::advice(&stages, &history.totals);
        Some(JobStatus {
            job: summary,
            waiting_for,
            stages,
            totals: history.totals,
            reports: history.reports.clone(),
            advice,
            failure: None,
        })
    }

    /// How many of a job's tasks have finished, what they cost, and whether it lacks a worker.
    pub fn brief(&self, id: &JobId) -> Option<(u64, Metrics, bool)> {
        let job = self.jobs.get(id)?;
        let is_waiting = job.progress.outcome.is_none() && self.missing_worker(job).is_some();
        Some((job.progress.history.tasks_done, job.progress.history.totals, is_waiting))
    }

    /// A job's latest tasks.
    pub fn timeline(&self, id: &JobId) -> Option<Vec<TaskTime>> {
        Some(self.jobs.get(id)?.progress.history.timeline.iter().cloned().collect())
    }

    /// What it takes to run the task that failed a job again.
    pub fn post_mortem(&self, id: &JobId, task: TaskId) -> Option<(&Progress, Task)> {
        let progress = &self.jobs.get(id)?.progress;
        let role = *progress.roles.get(&task.stage).filter(|_| progress.current.is_some())?;
        progress
            .can_describe(role)
            .then(|| (progress, progress.task(role, task.index, AttemptId(0))))
    }

    /// The tasks that wait for a slot.
    pub fn backlog(&self) -> u64 {
        self.jobs.values().map(Job::pending).sum()
    }

    /// The connected workers.
    pub fn workers(&self) -> Vec<WorkerStatus> {
        let state = |worker: &Worker| match worker.is_draining {
            true => "draining",
            false if worker.quarantined_until > self.out.now => "quarantined",
            false => "ready",
        };
        let status = |worker: &Worker| WorkerStatus {
            machine: worker.machine.clone(),
            running: worker.attempts.len() as u32,
            tasks_done: worker.tasks_done,
            state: state(worker).into(),
        };
        self.workers.values().map(status).collect()
    }
}
