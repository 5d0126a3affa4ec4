//! What is tried again, how often, and where not.

use super::{Change, Command, Scheduler};
use crate::failure::{Cause, Failure};
use crate::ids::{AttemptId, JobId, TaskId, WorkerId};
use std::collections::BTreeMap;
use std::time::Duration;

/// A worker that this many jobs in a row have barred gets no work for a while.
const BARS_TO_QUARANTINE: u32 = 3;
const QUARANTINE: Duration = Duration::from_secs(300);
/// How long a cancelled attempt may go without a host call before its process is killed.
const CANCEL_GRACE: Duration = Duration::from_secs(20);
/// A task is slow after this many times the mean, and never before `SLOW_AT_LEAST`.
const SLOW_FACTOR: f64 = 3.0;
const SLOW_AT_LEAST: Duration = Duration::from_secs(2);

/// Each has its own count, so that one kind of trouble does not use up the retries for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Budget {
    Storage,
    Crash,
    WorkerLost,
    LostData,
}

impl Budget {
    fn tries(self) -> u32 {
        match self {
            Self::Storage | Self::Crash | Self::LostData => 5,
            // Spot machines go away through no fault of the task.
            Self::WorkerLost => 12,
        }
    }
}

/// A job's record of trouble.
#[derive(Debug, Default)]
pub struct Faults {
    /// For each task, or for the driver.
    spent: BTreeMap<(Option<TaskId>, Budget), u32>,
    /// A worker's failures in a row, weighted.
    strikes: BTreeMap<WorkerId, u32>,
    /// The newest attempt when each product was last declared lost. Older ones report old news.
    lost_at: BTreeMap<TaskId, AttemptId>,
}

impl Faults {
    const STRIKES_TO_BAR: u32 = 4;

    pub fn bars(&self, worker: WorkerId) -> bool {
        self.strikes.get(&worker).is_some_and(|strikes| *strikes >= Self::STRIKES_TO_BAR)
    }

    pub fn note_success(&mut self, worker: WorkerId) {
        if !self.bars(worker) {
            self.strikes.remove(&worker);
        }
    }

    /// Returns the failure that ends the job, if this was the last try.
    fn spend(
        &mut self,
        task: Option<TaskId>,
        budget: Budget,
        failure: &Failure,
    ) -> Option<Failure> {
        let spent = self.spent.entry((task, budget)).or_default();
        *spent += 1;
        (*spent >= budget.tries()).then(|| {
            let mut failure = failure.clone();
            failure.message = format!("{} (gave up after {spent} tries)", failure.message);
            failure.task = failure
                .task
                .take()
                .or(task.map(|task| (task, "which was running each time".into())));
            failure
        })
    }
}

impl Scheduler {
    /// Deals with the failure of a task's attempt, which has been retired, or of the driver's.
    pub(super) fn blame(
        &mut self,
        id: &JobId,
        worker: WorkerId,
        task: Option<TaskId>,
        attempt: AttemptId,
        mut failure: Failure,
    ) {
        failure.worker = Some(self.workers[&worker].name.to_string());
        self.note_retry(id, task.filter(|_| failure.cause != Cause::Job));
        let faults = &mut self.jobs.get_mut(id).expect("the job is known").faults;
        let change = match failure.cause {
            Cause::Job => Some(Change::Failed(failure)),
            Cause::Cancelled => None,
            Cause::Storage => faults.spend(task, Budget::Storage, &failure).map(Change::Failed),
            Cause::Crash => faults.spend(task, Budget::Crash, &failure).map(Change::Failed),
            Cause::Worker => return self.strike(id, worker, 2, failure),
            Cause::LostData(origin)
                if faults.lost_at.get(&origin).is_some_and(|&newest| attempt <= newest) =>
            {
                None
            }
            Cause::LostData(origin) => {
                faults.lost_at.insert(origin, AttemptId(self.out.next_attempt));
                self.out.commands.push(Command::Notice(
                    id.clone(),
                    format!("rebuilding task {origin}: {}", failure.message),
                ));
                Some(
                    faults
                        .spend(Some(origin), Budget::LostData, &failure)
                        .map_or(Change::Lost(origin), Change::Failed),
                )
            }
        };
        if let Some(change) = change {
            self.change(id, change);
            self.refresh_queues(id);
        }
        self.changed.insert(id.clone());
    }

    fn note_retry(&mut self, id: &JobId, task: Option<TaskId>) {
        let history = &mut self.jobs.get_mut(id).expect("the job is known").progress.history;
        if let Some(stage) = task.and_then(|task| history.stage(task.stage)) {
            stage.retries += 1;
        }
    }

    /// Holds a failure against a worker. A job avoids a worker that keeps failing it.
    fn strike(&mut self, id: &JobId, worker: WorkerId, weight: u32, failure: Failure) {
        self.changed.insert(id.clone());
        let job = self.jobs.get_mut(id).expect("the job is known");
        if job.faults.bars(worker) {
            return;
        }
        *job.faults.strikes.entry(worker).or_default() += weight;
        if !job.faults.bars(worker) {
            return;
        }
        job.queues.values_mut().for_each(|queue| queue.release(worker));
        let now = self.out.now;
        if !self.workers.iter().any(|(&other, known)| known.suits(job) && !job.faults.bars(other)) {
            return self.change(id, Change::Failed(failure));
        }
        let has_stand_in =
            self.workers.iter().any(|(&other, known)| other != worker && known.is_available(now));
        let own = self.workers.get_mut(&worker).expect("the worker is known");
        self.out.commands.push(Command::Notice(
            id.clone(),
            format!("refusing the worker {}: {}", own.name, failure.message),
        ));
        own.barred_by += 1;
        if own.barred_by >= BARS_TO_QUARANTINE && has_stand_in {
            own.quarantined_until = now + QUARANTINE;
        }
    }

    /// A job's process is gone: because it was closed, or with this failure.
    pub(super) fn process_ended(&mut self, worker: WorkerId, id: &JobId, failure: Option<Failure>) {
        let Some(link) = self.jobs.get(id).and_then(|job| job.links.get(&worker)) else { return };
        let failure = failure.filter(|_| !link.is_closing).map(|mut failure| {
            failure.worker = Some(self.workers[&worker].name.to_string());
            failure
        });
        self.unlink(worker, id, failure.as_ref().map(|failure| (Budget::Crash, failure)));
        if let Some(failure) = failure {
            self.out.commands.push(Command::Notice(
                id.clone(),
                format!("on {}, {}", self.workers[&worker].name, failure.message),
            ));
            self.strike(id, worker, 1, failure);
        }
    }

    fn unlink(&mut self, worker: WorkerId, id: &JobId, blame: Option<(Budget, &Failure)>) {
        let own = self.workers[&worker]
            .attempts
            .iter()
            .copied()
            .filter(|attempt| self.attempts[attempt].job == *id);
        let mut suspects = self.workers[&worker].machine.slots;
        for attempt in own.collect::<Vec<_>>() {
            let was_in_slot = self.attempts[&attempt].holds_slot;
            let attempt = self.retire(attempt, false);
            // Those that were only queued are not to blame.
            if let (Some((budget, failure)), None, true) = (blame, attempt.cancelled, suspects > 0)
            {
                suspects -= u32::from(was_in_slot);
                self.note_retry(id, Some(attempt.task));
                let faults = &mut self.jobs.get_mut(id).expect("the job is known").faults;
                if let Some(failure) = faults.spend(Some(attempt.task), budget, failure) {
                    self.change(id, Change::Failed(failure));
                }
            }
        }
        self.jobs.get_mut(id).expect("the job is known").unlink(worker);
        self.changed.insert(id.clone());
        self.wake_all = true;
    }

    pub(super) fn worker_lost(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.get(&id) else { return };
        self.remove_worker(
            id,
            Some(Failure::new(Cause::Crash, format!("the worker {} was lost", worker.name))),
        );
    }

    pub(super) fn remove_worker(&mut self, id: WorkerId, failure: Option<Failure>) {
        for job in self
            .jobs
            .values()
            .filter(|job| job.links.contains_key(&id))
            .map(|job| job.id.clone())
            .collect::<Vec<_>>()
        {
            self.out.commands.extend(
                failure
                    .as_ref()
                    .map(|failure| Command::Notice(job.clone(), failure.message.clone())),
            );
            self.unlink(id, &job, failure.as_ref().map(|failure| (Budget::WorkerLost, failure)));
        }
        let worker = self.workers.remove(&id).expect("the worker is known");
        self.total_slots -= u64::from(worker.machine.slots);
    }

    /// Enforces the deadlines.
    pub(super) fn tick(&mut self) {
        let now = self.out.now;
        for attempt in self
            .attempts
            .values()
            .filter(|attempt| attempt.cancelled.is_some_and(|since| now >= since + CANCEL_GRACE))
        {
            self.jobs
                .get_mut(&attempt.job)
                .expect("attempts go with their job")
                .close(attempt.worker, &mut self.out);
        }
        for id in Vec::from_iter(self.jobs.keys().cloned()) {
            self.find_stragglers(&id);
            let job = &self.jobs[&id];
            let overdue = job.overdue_links(now);
            if let Some(timeout) = job
                .progress
                .spec
                .timeout
                .filter(|timeout| job.micros(now) >= timeout.as_micros() as u64)
            {
                let message = format!(
                    "the job took longer than its --timeout of {}",
                    humantime::format_duration(timeout)
                );
                self.change(&id, Change::Failed(Failure::job(message)));
            }
            overdue.into_iter().for_each(|worker| self.unlink(worker, &id, None));
            self.changed.insert(id);
        }
        self.wake_all = true;
    }

    fn find_stragglers(&mut self, id: &JobId) {
        let job = self.jobs.get_mut(id).expect("the job is known");
        for queue in job.queues.values_mut() {
            let (Some(stage), Some(mean)) =
                (job.progress.stages.get(&queue.role), queue.mean_time())
            else {
                continue;
            };
            if 2 * stage.done() < stage.tasks.len() {
                continue;
            }
            let mean_weight = stage.tasks.iter().map(|task| task.weight as f64).sum::<f64>()
                / stage.tasks.len() as f64;
            queue.find_stragglers(|index, attempt| {
                // A task that is slow because it has more to read would be as slow anywhere.
                let size =
                    (stage.tasks[index as usize].weight as f64 / mean_weight.max(1.0)).max(1.0);
                let attempt = &self.attempts[&attempt];
                let allowed =
                    (mean.as_secs_f64() * SLOW_FACTOR * size).max(SLOW_AT_LEAST.as_secs_f64());
                ((self.out.now - attempt.started).as_secs_f64() > allowed).then_some(attempt.worker)
            });
        }
    }
}
