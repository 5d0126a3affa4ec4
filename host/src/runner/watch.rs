//! Keeps an eye on running guests from outside: for cancellation, and for stalls.

use super::Context;
use crate::failure::{Cause, Failure};
use crate::ids::AttemptId;
use crate::protocol::{FromRunner, HEARTBEAT};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const FLUSH_EVERY: Duration = Duration::from_millis(20);

pub fn cancelled() -> Failure {
    Failure::new(Cause::Cancelled, "the attempt was cancelled")
}

/// What a guest's thread shares with the watcher.
#[derive(Default)]
pub struct Watch {
    is_cancelled: AtomicBool,
    has_called: AtomicBool,
    /// It waits for a slot or for an answer, which is no stall.
    is_waiting: AtomicBool,
}

impl Watch {
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    /// Notes that the guest is getting on.
    pub fn touch(&self) {
        self.has_called.store(true, Relaxed);
    }

    pub fn set_waiting(&self, is_waiting: bool) {
        self.touch();
        self.is_waiting.store(is_waiting, Relaxed);
    }
}

struct Watched {
    watch: Arc<Watch>,
    is_driver: bool,
    last_call: Instant,
}

#[derive(Default)]
pub struct Watches(Mutex<HashMap<AttemptId, Watched>>);

impl Watches {
    pub fn add(&self, attempt: AttemptId, is_driver: bool) -> Arc<Watch> {
        let watch = Arc::new(Watch { is_waiting: true.into(), ..Watch::default() });
        self.0.lock().insert(
            attempt,
            Watched { watch: watch.clone(), is_driver, last_call: Instant::now() },
        );
        watch
    }

    pub fn remove(&self, attempt: AttemptId) {
        self.0.lock().remove(&attempt);
    }

    pub fn cancel(&self, attempt: AttemptId) {
        if let Some(watched) = self.0.lock().get(&attempt) {
            watched.watch.is_cancelled.store(true, Relaxed);
        }
    }
}

/// Flushes the outbox, beats the heart, and fails the job if a guest has stalled.
pub fn keep_watch(context: Arc<Context>) {
    let limit = context.spec.stall_timeout;
    loop {
        for _ in 0..HEARTBEAT.as_millis() / FLUSH_EVERY.as_millis() {
            std::thread::sleep(FLUSH_EVERY);
            context.outbox.flush();
        }
        context.outbox.send(&FromRunner::Alive);
        for (&attempt, watched) in context.watches.0.lock().iter_mut() {
            if watched.watch.has_called.swap(false, Relaxed)
                || watched.watch.is_waiting.load(Relaxed)
            {
                watched.last_call = Instant::now();
            } else if watched.last_call.elapsed() > limit {
                let (who, limit) = (
                    if watched.is_driver { "`main`" } else { "a task" },
                    humantime::format_duration(limit),
                );
                let failure = Failure::job(format!(
                    "{who} has read and written nothing for {limit}: if it is not in an endless loop, raise --stall-timeout"
                ));
                context.outbox.send(&match watched.is_driver {
                    true => FromRunner::DriverFailed(attempt, failure),
                    false => FromRunner::Finished(attempt, Err(failure)),
                });
            }
        }
    }
}
