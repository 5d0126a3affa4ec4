//! One instance of a component, as the driver or as a replica.
//!
//! Both replay the journal in the same way, and differ only at its end: the driver goes on and
//! records, and a replica, which must be at its task's action by then, serves.

use super::Context;
use super::attempt::{Assigned, Attempt};
use super::console::Console;
use super::imports::Handles;
use super::map_reduce;
use super::watch::{self, Watch};
use crate::contract::NodeId;
use crate::encoding;
use crate::failure::Failure;
use crate::ids::AttemptId;
use crate::journal::{Answer, Entry, Journal};
use crate::limits;
use crate::protocol::{Call, Effects, FromRunner, Step};
use crate::sandbox::{Ending, Guest, Result, Stop};
use crate::task::Work;
use serde::Serialize;
use std::hash::Hasher;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, SystemTime};
use wasmgrid_core::hash::StableHasher;

/// A replica with no task gives up its memory after this long, or longer if it was slow to replay.
const IDLE: Duration = Duration::from_secs(2);

pub struct Session {
    pub context: Arc<Context>,
    pub journal: Arc<Journal>,
    /// The journaled calls so far. The driver's run ahead of its copy of the journal.
    pub cursor: usize,
    pub next_node: NodeId,
    pub role: Role,
    pub handles: Handles,
    /// A hash of the calls since the last journaled one.
    fingerprint: StableHasher,
    console: Arc<Console>,
    watch: Arc<Watch>,
    last_time: u64,
    memory: u64,
    reserved: u64,
    /// How far the memory may grow, once the instance serves tasks.
    task_limit: Option<u64>,
    is_out_of_memory: bool,
}

#[expect(clippy::large_enum_variant, reason = "an instance has only one")]
pub enum Role {
    Driver(Driver),
    /// A replica on its way to this task, since this time.
    Replaying(Assigned, Instant),
    /// A replica at its action.
    Serving(Serving),
    /// A replica that has been stopped, leaving this task for the next.
    Retired(Option<Assigned>),
}

pub struct Driver {
    attempt: AttemptId,
    printed: u64,
    pub effects: Effects,
    resumed: Receiver<Arc<Journal>>,
}

pub struct Serving {
    action: u64,
    replay_time: Duration,
    /// The task that is to be handed out first.
    first: Option<Attempt>,
    pub attempt: Option<Attempt>,
    tasks_served: u64,
}

fn diverged() -> Failure {
    Failure::job(
        "a replica of `main` did not do what the driver did: it must depend only on what the grid tells it",
    )
}

impl Session {
    fn new(context: Arc<Context>, journal: Arc<Journal>, watch: Arc<Watch>, role: Role) -> Self {
        Self {
            console: Console::new(context.clone()),
            context,
            journal,
            cursor: 0,
            next_node: 0,
            role,
            handles: Handles::default(),
            fingerprint: StableHasher::default(),
            watch,
            last_time: 0,
            memory: 0,
            reserved: 0,
            task_limit: None,
            is_out_of_memory: false,
        }
    }

    fn run(mut self, ended: impl FnOnce(&mut Self, Ending)) -> Self {
        let (context, console) = (self.context.clone(), self.console.clone());
        match context.program() {
            Ok(program) => {
                self.watch.set_waiting(false);
                program.run(self, &context.setup, console, map_reduce::main, ended)
            }
            Err(failure) => {
                ended(&mut self, Ending::Failed(failure));
                self
            }
        }
    }

    /// Runs `main` as the driver, until it ends or ends a round.
    pub fn drive(
        context: Arc<Context>,
        attempt: AttemptId,
        journal: Arc<Journal>,
        printed: u64,
        resumed: Receiver<Arc<Journal>>,
    ) {
        let (watch, driver) = (
            context.watches.add(attempt, true),
            Driver { attempt, printed, effects: Effects::default(), resumed },
        );
        let session = Self::new(context, journal, watch, Role::Driver(driver));
        session.unmute_at_end();
        session.run(|session, ending| {
            session.context.watches.remove(attempt);
            let failure = match ending {
                Ending::Stopped => return,
                Ending::Succeeded if session.cursor >= session.journal.len() => {
                    return session.send(Call::Finish);
                }
                Ending::Succeeded => diverged(),
                Ending::Failed(failure) => failure,
            };
            session.context.outbox.send(&FromRunner::DriverFailed(attempt, failure));
        });
    }

    /// Replays `main` up to a task's action, and serves tasks until it is given one that it cannot.
    pub fn replicate(context: Arc<Context>, assigned: Assigned) -> Option<Assigned> {
        let (journal, watch) = (assigned.journal.clone(), assigned.watch.clone());
        let session = Self::new(context, journal, watch, Role::Replaying(assigned, Instant::now()));
        let Role::Retired(next) = session.run(Self::retire).role else {
            unreachable!("it was retired")
        };
        next
    }

    fn retire(&mut self, ending: Ending) {
        let mut failure = match ending {
            Ending::Failed(failure) => failure,
            Ending::Stopped => watch::cancelled(),
            Ending::Succeeded if matches!(self.role, Role::Serving(_)) => {
                Failure::job("a task ended the program")
            }
            Ending::Succeeded => diverged(),
        };
        let (assigned, is_reused) = match std::mem::replace(&mut self.role, Role::Retired(None)) {
            Role::Replaying(assigned, _) => (assigned, false),
            Role::Serving(Serving { first: Some(attempt), .. }) => (attempt.assigned, false),
            Role::Serving(Serving { attempt: Some(mut attempt), tasks_served, .. }) => {
                failure.input = failure.input.take().or_else(|| attempt.locate(None, false));
                (attempt.assigned, tasks_served > 0)
            }
            other => {
                return self.role =
                    if matches!(other, Role::Retired(_)) { other } else { Role::Retired(None) };
            }
        };
        // Earlier tasks may have left the heap in pieces, and that must not decide a task's fate.
        if self.is_out_of_memory && is_reused && !assigned.is_second_try() {
            self.role = Role::Retired(Some(assigned.again()));
        } else {
            assigned.end(&self.context, Err(failure));
        }
    }

    /// Every host call starts here.
    pub fn enter(&mut self) -> Result<()> {
        self.watch.touch();
        if self.watch.is_cancelled() { Err(Stop.into()) } else { Ok(()) }
    }

    /// The running task.
    pub fn attempt(&mut self) -> Result<(&mut Attempt, &Context)> {
        self.enter()?;
        match &mut self.role {
            Role::Serving(Serving { attempt: Some(attempt), .. }) => Ok((attempt, &self.context)),
            _ => Err(Failure::job("`main` did what only a task can do").into()),
        }
    }

    pub fn is_in_task(&self) -> bool {
        matches!(self.role, Role::Serving(_))
    }

    /// Notes a call that `main` makes. Returns the driver if the call is new, and not replayed.
    pub fn note(&mut self, call: &impl Serialize) -> Result<Option<&mut Driver>> {
        self.enter()?;
        encoding::hash_into(&mut self.fingerprint, call);
        match &mut self.role {
            Role::Driver(driver) => Ok((self.cursor >= self.journal.len()).then_some(driver)),
            Role::Replaying(..) => Ok(None),
            Role::Serving(_) | Role::Retired(_) => {
                Err(Failure::job("a task did what only `main` can do, such as running an action")
                    .into())
            }
        }
    }

    /// Notes a journaled call. Returns its entry, or its fingerprint if the journal has ended.
    pub fn replay(&mut self, call: &impl Serialize) -> Result<std::result::Result<&Entry, u64>> {
        self.note(call)?;
        let fingerprint = std::mem::take(&mut self.fingerprint).finish();
        self.cursor += 1;
        self.unmute_at_end();
        match self.journal.get(self.cursor - 1) {
            Some(entry) if entry.fingerprint == fingerprint => Ok(Ok(entry)),
            Some(_) => Err(diverged().into()),
            None => Ok(Err(fingerprint)),
        }
    }

    fn unmute_at_end(&self) {
        if let (Role::Driver(driver), true) = (&self.role, self.cursor == self.journal.len()) {
            self.console.speak_for_driver(driver.attempt, driver.printed);
        }
    }

    /// A journaled call that the driver answers itself, with `live`.
    pub fn answer_by(
        &mut self,
        call: &impl Serialize,
        live: impl FnOnce(&mut Self) -> Result<Answer>,
    ) -> Result<Answer> {
        let fingerprint = match self.replay(call)? {
            Ok(entry) => return Ok(entry.answer.clone()),
            Err(fingerprint) => fingerprint,
        };
        if !matches!(self.role, Role::Driver(_)) {
            return Err(diverged().into());
        }
        let answer = live(self)?;
        self.send(Call::Answered(Arc::new(Entry { fingerprint, answer: answer.clone() })));
        Ok(answer)
    }

    /// Sends the driver's call, with what it has done since the last.
    pub fn send(&mut self, call: Call) {
        let Role::Driver(driver) = &mut self.role else { return };
        let is_awaited = !matches!(call, Call::Answered(_));
        let message =
            FromRunner::Step(driver.attempt, Step::Call(std::mem::take(&mut driver.effects), call));
        if is_awaited {
            self.context.outbox.send(&message)
        } else {
            self.context.outbox.send_soon(&message)
        }
    }

    /// Has the coordinator answer the driver's call.
    pub fn ask(&mut self, call: Call) -> Result<()> {
        self.send(call);
        let Role::Driver(driver) = &mut self.role else { return Err(diverged().into()) };
        self.watch.set_waiting(true);
        self.journal = driver.resumed.recv().map_err(|_| Stop)?;
        self.watch.set_waiting(false);
        Ok(())
    }

    /// Makes a replica that has come to the end of the journal serve, if it is at the right action.
    pub fn arrive(&mut self, fingerprint: u64) -> Result<()> {
        if !matches!(&self.role, Role::Replaying(assigned, _) if assigned.task.fingerprint == fingerprint)
        {
            return Err(diverged().into());
        }
        let Role::Replaying(assigned, since) =
            std::mem::replace(&mut self.role, Role::Retired(None))
        else {
            unreachable!("it was matched")
        };
        let (action, replay_time, mut first) =
            (assigned.task.action, since.elapsed(), Attempt::new(assigned, since));
        first.metrics.replay_micros = replay_time.as_micros() as u64;
        self.task_limit = Some(self.memory + self.task_memory());
        self.role = Role::Serving(Serving {
            action,
            replay_time,
            first: Some(first),
            attempt: None,
            tasks_served: 0,
        });
        Ok(())
    }

    /// Ends the current task and starts another, or stops the instance if the next is not for it.
    pub fn serve_next(&mut self) -> Result<Option<Work>> {
        let Role::Serving(serving) = &mut self.role else { return Ok(None) };
        if let Some(attempt) = serving.attempt.take() {
            serving.tasks_served += 1;
            self.handles.end_task();
            attempt.finish(&self.context);
        }
        let attempt = match serving.first.take() {
            Some(first) => first,
            None => match self.context.queue.take(IDLE.max(serving.replay_time * 20)) {
                Some(next)
                    if next.task.action == serving.action && next.task.work != Work::Regroup =>
                {
                    Attempt::new(next, Instant::now())
                }
                next => {
                    self.role = Role::Retired(next);
                    return Err(Stop.into());
                }
            },
        };
        self.watch = attempt.assigned.watch.clone();
        self.console.speak_for_task(attempt.assigned.task.id);
        Ok(Some(serving.attempt.insert(attempt).assigned.task.work))
    }

    /// Takes what the host holds for a task out of the instance's `--memory`.
    pub fn reserve(&mut self, bytes: u64) {
        self.reserved = bytes;
    }

    /// What tasks may add to the instance's memory.
    pub fn task_memory(&self) -> u64 {
        self.context.spec.memory - self.reserved
    }

    /// Makes room for a value that a task loads and that `--memory` is not meant to cover.
    pub fn allow(&mut self, bytes: u64) {
        self.task_limit = self.task_limit.map(|limit| limit + bytes);
    }
}

impl Guest for Session {
    fn clock(&mut self) -> Result<u64> {
        let real = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let time = if self.is_in_task() {
            Answer::Time(real())
        } else {
            self.answer_by(&"clock", |_| Ok(Answer::Time(real())))?
        };
        let Answer::Time(time) = time else { return Err(diverged().into()) };
        // A task may compare its machine's clock with what `main` read on another.
        self.last_time = self.last_time.max(time);
        if self.watch.is_cancelled() { Err(Stop.into()) } else { Ok(self.last_time) }
    }

    fn random(&mut self, len: usize) -> Result<Vec<u8>> {
        let real = || {
            let mut bytes = vec![0; len];
            getrandom::fill(&mut bytes).expect("the system has entropy");
            Answer::Random(bytes.into())
        };
        let random = if self.is_in_task() {
            real()
        } else {
            self.answer_by(&("random", len as u64), |_| Ok(real()))?
        };
        if let Answer::Random(bytes) = random { Ok(bytes.into()) } else { Err(diverged().into()) }
    }

    fn sleep(&mut self, duration: Duration) -> Result<()> {
        let is_live = self.is_in_task()
            || matches!(self.role, Role::Driver(_)) && self.cursor >= self.journal.len();
        let started = Instant::now();
        while let Some(left) = duration.checked_sub(started.elapsed()).filter(|_| is_live) {
            if self.watch.is_cancelled() {
                return Err(Stop.into());
            }
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
        Ok(())
    }

    fn grow(&mut self, total: u64) -> Result<()> {
        match self.task_limit {
            None => limits::check_size("the memory of `main`", total, limits::MAIN_MEMORY)
                .map_err(Failure::from)?,
            Some(limit) if total > limit => {
                self.is_out_of_memory = true;
                let memory = bytesize::ByteSize(self.context.spec.memory);
                return Err(Failure::job(format!(
                    "a task ran out of memory: it needs more than the --memory of {memory}"
                ))
                .into());
            }
            Some(_) => {}
        }
        self.memory = total;
        Ok(())
    }
}
