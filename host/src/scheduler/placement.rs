//! Gives tasks to workers that have room. A faster worker has room more often, so it gets more.

use super::job::Job;
use super::{Attempt, Change, Command, Scheduler, Worker};
use crate::ids::{JobId, WorkerId};
use crate::protocol::{ToRunner, ToWorker};
use crate::spec::{Floats, Machine};
use crate::task::FETCHED_AHEAD;
use bytesize::ByteSize;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

/// Tasks shorter than this are queued many deep, because a round trip takes as long as they do.
const BRIEF_TASK: Duration = Duration::from_millis(1);
const BRIEF_DEPTH: u64 = 64;
/// While a task shorter than this runs, a remote store may not deliver all that the next reads.
const SHORT_TASK: Duration = Duration::from_millis(200);

impl Worker {
    /// Whether it could run the job's tasks, were it idle.
    pub(super) fn suits(&self, job: &Job) -> bool {
        let is_foreign =
            matches!(&job.progress.floats, Some(Floats::Native(cpu)) if *cpu != self.machine.cpu);
        !is_foreign && self.machine.slots_for(job.progress.spec.memory) > 0
    }

    pub(super) fn is_available(&self, now: Duration) -> bool {
        !self.is_draining && self.quarantined_until <= now
    }
}

impl Scheduler {
    fn accepts(&self, id: WorkerId, job: &Job) -> bool {
        let worker = &self.workers[&id];
        let is_closing = job.links.get(&id).is_some_and(|link| link.is_closing);
        worker.is_available(self.out.now)
            && worker.suits(job)
            && !job.faults.bars(id)
            && !is_closing
    }

    /// What a job that no worker can run is waiting for.
    pub(super) fn missing_worker(&self, job: &Job) -> Option<String> {
        if self.workers.keys().any(|&worker| self.accepts(worker, job)) {
            return None;
        }
        let needed = Machine::footprint(job.progress.spec.memory);
        Some(match &job.progress.floats {
            _ if self.workers.is_empty() => "a worker: none is connected".into(),
            _ if self.workers.values().all(|worker| worker.machine.memory < needed) => {
                format!("a worker with {} of memory, for this --memory", ByteSize(needed))
            }
            Some(Floats::Native(cpu)) => {
                format!("an available {cpu} worker, as the job started on that CPU family")
            }
            _ => "an available worker".into(),
        })
    }

    pub(super) fn start_driver(&mut self, id: &JobId) {
        let job = &self.jobs[id];
        let drivers_on = |worker| {
            self.jobs
                .values()
                .filter(|job| job.driver.as_ref().is_some_and(|d| d.worker == worker))
                .count()
        };
        let candidates =
            || self.workers.keys().copied().filter(|&worker| self.accepts(worker, job));
        let Some(worker) = candidates()
            .min_by_key(|&worker| (!job.links.contains_key(&worker), drivers_on(worker)))
        else {
            return;
        };
        let cpu = &self.workers[&worker].machine.cpu;
        let is_mixed = candidates().any(|other| self.workers[&other].machine.cpu != *cpu);
        let floats = if is_mixed || job.progress.spec.portable_floats {
            Floats::Portable
        } else {
            Floats::Native(cpu.clone())
        };
        let job = self.jobs.get_mut(id).expect("the job is known");
        if job.progress.floats.is_none() {
            job.apply(Change::Floats(floats), &mut self.out);
        }
        job.start_driver(worker, &mut self.out);
    }

    pub(super) fn place(&mut self) {
        let freed = std::mem::take(&mut self.freed);
        self.release_drained(&freed);
        let wake_all = std::mem::take(&mut self.wake_all);
        if self.backlog() == 0 {
            return;
        }
        let candidates: Vec<WorkerId> = if wake_all {
            self.workers.keys().copied().collect()
        } else {
            freed.into_iter().collect()
        };
        // Every free slot first, a task at a time, so that a small stage spreads over the workers.
        for free_slot in [true, false] {
            let mut ring = VecDeque::from(candidates.clone());
            while let Some(worker) = ring.pop_front() {
                if self.launch_on(worker, free_slot) {
                    ring.push_back(worker);
                }
            }
        }
    }

    fn release_drained(&mut self, freed: &BTreeSet<WorkerId>) {
        for &id in freed {
            if self
                .workers
                .get(&id)
                .is_some_and(|worker| worker.is_draining && worker.attempts.is_empty())
            {
                self.out.commands.push(Command::Send(id, ToWorker::Drained));
                self.remove_worker(id, None);
            }
        }
        while let Some(id) = self.changed.pop_first() {
            self.settle(&id);
        }
    }

    /// Starts one task on a worker: in a free slot or, without `free_slot`, queued ahead of one so
    /// that its input is fetched while another task runs.
    fn launch_on(&mut self, id: WorkerId, free_slot: bool) -> bool {
        if self
            .workers
            .get(&id)
            .is_none_or(|worker| free_slot && worker.busy >= worker.machine.slots)
        {
            return false;
        }
        let mut hungry: Vec<&Job> = self.jobs.values().filter(|job| job.pending() > 0).collect();
        if !free_slot && hungry.len() > 1 {
            return false;
        }
        hungry.retain(|job| self.accepts(id, job));
        // The job with the fewest running tasks goes first, which shares the slots fairly.
        hungry.sort_by_key(|job| job.busy);
        for job_id in hungry.into_iter().map(|job| job.id.clone()).collect::<Vec<_>>() {
            let job = self.jobs.get_mut(&job_id).expect("it was just there");
            let worker = self.workers.get_mut(&id).expect("it was just there");
            let footprint = Machine::footprint(job.progress.spec.memory);
            let slots = u64::from(worker.machine.slots_for(job.progress.spec.memory));
            // A process has a thread for each slot, so only a job that has them all can queue.
            let has_all_slots = job
                .links
                .get(&id)
                .is_some_and(|link| link.busy == worker.busy && u64::from(link.busy) >= slots);
            let has_room = if free_slot {
                worker.reserved + footprint <= worker.machine.memory
            } else {
                has_all_slots
            };
            if !has_room {
                continue;
            }
            let taken =
                job.queues.values_mut().filter(|queue| queue.pending() > 0).find_map(|queue| {
                    let depth = match queue.mean_time() {
                        Some(time) if time < BRIEF_TASK => BRIEF_DEPTH,
                        time if queue.reads_little && time.is_none_or(|time| time < SHORT_TASK) => {
                            FETCHED_AHEAD
                        }
                        _ => 1,
                    };
                    // The last tasks are not queued, lest they wait behind a long one while a slot idles.
                    // Those that are to run here anyway have nothing to lose by it.
                    let spare = (queue.pending() as u64 / self.total_slots)
                        .max(u64::from(queue.has_local(id)) * FETCHED_AHEAD);
                    let ahead = depth.min(spare);
                    let may_take = free_slot || u64::from(worker.busy) < slots * (1 + ahead);
                    Some((may_take.then(|| queue.take(id, self.out.now, free_slot))??, queue))
                });
            let Some((index, queue)) = taken else { continue };
            let attempt = self.out.new_attempt();
            queue.begin_attempt(index, attempt);
            let task = job.progress.task(queue.role, index, attempt);
            job.sync(id, &mut self.out).busy += 1;
            job.busy += 1;
            worker.busy += 1;
            worker.reserved += footprint;
            worker.attempts.insert(attempt);
            let record = Attempt {
                job: job_id.clone(),
                worker: id,
                task: task.id,
                started: self.out.now,
                holds_slot: true,
                cancelled: None,
            };
            self.attempts.insert(attempt, record);
            self.out.tell(id, &job_id, ToRunner::Run(Box::new(task)));
            return true;
        }
        false
    }
}
