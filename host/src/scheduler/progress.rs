//! How far a job has come: its plan, its journal and its stages.
//!
//! All of this follows from the job's [`Change`]s, which are what the coordinator logs, so applying
//! them again after a restart restores it. Who runs what is no part of it.

use super::history::History;
use super::stage::{Role, Stage};
use crate::contract::{Action, NodeId, Sink, Site, Span, Tally};
use crate::encoding::Sealed;
use crate::failure::Failure;
use crate::ids::{Digest, TaskId};
use crate::journal::{Answer, Entry, Journal, Loop};
use crate::limits;
use crate::plan::{Kind, Plan, PlanError, Storage};
use crate::protocol::{Call, Effects, Step};
use crate::spec::{Floats, JobSpec};
use crate::task::{Product, Report, SavedOutput};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Something that has happened to a job and must outlive the coordinator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// Its NaN mode has been fixed.
    Floats(Floats),
    /// Its driver has done something.
    Driver(Step),
    /// An attempt, on the worker of this name, has been accepted.
    Done(TaskId, Box<Report>, Arc<str>),
    /// An attempt that was not accepted has added these to accumulators, and filled a cache.
    Tallied(Vec<Tally>),
    /// A task's product is missing or damaged.
    Lost(TaskId),
    /// The store has been asked for the current action's snapshot.
    SnapshotFound(Option<Arc<Snapshot>>),
    /// The current action's snapshot is durable.
    SnapshotSaved,
    /// It has failed, or been cancelled.
    Failed(Failure),
}

/// The manifest of a snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub struct Snapshot {
    /// The partitions and the product of each task.
    pub tasks: Vec<(Span, Product)>,
    /// The bytes of records in each partition.
    pub sizes: Vec<u64>,
    /// What was added to accumulators in making it.
    pub tallies: Vec<Tally>,
}

impl Sealed for Snapshot {
    const MAGIC: [u8; 4] = *b"WGsn";
    const VERSION: u16 = 1;
}

/// The action that the driver waits for.
#[derive(Debug)]
pub(super) struct Current {
    pub serial: u64,
    pub fingerprint: u64,
    pub action: Action,
    pub site: Site,
    pub snapshot: SnapshotState,
    pub answer_bytes: u64,
    /// Kept only for a snapshot's manifest.
    pub tallies: Vec<Tally>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SnapshotState {
    /// The action has none, or it is durable.
    Settled,
    Unknown,
    Missing,
    /// It is written, but its manifest is not.
    Unsaved,
}

/// How a job has ended, as far as the scheduler is concerned.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// `main` succeeded, and these outputs wait to be committed.
    Succeeded(BTreeMap<u32, SavedOutput>),
    /// Nothing is to be committed.
    Failed(Failure),
}

/// The durable state of a job.
#[derive(Debug)]
pub struct Progress {
    pub(super) spec: Arc<JobSpec>,
    pub(super) floats: Option<Floats>,
    pub(super) plan: Plan,
    pub(super) journal: Journal,
    /// The length to which the journal has been cut since the scheduler last looked.
    pub(super) journal_cut: Option<usize>,
    pub(super) current: Option<Current>,
    pub(super) stages: BTreeMap<Role, Stage>,
    pub(super) roles: BTreeMap<u32, Role>,
    /// Stages that have any product, so that finding garbage need not look at all.
    pub(super) holding: BTreeSet<Role>,
    /// The unfinished stages that the action needs and whose inputs are all there.
    pub(super) runnable: BTreeSet<Role>,
    /// Grows whenever `runnable`, or what a stage has left to do, may have changed by more than a task.
    pub(super) version: u64,
    pub(super) snapshot_keys: BTreeMap<NodeId, Digest>,
    pub(super) snapshot_tallies: BTreeMap<NodeId, Vec<Tally>>,
    pub(super) saved: BTreeMap<u32, SavedOutput>,
    pub(super) outcome: Option<Outcome>,
    /// Objects that nothing needs any more.
    pub(super) garbage: Vec<Arc<str>>,
    /// Snapshots whose manifests are to be written.
    pub(super) unsaved: Vec<(Digest, Arc<Snapshot>)>,
    /// What `main` has printed since the journal's last entry.
    pub(super) printed_since_entry: u64,
    pub(super) history: History,
    tallies: BTreeMap<(u32, u32, u32), (u64, Bytes)>,
    actions_started: u64,
    actions_in_journal: u64,
    printed: u64,
}

impl From<PlanError> for Failure {
    fn from(error: PlanError) -> Self {
        Self::job(error)
    }
}

impl Progress {
    /// A job that has done nothing yet.
    pub fn new(spec: Arc<JobSpec>) -> Self {
        Self {
            spec,
            floats: None,
            plan: Plan::default(),
            journal: Journal::new(),
            journal_cut: None,
            current: None,
            stages: BTreeMap::new(),
            roles: BTreeMap::new(),
            holding: BTreeSet::new(),
            runnable: BTreeSet::new(),
            version: 1,
            snapshot_keys: BTreeMap::new(),
            snapshot_tallies: BTreeMap::new(),
            saved: BTreeMap::new(),
            outcome: None,
            garbage: Vec::new(),
            unsaved: Vec::new(),
            printed_since_entry: 0,
            history: History::default(),
            tallies: BTreeMap::new(),
            actions_started: 0,
            actions_in_journal: 0,
            printed: 0,
        }
    }

    /// Applies a change that happened this many microseconds after the job was submitted.
    pub fn apply(&mut self, change: Change, micros: u64) {
        if self.outcome.is_some() {
            return;
        }
        self.history.now_micros = micros;
        let result = match change {
            Change::Floats(floats) => {
                self.floats = Some(floats);
                Ok(())
            }
            Change::Driver(Step::Print(text)) => {
                self.printed += text.len() as u64;
                self.printed_since_entry += text.len() as u64;
                limits::check_size("what `main` prints", self.printed, limits::ANSWER_BYTES)
                    .map_err(Failure::from)
            }
            Change::Driver(Step::Call(effects, call)) => self.call(effects, call),
            Change::Done(task, report, worker) => self.accept(task, *report, worker),
            Change::Tallied(tallies) => {
                self.add_task_tallies(tallies);
                Ok(())
            }
            Change::Lost(task) => self.lose(task),
            Change::SnapshotFound(snapshot) => self.adopt_snapshot(snapshot),
            Change::SnapshotSaved => self.settle_snapshot(),
            Change::Failed(failure) => Err(failure),
        };
        if let Err(failure) = result {
            self.runnable.clear();
            self.version += 1;
            self.outcome = Some(Outcome::Failed(failure));
        }
    }

    fn call(&mut self, effects: Effects, call: Call) -> Result<(), Failure> {
        if self.current.is_some() || self.floats.is_none() {
            return Err(PlanError::Malformed("the driver has called out of turn").into());
        }
        effects.changes.into_iter().try_for_each(|change| self.plan.apply(change))?;
        effects.tallies.into_iter().for_each(|tally| self.add_tally(tally));
        self.history.reports.extend(effects.reports);
        match call {
            Call::Answered(entry) => self.record(entry),
            Call::Tallies(fingerprint, accumulator) => {
                let own =
                    self.tallies.range((accumulator, 0, 0)..=(accumulator, u32::MAX, u32::MAX));
                let answer = Answer::Tallies(own.map(|(_, (_, value))| value.clone()).collect());
                self.record(Arc::new(Entry { fingerprint, answer }))
            }
            Call::Start(fingerprint, action, site) => self.start(fingerprint, action, site),
            Call::EndRound(number, state) => self.end_round(number as usize, state),
            Call::Finish => {
                self.outcome = Some(Outcome::Succeeded(std::mem::take(&mut self.saved)));
                Ok(())
            }
        }
    }

    pub(super) fn record(&mut self, entry: Arc<Entry>) -> Result<(), Failure> {
        self.actions_in_journal += u64::from(matches!(entry.answer, Answer::Action(_)));
        self.journal.push(entry);
        self.printed_since_entry = 0;
        limits::check_count(
            "the number of reads of clocks, entropy and accumulators in `main`",
            self.journal.len(),
            limits::JOURNAL_ENTRIES,
        )
        .map_err(|error| error.remedy(": move that work into `job.compute`").into())
    }

    pub(super) fn add_task_tallies(&mut self, tallies: Vec<Tally>) {
        if let Some(current) =
            self.current.as_mut().filter(|current| current.snapshot == SnapshotState::Missing)
        {
            current.tallies.extend(tallies.iter().cloned());
        }
        tallies.into_iter().for_each(|tally| self.add_tally(tally));
    }

    pub(super) fn add_tally(&mut self, tally: Tally) {
        let kept = self
            .tallies
            .entry((tally.accumulator, tally.operator, tally.partition))
            .or_insert((0, tally.value.clone().into()));
        if tally.updates > kept.0 {
            *kept = (tally.updates, tally.value.into());
        }
    }

    fn start(&mut self, fingerprint: u64, action: Action, site: Site) -> Result<(), Failure> {
        limits::check_count("the number of actions", self.actions_in_journal + 1, limits::ACTIONS)
            .map_err(|error| {
                error.remedy(
                    ": write the loop with `job.iterate`, whose finished rounds do not count",
                )
            })?;
        let node = self.plan.get(action.node)?;
        if action.partitions.count == 0 || action.partitions.range().end > node.partitions {
            return Err(
                PlanError::Malformed("an action names partitions that its node lacks").into()
            );
        }
        let mut snapshot = SnapshotState::Settled;
        match (&action.sink, &node.kind) {
            (Sink::Store, Kind::Stored(_, Storage::Snapshot))
                if !self.snapshot_keys.contains_key(&action.node) =>
            {
                snapshot = SnapshotState::Unknown;
                self.snapshot_keys.insert(action.node, self.snapshot_key(fingerprint));
            }
            (Sink::Store, Kind::Stored(..)) | (Sink::Collect | Sink::Merge, _) => {}
            (Sink::Store, _) => {
                return Err(
                    PlanError::Malformed("an action stores a node that is not stored").into()
                );
            }
            (Sink::Save(save), _) => {
                let output = self
                    .spec
                    .outputs
                    .get(save.output as usize)
                    .ok_or(PlanError::Malformed("there is no such output"))?;
                if self.saved.contains_key(&save.output) {
                    let mut failure = Failure::job(format!(
                        "the job saves to {output} twice: save a `union`, or add an --output"
                    ));
                    failure.site = Some(site);
                    return Err(failure);
                }
            }
        }
        self.actions_started += 1;
        let serial = self.actions_started;
        self.current = Some(Current {
            serial,
            fingerprint,
            action,
            site,
            snapshot,
            answer_bytes: 0,
            tallies: Vec::new(),
        });
        self.advance()
    }

    /// Covers all that the guest's records can depend on.
    fn snapshot_key(&self, fingerprint: u64) -> Digest {
        let JobSpec { component, args, memory, inputs, outputs, .. } = &*self.spec;
        let answers: Vec<Digest> =
            self.journal.iter().map(|entry| entry.logical_digest()).collect();
        let grants = (inputs.len(), outputs.len(), memory);
        Digest::of_value(&(
            Snapshot::VERSION,
            component,
            args,
            grants,
            &self.floats,
            answers,
            fingerprint,
        ))
    }

    fn end_round(&mut self, number: usize, state: Bytes) -> Result<(), Failure> {
        let Some(&Entry { fingerprint, answer: Answer::Loop(Loop { first_node, .. }) }) =
            self.journal.get(number).map(|entry| &**entry)
        else {
            return Err(PlanError::Malformed("a round ends outside its loop").into());
        };
        for entry in self.journal.drain(number..) {
            if let Answer::Action(blocks) = &entry.answer {
                self.actions_in_journal -= 1;
                self.garbage
                    .extend(blocks.pieces.iter().filter_map(|piece| piece.run.object().cloned()));
            }
        }
        self.journal_cut = Some(self.journal_cut.map_or(number, |cut| cut.min(number)));
        let is_inside = |role: &Role| matches!(role, Role::Store(node) | Role::Regroup(node) if *node >= first_node);
        for role in self.stages.keys().copied().filter(is_inside).collect::<Vec<_>>() {
            self.remove_stage(role);
        }
        self.snapshot_keys.split_off(&first_node);
        self.snapshot_tallies.split_off(&first_node);
        self.plan.forget_from(first_node);
        let answer =
            Answer::Loop(Loop { first_node, next_node: self.plan.next_id(), state: Some(state) });
        self.record(Arc::new(Entry { fingerprint, answer }))
    }

    /// Its NaN mode, once it has started.
    pub fn floats(&self) -> Option<&Floats> {
        self.floats.as_ref()
    }

    /// The journal as it stands.
    pub fn journal(&self) -> &Journal {
        &self.journal
    }
}
