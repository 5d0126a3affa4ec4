//! The process in which a worker runs one job: a thread for each slot, and one for the driver.
//!
//! Guests cannot be interrupted, since checking for that would slow them. They are asked to stop at
//! their next host call, and one that makes none ends when the worker kills this process.

mod attempt;
mod blocks;
mod console;
mod imports;
mod listing;
mod map_reduce;
mod outbox;
mod session;
mod slots;
mod watch;

use crate::encoding;
use crate::failure::{Cause, Failure};
use crate::ids::AttemptId;
use crate::journal::Journal;
use crate::protocol::{Assignment, FromRunner, LAST_WORDS, ToRunner};
use crate::sandbox::{self, Program, Setup};
use crate::spec::{Floats, JobSpec};
use crate::storage::{Patience, Store, block_on, stop_uploading};
use blocks::Cache;
use outbox::Outbox;
use session::Session;
use slots::TaskQueue;
use std::io::{self, BufReader, Read};
use std::sync::{Arc, OnceLock, mpsc};
use tokio::runtime::Handle;
use watch::Watches;

/// What all of the process's threads share.
struct Context {
    spec: Arc<JobSpec>,
    floats: Floats,
    setup: Setup,
    store: Store,
    program: OnceLock<Result<Program<Session>, Failure>>,
    outbox: Outbox,
    queue: TaskQueue,
    cache: Cache,
    /// Held while an answer is fetched.
    fetching: parking_lot::Mutex<()>,
    watches: Watches,
    /// Bounds the tasks that have left their slots and still hold what they are writing. It counts
    /// in light runs.
    writing: Arc<tokio::sync::Semaphore>,
}

impl Context {
    fn program(&self) -> Result<&Program<Session>, Failure> {
        let fetch = || {
            let missing = || {
                Failure::new(Cause::Storage, "the component is missing from the store, or damaged")
            };
            block_on(self.store.get_component(self.spec.component))?.ok_or_else(missing)
        };
        let link = || Program::link(sandbox::compile(self.spec.component, &self.floats, fetch)?);
        self.program.get_or_init(link).as_ref().map_err(Failure::clone)
    }

    /// Starts a thread that can run guests and wait for I/O.
    fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(Arc<Self>) + Send + 'static) {
        let (context, runtime) = (self.clone(), Handle::current());
        let thread =
            std::thread::Builder::new().name(name.into()).stack_size(sandbox::THREAD_STACK);
        thread
            .spawn(move || {
                let _entered = runtime.enter();
                work(context);
            })
            .expect("a thread can be started");
    }
}

/// The next message on the pipe from the worker, or `None` if the worker has gone.
fn receive<T: serde::de::DeserializeOwned>(pipe: &mut impl Read) -> Option<T> {
    let mut len = [0; 4];
    pipe.read_exact(&mut len).ok()?;
    let mut message = vec![0; u32::from_be_bytes(len) as usize];
    pipe.read_exact(&mut message).ok()?;
    encoding::decode(&message).ok()
}

/// Serves the worker on standard input and output, until that closes them.
pub fn serve() -> io::Result<()> {
    // A thread that has panicked would leave its task unanswered for ever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
    // If the machine runs out of memory, this process should go before the worker does.
    let _ = std::fs::write("/proc/self/oom_score_adj", "500");

    let mut pipe = BufReader::with_capacity(64 << 10, io::stdin());
    let Some(Assignment { spec, floats, store, machine }) = receive(&mut pipe) else {
        return Ok(());
    };
    let slots = machine.slots_for(spec.memory).max(1) as usize;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(slots.div_ceil(2))
        .enable_all()
        .build()?;
    let _entered = runtime.enter();
    let context = Arc::new(Context {
        setup: Setup { args: [&["job".into()], &spec.args[..]].concat(), seed: spec.component },
        store: block_on(Store::open(&store, Patience::Long))
            .map_err(io::Error::other)?
            .keeping_own_runs((slots as u64 * spec.memory).min(machine.memory / 16)),
        spec,
        floats,
        program: OnceLock::new(),
        outbox: Outbox::new(),
        queue: TaskQueue::default(),
        cache: Cache::new(machine.memory / 4),
        watches: Watches::default(),
        fetching: parking_lot::Mutex::default(),
        writing: Arc::new(tokio::sync::Semaphore::new(slots * crate::shuffle::LIGHT_RUNS as usize)),
    });
    context.spawn("watch", watch::keep_watch);

    let (mut journal, mut driver, mut threads) =
        (Arc::new(Journal::new()), None::<mpsc::Sender<_>>, 0);
    while let Some(message) = receive(&mut pipe) {
        match message {
            ToRunner::Journal(keep, entries) => {
                let journal = Arc::make_mut(&mut journal);
                journal.truncate(keep);
                journal.extend(entries);
            }
            ToRunner::StartDriver(attempt, printed) => {
                driver = Some(start_driver(&context, attempt, printed, journal.clone()))
            }
            ToRunner::Resume => _ = driver.as_ref().map(|driver| driver.send(journal.clone())),
            ToRunner::Run(task) => {
                if context.queue.push(&context, *task, journal.clone(), slots) && threads < slots {
                    threads += 1;
                    context.spawn("slot", slots::serve);
                }
            }
            ToRunner::Cancel(attempt) => {
                context.watches.cancel(attempt);
                if context.queue.remove(attempt) {
                    context.outbox.send(&FromRunner::Finished(attempt, Err(watch::cancelled())));
                }
            }
            ToRunner::Uncache(nodes) => context.cache.remove(&nodes),
        }
    }
    // Guests may still be running, and nobody wants their results.
    block_on(async { tokio::time::timeout(LAST_WORDS, stop_uploading()).await.ok() });
    std::process::exit(0)
}

/// Returns where to send the journal when the driver's answer is in it.
fn start_driver(
    context: &Arc<Context>,
    attempt: AttemptId,
    printed: u64,
    journal: Arc<Journal>,
) -> mpsc::Sender<Arc<Journal>> {
    let (resume, resumed) = mpsc::channel();
    context.spawn("driver", move |context| {
        Session::drive(context, attempt, journal, printed, resumed)
    });
    resume
}
