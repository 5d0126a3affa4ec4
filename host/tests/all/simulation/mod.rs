//! The scheduler among simulated workers, with crashes, delays, duplicates, lost objects and
//! restarts from a log that has lost its tail. `WASMGRID_SEEDS` sets the number of runs.

mod process;
mod program;

use crate::harness::setting;
use fastrand::Rng;
use process::{Process, Store};
use program::Program;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use wasmgrid::encoding::{decode, encode};
use wasmgrid::failure::{Cause, Failure};
use wasmgrid::ids::{JobId, WorkerId};
use wasmgrid::protocol::{FromRunner, FromWorker, Step, ToRunner, ToWorker};
use wasmgrid::scheduler::{Broken, Change, Command, Event, Outcome, Progress, Scheduler};
use wasmgrid::spec::{JobSpec, Machine};

pub fn spec(id: &str, memory: u64) -> Arc<JobSpec> {
    Arc::new(JobSpec {
        id: id.parse().unwrap(),
        name: id.into(),
        component: Default::default(),
        inputs: Vec::new(),
        outputs: Vec::new(),
        overwrite: false,
        memory,
        portable_floats: false,
        timeout: None,
        stall_timeout: Duration::MAX,
        args: Vec::new(),
    })
}

pub fn machine(slots: u32) -> Machine {
    Machine { name: "simulated".into(), cpu: "any".into(), cores: slots, slots, memory: 6 }
}

/// A fault in the scheduler, made at its boundary, which the simulation must notice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Bug {
    #[default]
    None,
    ForgetsAPiece,
    IgnoresLostWorkers,
    LogsOutOfOrder,
}

#[derive(Default)]
struct Worker {
    inbox: VecDeque<ToWorker>,
    outbox: VecDeque<FromWorker>,
    processes: BTreeMap<JobId, Process>,
    frozen_until: Duration,
}

#[derive(Default)]
pub struct World {
    rng: Rng,
    now: Duration,
    bug: Bug,
    scheduler: Scheduler,
    epoch: u32,
    jobs: BTreeMap<JobId, (Arc<JobSpec>, Program)>,
    workers: BTreeMap<WorkerId, Worker>,
    workers_started: u32,
    store: Store,
    gave_up: bool,
    pub log: Vec<(JobId, Change, u64)>,
    /// What has been sent, if somebody wants it.
    pub messages: Option<Vec<Vec<u8>>>,
}

type Checked = Result<(), Broken>;

impl World {
    fn feed(&mut self, event: Event) -> Checked {
        self.scheduler.handle(self.now, event);
        // The coordinator often takes in several events before it decides.
        if self.rng.u8(..4) == 0 { Ok(()) } else { self.decide() }
    }

    fn decide(&mut self) -> Checked {
        for command in self.scheduler.decide() {
            match command {
                Command::Send(worker, message) => {
                    self.messages.iter_mut().for_each(|messages| messages.push(encode(&message)));
                    self.workers.entry(worker).and_modify(|worker| worker.inbox.push_back(message));
                }
                Command::Log(job, change, micros) if self.bug == Bug::LogsOutOfOrder => {
                    self.log.insert(self.log.len() / 2, (job, change, micros))
                }
                Command::Log(job, change, micros) => self.log.push((job, change, micros)),
                Command::Delete(_, objects) => {
                    objects.iter().for_each(|name| _ = self.store.remove(name))
                }
                Command::Ended(job, outcome) => {
                    match outcome {
                        Outcome::Succeeded(_) => {}
                        Outcome::Failed(failure) if failure.cause != Cause::Job => {
                            self.gave_up = true
                        }
                        Outcome::Failed(_) => {
                            return Err(Broken("a correct job does not fail by its own fault"));
                        }
                    }
                    self.scheduler.remove(&job);
                    self.jobs.remove(&job);
                }
                _ => {}
            }
        }
        self.scheduler.check()
    }

    fn add_worker(&mut self) {
        self.workers_started += 1;
        let hello = FromWorker::Hello(machine(self.rng.u32(1..4)), Vec::new());
        self.workers.insert(
            WorkerId(self.workers_started),
            Worker { outbox: [hello].into(), ..Worker::default() },
        );
    }

    fn lose_worker(&mut self, id: WorkerId) -> Checked {
        self.workers.remove(&id);
        self.add_worker();
        if self.bug == Bug::IgnoresLostWorkers { Ok(()) } else { self.feed(Event::WorkerLost(id)) }
    }

    fn start_coordinator(&mut self) -> Checked {
        self.epoch += 1;
        self.scheduler = Scheduler::new(self.epoch, true);
        self.log.truncate(self.log.len().saturating_sub(self.rng.usize(..6)));
        for (id, spec) in
            Vec::from_iter(self.jobs.iter().map(|(id, (spec, _))| (id.clone(), spec.clone())))
        {
            let mut progress = Box::new(Progress::new(spec));
            self.log
                .iter()
                .filter(|(job, ..)| *job == id)
                .for_each(|(_, change, micros)| progress.apply(change.clone(), *micros));
            self.feed(Event::JobAdded(progress, self.now))?;
        }
        self.workers.clear();
        (0..self.rng.usize(1..4)).for_each(|_| self.add_worker());
        Ok(())
    }

    fn receive(&mut self, id: WorkerId) -> Checked {
        let worker = self.workers.get_mut(&id).unwrap();
        match worker.inbox.pop_front() {
            Some(ToWorker::Drained) => return self.lose_worker(id),
            Some(ToWorker::Open(spec, _)) => {
                _ = worker.processes.insert(spec.id.clone(), Process::default())
            }
            Some(ToWorker::Close(job)) => worker
                .outbox
                .extend(worker.processes.remove(&job).map(|_| FromWorker::Closed(job, None))),
            Some(ToWorker::Job(job, message))
                if let Some(process) = worker.processes.get_mut(&job) =>
            {
                match message {
                    ToRunner::Journal(keep, entries) => _ = process.journal.splice(keep.., entries),
                    ToRunner::StartDriver(attempt, _) => process.driver = Some((attempt, true)),
                    ToRunner::Resume => {
                        process.driver.iter_mut().for_each(|(_, has_step)| *has_step = true)
                    }
                    ToRunner::Run(mut task) => {
                        task.reads
                            .iter_mut()
                            .filter(|_| self.bug == Bug::ForgetsAPiece)
                            .for_each(|read| read.pieces.truncate(3));
                        process.tasks.push(*task);
                    }
                    // Half the time the task is past stopping.
                    ToRunner::Cancel(attempt) if self.rng.bool() => {
                        let stopped = process.tasks.extract_if(.., |task| task.attempt == attempt);
                        worker.outbox.extend(stopped.map(|_| {
                            FromWorker::Job(
                                job.clone(),
                                FromRunner::Finished(
                                    attempt,
                                    Err(Failure::new(Cause::Cancelled, "")),
                                ),
                            )
                        }));
                    }
                    ToRunner::Cancel(_) => {}
                    ToRunner::Uncache(nodes) => {
                        process.cache.retain(|(node, _), _| !nodes.contains(node))
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn work(&mut self, id: WorkerId, failure: Option<Cause>) -> Checked {
        let worker = self.workers.get_mut(&id).unwrap();
        let index = self.rng.usize(..worker.processes.len().max(1));
        let Some((job, process)) = worker.processes.iter_mut().nth(index) else { return Ok(()) };
        let Some((_, program)) = self.jobs.get(job) else { return Ok(()) };
        let mut say = |message| worker.outbox.push_back(FromWorker::Job(job.clone(), message));
        if let Some((attempt, has_step @ true)) = &mut process.driver {
            let (effects, call) = program.step(process.journal.len());
            say(FromRunner::Step(*attempt, Step::Call(effects, call)));
            *has_step = false;
            return if process.has_right_answers(program) {
                Ok(())
            } else {
                Err(Broken("answers and tallies are right"))
            };
        }
        if !process.tasks.is_empty() {
            let task = process.tasks.remove(self.rng.usize(..process.tasks.len().min(3)));
            let result = failure.map_or_else(
                || process.run(program, &task, &mut self.store),
                |cause| Err(Failure::new(cause, "planned")),
            );
            [FromRunner::Computed(task.attempt), FromRunner::Finished(task.attempt, result)]
                .into_iter()
                .skip(self.rng.usize(..2))
                .for_each(say);
        }
        Ok(())
    }

    fn report(&mut self, id: WorkerId) -> Checked {
        let outbox = &mut self.workers.get_mut(&id).unwrap().outbox;
        let Some(message) = outbox.pop_front() else { return Ok(()) };
        if matches!(message, FromWorker::Job(_, FromRunner::Finished(..) | FromRunner::Computed(_)))
            && self.rng.u8(..8) == 0
        {
            outbox.insert(self.rng.usize(..=outbox.len()), decode(&encode(&message)).unwrap());
        }
        self.messages.iter_mut().for_each(|messages| messages.push(encode(&message)));
        self.feed(Event::Heard(id, message))
    }

    fn strike(&mut self, id: WorkerId) -> Checked {
        let worker = self.workers.get_mut(&id).unwrap();
        match self.rng.u8(..9) {
            0 => return self.lose_worker(id),
            1 => return self.start_coordinator(),
            2 => worker.outbox.extend(worker.processes.pop_first().map(|(job, _)| {
                FromWorker::Closed(job, Some(Failure::new(Cause::Crash, "planned")))
            })),
            3 => worker.outbox.push_back(FromWorker::Draining),
            4 | 5 => worker.frozen_until = self.now + Duration::from_secs(self.rng.u64(1..30)),
            6 => return self.work(id, Some(Cause::Storage)),
            _ => self.store.retain(|_, _| self.rng.u8(..4) > 0),
        }
        Ok(())
    }

    fn run(&mut self) -> Checked {
        for number in 0..self.rng.u8(1..3) {
            let spec = spec(&format!("job{number}"), 2 * self.rng.u64(1..3));
            self.jobs.insert(spec.id.clone(), (spec, Program::random(&mut self.rng)));
        }
        self.start_coordinator()?;
        let (mut faults, mut last_news) = (self.rng.u8(..7), (Duration::ZERO, 0));
        while !self.jobs.is_empty() {
            self.now += Duration::from_millis(self.rng.u64(..40));
            let id = self.rng.choice(self.workers.keys().copied()).unwrap();
            match self.rng.u8(..100) {
                0..8 => self.feed(Event::Tick)?,
                8 | 9 if faults > 0 => (faults -= 1, self.strike(id)?).1,
                _ if self.workers[&id].frozen_until > self.now => {}
                8..40 => self.receive(id)?,
                40..65 => self.work(id, None)?,
                _ => self.report(id)?,
            }
            if last_news.1 != self.log.len() {
                last_news = (self.now, self.log.len());
            } else if self.now > last_news.0 + Duration::from_secs(300) {
                return Err(Broken("every job ends"));
            }
        }
        Ok(())
    }

    fn after(seed: u64, bug: Bug, messages: Option<Vec<Vec<u8>>>) -> (Self, Checked) {
        let mut world = Self { rng: Rng::with_seed(seed), bug, messages, ..Self::default() };
        let checked = world.run();
        (world, checked)
    }

    /// A finished run, with its log and its messages.
    pub fn sample(seed: u64) -> Self {
        Self::after(seed, Bug::None, Some(Vec::new())).0
    }
}

#[test]
fn the_scheduler_keeps_its_invariants_and_jobs_get_their_answers() {
    let (seeds, mut gave_up) = (setting("WASMGRID_SEEDS", 500), 0);
    for seed in 0..seeds {
        let (world, checked) = std::panic::catch_unwind(|| World::after(seed, Bug::None, None))
            .unwrap_or_else(|_| panic!("seed {seed}"));
        assert_eq!(checked, Ok(()), "seed {seed}");
        gave_up += u64::from(world.gave_up);
    }
    println!("{seeds} seeds; in {gave_up}, a job used up its retries");
    assert!(gave_up <= seeds / 200);
}

#[test]
fn planted_bugs_are_caught() {
    for bug in [Bug::ForgetsAPiece, Bug::IgnoresLostWorkers, Bug::LogsOutOfOrder] {
        assert!((0..200).any(|seed| World::after(seed, bug, None).1.is_err()), "{bug:?}");
    }
}
