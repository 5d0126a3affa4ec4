//! Times the scheduler alone: 10,000 workers, and a shuffle of a terabyte from 100,000 tasks to
//! 10,000. Workers answer at once, so this is what one coordinator thread can do.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use wasmgrid::contract::*;
use wasmgrid::ids::WorkerId;
use wasmgrid::plan::PlanChange;
use wasmgrid::protocol::*;
use wasmgrid::runs::{self, Data, Run};
use wasmgrid::scheduler::{Command, Event, Outcome, Progress, Scheduler};
use wasmgrid::spec::{JobSpec, Machine};
use wasmgrid::task::{Purpose, Report, Target, Task, Work};

/// The coordinator's own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WORKERS: u32 = 10_000;
const WRITERS: u32 = 100_000;
const READERS: u32 = 10_000;
const TASK_BYTES: u64 = 10 << 20;

fn plan() -> Step {
    let site = Site { operator: "shuffle".into(), file: "bench".into(), line: 1 };
    let source = Node::Computed(Computation { partitions: WRITERS, dependencies: Vec::new() });
    let shuffled = Node::Shuffled(Shuffle { parent: 0, partitions: READERS, elastic: false });
    let changes = [source, shuffled].map(|node| PlanChange::Declare(node, site.clone())).into();
    let action = Action { node: 1, partitions: Span::of(0..READERS), sink: Sink::Collect };
    Step::Call(Effects { changes, ..Effects::default() }, Call::Start(0, action, site))
}

fn report(task: &Task) -> Box<Report> {
    let mut report = Box::<Report>::default();
    report.metrics.run_micros = 100_000;
    if let Target::Runs(span, Purpose::Shuffle) = task.target {
        let pieces = task.reads.iter().flat_map(|read| &read.pieces);
        let bytes = if task.work == Work::Regroup {
            pieces.map(|piece| piece.run.len()).sum()
        } else {
            TASK_BYTES
        };
        let stripes = runs::stripes(span) as u32;
        let each = bytes as u32 / stripes;
        report.sizes = vec![each.into(); stripes as usize];
        let data = Data::Object(format!("jobs/bench/{}", task.id).into());
        report
            .product
            .runs
            .push(Run { data, offsets: (0..=stripes).map(|stripe| stripe * each).collect() });
    }
    report
}

fn main() {
    let spec = serde_json::json!({
        "id": "bench", "name": "bench", "component": vec![0; 32], "inputs": [], "outputs": [], "overwrite": false,
        "memory": 1, "portable_floats": false, "timeout": null, "stall_timeout": Duration::MAX, "args": [],
    });
    let spec: Arc<JobSpec> = serde_json::from_value(spec).expect("it is a job");
    let machine =
        Machine { name: "worker".into(), cpu: "any".into(), cores: 1, slots: 1, memory: u64::MAX };
    let joins = (0..WORKERS)
        .map(|id| Event::Heard(WorkerId(id), FromWorker::Hello(machine.clone(), Vec::new())));
    let mut events = VecDeque::from_iter(
        joins.chain([Event::JobAdded(Box::new(Progress::new(spec)), Duration::ZERO)]),
    );

    let (mut scheduler, started, mut tasks, mut requests) =
        (Scheduler::new(0, false), Instant::now(), 0u64, 0);
    let mut driver = None;
    while let Some(event) = events.pop_front() {
        scheduler.handle(started.elapsed(), event);
        for command in scheduler.decide() {
            let (worker, job, message) = match command {
                Command::Send(worker, ToWorker::Job(job, message)) => (worker, job, message),
                Command::Send(worker, ToWorker::Close(job)) => {
                    events.push_back(Event::Heard(worker, FromWorker::Closed(job, None)));
                    continue;
                }
                Command::Ended(_, outcome) => {
                    assert!(matches!(outcome, Outcome::Succeeded(_)), "{outcome:?}");
                    continue;
                }
                _ => continue,
            };
            let answer = match message {
                ToRunner::StartDriver(attempt, _) => {
                    FromRunner::Step(*driver.insert(attempt), plan())
                }
                ToRunner::Resume => FromRunner::Step(
                    driver.expect("it has started"),
                    Step::Call(Effects::default(), Call::Finish),
                ),
                ToRunner::Run(task) => {
                    tasks += 1;
                    requests += 1 + task.reads.iter().map(|read| read.pieces.len()).sum::<usize>();
                    FromRunner::Finished(task.attempt, Ok(report(&task)))
                }
                _ => continue,
            };
            events.push_back(Event::Heard(worker, FromWorker::Job(job, answer)));
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    assert!(tasks >= u64::from(WRITERS + READERS), "only {tasks} tasks ran");
    println!(
        "{tasks} tasks in {seconds:.2} s: {:.0} a second, {requests} store requests",
        tasks as f64 / seconds
    );
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .filter(|line| line.starts_with("VmHWM"))
        .for_each(|line| println!("peak memory:{}", &line[6..]));
}
