//! Drives the scheduler: feeds it what workers and clients say, and carries out its commands.
//!
//! `run` has one of these too, without the log and the port.

mod admission;
mod ending;
mod gc;
mod log;
mod queries;
mod record;

pub use admission::SubmitError;
pub use gc::{Collected, collect_garbage};
pub use log::{LogError, Segment};
pub use record::{Cursor, LogLine, PostMortem, Update};

use crate::encoding::Sealed;
use crate::failure::{Cause, Failure};
use crate::ids::{Digest, JobId, WorkerId};
use crate::limits;
use crate::link::Link;
use crate::protocol::{FromWorker, Step, ToWorker};
use crate::scheduler::{Change, Command, Event, Progress, Scheduler, Snapshot};
use crate::status::{JobSummary, State};
use crate::storage::{Claim, Holder, OutputError, StorageError, Store};
use crate::task::Metrics;
use log::{Log, Record, Submission};
use parking_lot::Mutex;
use record::{JobRecord, Transcript};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const TICK: Duration = Duration::from_millis(100);

/// A job that has not ended.
struct ActiveJob {
    submission: Submission,
    is_committing: bool,
    transcript: Transcript,
    claims: Arc<Vec<Option<Claim>>>,
    /// The store's work for the job, which must end before its clean-up starts.
    chores: TaskTracker,
    /// Signalled when the scheduler is done with the job, and when all is.
    ending: CancellationToken,
    ended: CancellationToken,
}

#[derive(Default)]
struct Core {
    scheduler: Scheduler,
    workers: HashMap<WorkerId, UnboundedSender<ToWorker>>,
    next_worker: u32,
    jobs: BTreeMap<JobId, ActiveJob>,
    /// Ids that are being submitted.
    admitting: BTreeSet<JobId>,
    /// The last few finished jobs in full, and many more in brief, the newest first.
    recent: VecDeque<Arc<JobRecord>>,
    finished: VecDeque<JobSummary>,
    finished_totals: Metrics,
}

/// The centre of a grid.
pub struct Coordinator {
    core: Mutex<Core>,
    store: Store,
    identity: String,
    /// `None` under `run`.
    log: Option<Log>,
    /// Under `run`, the file that shows this process to be alive.
    lock: Option<PathBuf>,
    epoch: u32,
    started: Instant,
}

fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Coordinator {
    async fn new(
        store: Store,
        log: Option<Log>,
        lock: Option<PathBuf>,
    ) -> Result<Arc<Self>, StorageError> {
        let epoch = log.as_ref().map_or(0, Log::epoch);
        let core = Core { scheduler: Scheduler::new(epoch, log.is_some()), ..Core::default() };
        let identity = store.initialize().await?;
        let coordinator = Arc::new(Self {
            core: Mutex::new(core),
            store,
            identity,
            log,
            lock,
            epoch,
            started: Instant::now(),
        });
        let weak = Arc::downgrade(&coordinator);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(TICK).await;
                let Some(coordinator) = weak.upgrade() else { break };
                coordinator.feed([Event::Tick]);
            }
        });
        Ok(coordinator)
    }

    /// A coordinator for the jobs of one process, which keeps the file `lock` locked.
    pub async fn local(store: Store, lock: PathBuf) -> Result<Arc<Self>, StorageError> {
        Self::new(store, None, Some(lock)).await
    }

    /// A coordinator that takes over a store from any other, and resumes its jobs.
    pub async fn durable(store: Store) -> Result<Arc<Self>, LogError> {
        let mut jobs = BTreeMap::<JobId, (Submission, Progress, Transcript)>::new();
        let log = Log::take_over(&store, |record| match record {
            Record::Submitted(submission) => {
                let progress = Progress::new(submission.spec.clone());
                jobs.insert(
                    submission.spec.id.clone(),
                    (submission, progress, Transcript::default()),
                );
            }
            Record::Changed(id, change, micros) => {
                let Some((_, progress, transcript)) = jobs.get_mut(&id) else { return };
                if let Change::Driver(Step::Print(text)) = &change {
                    transcript.stdout.extend_from_slice(text);
                }
                progress.apply(change, micros);
            }
            Record::Finished(id) => _ = jobs.remove(&id),
        });
        let log = log.await?;
        let coordinator = Self::new(store, Some(log), None).await?;
        for (submission, progress, transcript) in jobs.into_values() {
            let (holder, mut claims) = (coordinator.holder(&submission.spec.id), Vec::new());
            for output in &submission.spec.outputs {
                claims.push(Claim::find(output, &holder).await?);
            }
            coordinator.add_job(submission, progress, transcript, claims);
        }
        tokio::spawn(coordinator.clone().load_history());
        Ok(coordinator)
    }

    /// Waits until this coordinator can no longer write its log, and says why.
    pub async fn deposed(&self) -> Arc<LogError> {
        match &self.log {
            Some(log) => log.broken().await,
            None => std::future::pending().await,
        }
    }

    /// Its store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// What tells its store from all others.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// What a job's claims say.
    pub fn holder(&self, job: &JobId) -> Holder {
        Holder { job: job.clone(), store: self.identity.clone(), lock: self.lock.clone() }
    }

    fn add_job(
        self: &Arc<Self>,
        submission: Submission,
        progress: Progress,
        transcript: Transcript,
        claims: Vec<Option<Claim>>,
    ) {
        let (id, claims, ending) =
            (submission.spec.id.clone(), Arc::new(claims), CancellationToken::new());
        let age = Duration::from_millis(unix_millis().saturating_sub(submission.submitted_ms));
        let chores = TaskTracker::new();
        chores.spawn(self.clone().renew_claims(id.clone(), claims.clone(), ending.clone()));
        let job = ActiveJob {
            submission,
            is_committing: false,
            transcript,
            claims,
            chores,
            ending,
            ended: CancellationToken::new(),
        };
        self.core.lock().jobs.insert(id, job);
        self.feed([Event::JobAdded(Box::new(progress), age)]);
    }

    async fn renew_claims(
        self: Arc<Self>,
        id: JobId,
        claims: Arc<Vec<Option<Claim>>>,
        ending: CancellationToken,
    ) {
        // A restored job's lease may be nearly over.
        let mut wait = Duration::from_secs(2);
        while ending.run_until_cancelled(tokio::time::sleep(wait)).await.is_some() {
            for claim in claims.iter().flatten() {
                if let Err(lost @ OutputError::Lost(_)) = claim.renew().await {
                    self.feed([Event::JobChanged(id.clone(), Change::Failed(Failure::job(lost)))]);
                }
            }
            wait = Claim::LEASE / 6;
        }
    }

    /// Serves a worker until its link breaks.
    pub async fn attach(self: Arc<Self>, mut link: Link<ToWorker, FromWorker>) {
        link.send(ToWorker::Welcome(self.store.location().clone(), self.identity.clone()));
        let id = {
            let mut core = self.core.lock();
            core.next_worker += 1;
            let id = WorkerId(core.next_worker);
            core.workers.insert(id, link.outgoing.clone());
            id
        };
        let mut batch = Vec::new();
        while link.incoming.recv_many(&mut batch, 256).await > 0 {
            if let Some(FromWorker::Hello(machine, abandoned)) = batch.first() {
                tracing::info!(
                    "the worker {} has joined, with {} slots",
                    machine.name,
                    machine.slots
                );
                abandoned.iter().for_each(|job| _ = tokio::spawn(self.clone().sweep(job.clone())));
            }
            self.feed(batch.drain(..).map(|message| Event::Heard(id, message)));
        }
        self.core.lock().workers.remove(&id);
        self.feed([Event::WorkerLost(id)]);
    }

    /// Refuses one worker too many.
    pub fn check_room_for_worker(&self) -> Result<(), limits::Exceeded> {
        limits::check_count(
            "the number of workers",
            self.core.lock().workers.len() + 1,
            limits::WORKERS,
        )
    }

    /// Stops a job, unless it is past stopping.
    pub fn cancel(self: &Arc<Self>, id: &JobId, reason: &str) {
        self.feed([Event::JobChanged(
            id.clone(),
            Change::Failed(Failure::new(Cause::Cancelled, reason)),
        )]);
    }

    fn feed(self: &Arc<Self>, events: impl IntoIterator<Item = Event>) {
        let core = &mut *self.core.lock();
        let now = self.started.elapsed();
        events.into_iter().for_each(|event| core.scheduler.handle(now, event));
        for command in core.scheduler.decide() {
            self.execute(core, command);
        }
    }

    fn execute(self: &Arc<Self>, core: &mut Core, command: Command) {
        let own = self.clone();
        match command {
            Command::Send(worker, message) => {
                _ = core.workers.get(&worker).map(|link| link.send(message))
            }
            Command::Log(id, change, micros) => {
                _ = self.log.as_ref().map(|log| log.append(Record::Changed(id, change, micros)))
            }
            Command::Print(id, text) => core.job(&id).transcript.stdout.extend_from_slice(&text),
            Command::Logged(id, task, text) => {
                let source = task.map_or("main".into(), |task| format!("task {task}"));
                core.job(&id).transcript.log(source, &String::from_utf8_lossy(&text));
            }
            Command::Notice(id, text) => {
                tracing::warn!("{id}: {text}");
                core.job(&id).transcript.log("grid".into(), &(text + "\n"));
            }
            Command::Delete(id, objects) => {
                // What is left is deleted with the job.
                core.job(&id).chores.spawn(async move { _ = own.store.delete(&objects).await });
            }
            Command::FindSnapshot(id, key) => {
                _ = core.job(&id).chores.spawn(own.find_snapshot(id.clone(), key))
            }
            Command::SaveSnapshot(id, key, snapshot) => {
                _ = core.job(&id).chores.spawn(own.save_snapshot(id.clone(), key, snapshot))
            }
            Command::Ended(id, outcome) => _ = tokio::spawn(own.end(id, outcome)),
        }
    }

    async fn find_snapshot(self: Arc<Self>, id: JobId, key: Digest) {
        let path = Store::manifest_path(key);
        let change = match self.store.get(&path).await {
            // A damaged manifest is a miss, and the snapshot is made again.
            Ok(bytes) => Change::SnapshotFound(
                bytes.and_then(|bytes| Snapshot::unseal(&bytes).ok()).map(Arc::new),
            ),
            Err(error) => Change::Failed(error.into()),
        };
        let is_hit = matches!(change, Change::SnapshotFound(Some(_)));
        self.feed([Event::JobChanged(id, change)]);
        if is_hit {
            // `gc` goes by the newest object.
            let _ = self
                .store
                .put(&format!("{}/used", Store::snapshot_directory(key)), "used\n", false)
                .await;
        }
    }

    async fn save_snapshot(self: Arc<Self>, id: JobId, key: Digest, snapshot: Arc<Snapshot>) {
        let saved = self.store.put(&Store::manifest_path(key), snapshot.seal(), true).await;
        self.feed([Event::JobChanged(
            id,
            saved.map_or_else(|error| Change::Failed(error.into()), |()| Change::SnapshotSaved),
        )]);
    }
}

impl Core {
    fn job(&mut self, id: &JobId) -> &mut ActiveJob {
        self.jobs.get_mut(id).expect("a job is active until its end is recorded")
    }
}

impl ActiveJob {
    fn summary(&self) -> JobSummary {
        let Submission { spec, owner, submitted_ms, .. } = &self.submission;
        JobSummary {
            id: spec.id.clone(),
            name: spec.name.clone(),
            owner: owner.clone(),
            state: if self.is_committing { State::Committing } else { State::Running },
            submitted_ms: *submitted_ms,
            elapsed_ms: unix_millis().saturating_sub(*submitted_ms),
            tasks_done: 0,
        }
    }
}
