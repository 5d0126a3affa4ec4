//! What must hold after every `decide`. The simulation checks it.

use super::Scheduler;
use crate::spec::Machine;
use std::collections::BTreeSet;

/// The invariant that does not hold.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("it should hold that {0}")]
pub struct Broken(pub &'static str);

pub(super) fn require(holds: bool, invariant: &'static str) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(Broken(invariant)) }
}

impl Scheduler {
    /// Checks the books against each other.
    pub fn check(&self) -> Result<(), Broken> {
        let in_slots = || self.attempts.values().filter(|attempt| attempt.holds_slot);
        require(
            self.total_slots
                == self.workers.values().map(|worker| u64::from(worker.machine.slots)).sum::<u64>(),
            "slots add up",
        )?;
        for (id, attempt) in &self.attempts {
            require(
                self.workers
                    .get(&attempt.worker)
                    .is_some_and(|worker| worker.attempts.contains(id)),
                "an attempt has a worker",
            )?;
            let job =
                self.jobs.get(&attempt.job).filter(|job| job.links.contains_key(&attempt.worker));
            require(job.is_some(), "an attempt has a process")?;
            let queue = job.and_then(|job| job.queues.get(&attempt.task.stage));
            let is_queued = queue.is_some_and(|queue| queue.attempts().any(|known| known == *id));
            require(
                is_queued == attempt.cancelled.is_none(),
                "an attempt is in its queue until it is cancelled",
            )?;
        }
        for (&id, worker) in &self.workers {
            let own = || in_slots().filter(|attempt| attempt.worker == id);
            let reserved: u64 = own()
                .map(|attempt| Machine::footprint(self.jobs[&attempt.job].progress.spec.memory))
                .sum();
            require(
                worker.busy as usize == own().count() && worker.reserved == reserved,
                "a worker's load is its attempts'",
            )?;
            let fits =
                worker.busy <= worker.machine.slots && worker.reserved <= worker.machine.memory;
            require(
                fits || own().map(|attempt| &attempt.job).collect::<BTreeSet<_>>().len() == 1,
                "only one job queues on a worker",
            )?;
        }
        for job in self.jobs.values() {
            let progress = &job.progress;
            require(
                job.busy as usize == in_slots().filter(|attempt| attempt.job == job.id).count(),
                "a job's load is its attempts'",
            )?;
            require(
                job.links.keys().all(|worker| self.workers.contains_key(worker)),
                "a process has a worker",
            )?;
            require(
                job.driver.as_ref().is_none_or(|driver| job.links.contains_key(&driver.worker)),
                "a driver has a process",
            )?;
            for role in progress.runnable.iter().filter(|_| progress.outcome.is_none()) {
                let stage = &progress.stages[role];
                require(progress.can_describe(*role), "a runnable stage has its inputs")?;
                let queue =
                    job.queues.get(&stage.number).ok_or(Broken("a runnable stage has a queue"))?;
                let out: BTreeSet<u32> =
                    queue.attempts().map(|attempt| self.attempts[&attempt].task.index).collect();
                let mut open: Vec<u32> = queue.waiting().chain(out).collect();
                open.sort_unstable();
                let undone = (0..)
                    .zip(&stage.tasks)
                    .filter(|(_, task)| task.product.is_none())
                    .map(|(index, _)| index);
                require(
                    open.into_iter().eq(undone),
                    "a task is done, waiting or out, and only one of those",
                )?;
            }
        }
        Ok(())
    }
}
