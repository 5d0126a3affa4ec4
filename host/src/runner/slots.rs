//! The tasks that wait in this process, and the threads that take them.

use super::Context;
use super::attempt::{Assigned, Attempt};
use super::session::Session;
use crate::ids::AttemptId;
use crate::journal::Journal;
use crate::task::{Task, Work};
use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct TaskQueue {
    state: Mutex<State>,
    ready: Condvar,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Assigned>,
    idle_threads: usize,
}

impl TaskQueue {
    /// Adds a task, and says whether no thread is free to take it.
    pub fn push(&self, context: &Context, task: Task, journal: Arc<Journal>, slots: usize) -> bool {
        let mut assigned = Assigned::new(context, task, journal);
        if self.len() < slots * crate::task::FETCHED_AHEAD as usize {
            assigned.prefetch(context);
        }
        let mut state = self.state.lock();
        state.tasks.push_back(assigned);
        self.ready.notify_one();
        state.tasks.len() > state.idle_threads
    }

    pub fn len(&self) -> usize {
        self.state.lock().tasks.len()
    }

    /// Withdraws a task, if it has not started.
    pub fn remove(&self, attempt: AttemptId) -> bool {
        let tasks = &mut self.state.lock().tasks;
        tasks
            .iter()
            .position(|assigned| assigned.task.attempt == attempt)
            .and_then(|at| tasks.remove(at))
            .is_some()
    }

    /// The next task, if one comes in time.
    pub fn take(&self, patience: Duration) -> Option<Assigned> {
        let mut state = self.state.lock();
        if state.tasks.is_empty() {
            state.idle_threads += 1;
            self.ready.wait_while_until(
                &mut state,
                |state| state.tasks.is_empty(),
                Instant::now() + patience,
            );
            state.idle_threads -= 1;
        }
        state.tasks.pop_front()
    }
}

/// Runs tasks, one at a time, for ever.
pub fn serve(context: Arc<Context>) {
    let mut next = None;
    loop {
        next = match next.or_else(|| context.queue.take(Duration::from_secs(3600))) {
            Some(assigned) if assigned.task.work == Work::Regroup => {
                Attempt::regroup(&context, assigned);
                None
            }
            Some(assigned) => Session::replicate(context.clone(), assigned),
            None => None,
        };
    }
}
