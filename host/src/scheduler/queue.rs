//! The tasks of one stage that are not done: those that wait, and those that are out.

use super::stage::{Role, Stage};
use crate::ids::{AttemptId, WorkerId};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// How long tasks wait for the worker that has their cache, after it last took one.
const LOCALITY_WAIT: Duration = Duration::from_secs(1);
/// Several tasks that read no more than this can hold their input while they wait.
const LITTLE_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub struct Queue {
    pub role: Role,
    pub revision: u32,
    pub generation: u32,
    /// False while something that it reads is being rebuilt.
    pub is_runnable: bool,
    /// Whether each task is known to read a little from the store.
    pub reads_little: bool,
    anywhere: VecDeque<u32>,
    /// Tasks whose cached input is on one worker.
    local: BTreeMap<WorkerId, VecDeque<u32>>,
    /// Slow tasks that may get a second attempt, on any worker but this.
    stragglers: Vec<(u32, WorkerId)>,
    waiting: usize,
    out: BTreeMap<u32, Vec<AttemptId>>,
    last_local: Duration,
    finished: u32,
    finished_time: Duration,
}

impl Queue {
    pub fn new(role: Role, stage: &Stage) -> Self {
        Self {
            role,
            revision: stage.revision,
            generation: stage.generation,
            is_runnable: false,
            reads_little: stage.tasks.iter().all(|task| (1..=LITTLE_BYTES).contains(&task.weight)),
            anywhere: VecDeque::new(),
            local: BTreeMap::new(),
            stragglers: Vec::new(),
            waiting: 0,
            out: BTreeMap::new(),
            last_local: Duration::ZERO,
            finished: 0,
            finished_time: Duration::ZERO,
        }
    }

    /// Queues every task that is neither done nor out, the heaviest first.
    pub fn fill(&mut self, stage: &Stage, now: Duration, home: impl Fn(u32) -> Option<WorkerId>) {
        let is_open = |index: &u32| {
            stage.tasks[*index as usize].product.is_none() && !self.out.contains_key(index)
        };
        let mut open: Vec<u32> = (0..stage.tasks.len() as u32).filter(is_open).collect();
        // By powers of two, so that even tasks stay in order.
        open.sort_by_key(|&index| stage.tasks[index as usize].weight.leading_zeros());
        (self.revision, self.waiting, self.last_local) = (stage.revision, open.len(), now);
        self.anywhere.clear();
        self.local.clear();
        for index in open {
            home(index)
                .map_or(&mut self.anywhere, |worker| self.local.entry(worker).or_default())
                .push_back(index);
        }
    }

    /// Tasks that could start now.
    pub fn pending(&self) -> usize {
        if self.is_runnable { self.waiting + self.stragglers.len() } else { 0 }
    }

    pub fn waiting(&self) -> impl Iterator<Item = u32> {
        self.anywhere.iter().chain(self.local.values().flatten()).copied()
    }

    /// Whether a task waits for this worker, which has its cached input.
    pub fn has_local(&self, worker: WorkerId) -> bool {
        self.local.get(&worker).is_some_and(|tasks| !tasks.is_empty())
    }

    pub fn mean_time(&self) -> Option<Duration> {
        self.finished_time.checked_div(self.finished)
    }

    pub fn note_time(&mut self, time: Duration) {
        self.finished += 1;
        self.finished_time = self.finished_time.saturating_add(time);
    }

    /// The next task for a worker. One with no `free_slot` does not take others' work.
    pub fn take(&mut self, worker: WorkerId, now: Duration, free_slot: bool) -> Option<u32> {
        let own = self.local.get_mut(&worker).and_then(VecDeque::pop_front);
        if own.is_some() {
            self.last_local = now;
        }
        let patience = LOCALITY_WAIT.max(self.mean_time().unwrap_or_default() * 2);
        let may_steal = free_slot && now >= self.last_local + patience;
        let index = own.or_else(|| self.anywhere.pop_front()).or_else(|| {
            self.local
                .values_mut()
                .filter(|_| may_steal)
                .max_by_key(|tasks| tasks.len())?
                .pop_back()
        });
        if index.is_some() {
            self.waiting -= 1;
            return index;
        }
        let at = self.stragglers.iter().position(|(_, slow)| free_slot && *slow != worker)?;
        Some(self.stragglers.swap_remove(at).0)
    }

    pub fn begin_attempt(&mut self, index: u32, attempt: AttemptId) {
        self.out.entry(index).or_default().push(attempt);
    }

    /// Returns the task's other attempts, if this one has beaten them.
    pub fn end_attempt(
        &mut self,
        index: u32,
        attempt: AttemptId,
        succeeded: bool,
    ) -> Vec<AttemptId> {
        let mut others = self.out.remove(&index).unwrap_or_default();
        others.retain(|other| *other != attempt);
        self.stragglers.retain(|(slow, _)| *slow != index);
        if succeeded {
            return others;
        }
        if others.is_empty() {
            self.anywhere.push_front(index);
            self.waiting += 1;
        } else {
            self.out.insert(index, others);
        }
        Vec::new()
    }

    pub fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.out.values().flatten().copied()
    }

    /// Offers a second attempt at each task that has only one, if `slow_on` names its worker.
    pub fn find_stragglers(&mut self, slow_on: impl Fn(u32, AttemptId) -> Option<WorkerId>) {
        let alone =
            self.out.iter().filter(|(_, attempts)| self.waiting == 0 && attempts.len() == 1);
        self.stragglers = alone
            .filter_map(|(&index, attempts)| Some((index, slow_on(index, attempts[0])?)))
            .collect();
    }

    /// Lets any worker take what waited for one that is gone.
    pub fn release(&mut self, worker: WorkerId) {
        self.anywhere.extend(self.local.remove(&worker).into_iter().flatten());
    }
}
