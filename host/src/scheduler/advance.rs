//! Turns the current action into stages, moves them along, and rebuilds what is lost.

use super::progress::{Current, Progress, Snapshot, SnapshotState};
use super::stage::{Role, Stage, StageTask};
use crate::contract::{NodeId, Sink, Site, Span};
use crate::failure::Failure;
use crate::ids::{Digest, TaskId};
use crate::journal::{Answer, Blocks, Entry};
use crate::limits;
use crate::plan::{self, Kind, Link, PlanError, RIGID, Storage};
use crate::task::{Product, Report, SavedOutput};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

const ONLY_PARTITION: Span = Span { first: 0, count: 1 };
/// Partial results this small are merged by each instance, which is quicker than another task.
const UNMERGED_BYTES: u64 = 512;

impl Progress {
    pub(super) fn action(&self) -> &Current {
        self.current.as_ref().expect("stages run only for an action")
    }

    /// The stage from which a stored node is read, if that is complete.
    pub(super) fn source_of(&self, node: NodeId) -> Option<&Stage> {
        let stage =
            self.stages.get(&Role::Regroup(node)).or_else(|| self.stages.get(&Role::Store(node)));
        stage.filter(|stage| stage.is_complete())
    }

    pub(super) fn is_complete(&self, role: Role) -> bool {
        self.stages.get(&role).is_some_and(Stage::is_complete)
    }

    /// The stage that must complete next for a stored node to be readable, if any.
    fn next_for(&self, node: NodeId) -> Option<Role> {
        let is_stored = self.is_complete(Role::Store(node));
        self.source_of(node).is_none().then_some(if is_stored {
            Role::Regroup(node)
        } else {
            Role::Store(node)
        })
    }

    /// The node whose partitions a stage's tasks compute.
    pub(super) fn computed_by(&self, role: Role) -> Option<NodeId> {
        match role {
            Role::Store(node) if let Kind::Stored(parent, _) = self.plan[node].kind => Some(parent),
            Role::Act => Some(self.action().action.node),
            _ => None,
        }
    }

    /// Finds the runnable stages, or ends the action if it needs none.
    pub(super) fn advance(&mut self) -> Result<(), Failure> {
        self.runnable.clear();
        self.version += 1;
        let Some(current) = &self.current else { return Ok(()) };
        let goal = match (current.snapshot, &current.action.sink) {
            (SnapshotState::Unknown | SnapshotState::Unsaved, _) => return Ok(()),
            (_, Sink::Store) => self.next_for(current.action.node),
            _ if !self.is_complete(Role::Act) => Some(Role::Act),
            (_, Sink::Merge) if self.needs_merge() && !self.is_complete(Role::Merge) => {
                Some(Role::Merge)
            }
            _ => None,
        };
        let (mut pending, mut seen) = (Vec::from_iter(goal), BTreeSet::new());
        while let Some(role) = pending.pop() {
            if !seen.insert(role) {
                continue;
            }
            let inputs = match self.stages.get(&role) {
                Some(stage) => stage.inputs.clone(),
                None => self
                    .computed_by(role)
                    .map_or_else(Vec::new, |node| self.plan.stored_inputs(node)),
            };
            let before = pending.len();
            pending.extend(inputs.iter().rev().filter_map(|&node| self.next_for(node)));
            if pending.len() == before {
                if !self.stages.contains_key(&role) {
                    self.add_stage(role, self.tasks_for(role), inputs);
                }
                self.runnable.insert(role);
            }
        }
        if goal.is_none() {
            self.end_action()?;
        }
        self.collect_garbage();
        Ok(())
    }

    fn needs_merge(&self) -> bool {
        let stage = &self.stages[&Role::Act];
        stage.tasks.len() > 1 && stage.sizes[0] > UNMERGED_BYTES
    }

    fn tasks_for(&self, role: Role) -> Vec<StageTask> {
        let Some(node) = self.computed_by(role) else {
            return vec![StageTask::new(ONLY_PARTITION, ONLY_PARTITION, 0)];
        };
        let (partitions, writes) = match role {
            Role::Store(stored) => {
                let is_shuffle =
                    matches!(self.plan[stored].kind, Kind::Stored(_, Storage::Shuffle));
                (
                    0..self.plan[node].partitions,
                    is_shuffle.then(|| Span::of(0..self.plan[stored].partitions)),
                )
            }
            _ => (self.action().action.partitions.range(), Some(ONLY_PARTITION)),
        };
        let groups = plan::group(partitions.clone(), &self.weights(node, partitions));
        groups
            .into_iter()
            .map(|(reads, weight)| StageTask::new(reads, writes.unwrap_or(reads), weight))
            .collect()
    }

    /// The stored bytes behind each partition, whether or not a cache will spare reading them.
    fn weights(&self, node: NodeId, partitions: Range<u32>) -> Vec<u64> {
        let mut weights = vec![0u64; partitions.len()];
        for reached in self.plan.reach(node, partitions.clone()) {
            let (start, end) = match reached.link {
                Link::Aligned(at) => (at, at + reached.partitions.len() as u32),
                Link::Spread(start, end) => (start, end),
                Link::Whole => continue,
            };
            let own = &mut weights
                [(start - partitions.start) as usize..(end - partitions.start) as usize];
            match (&self.plan[reached.node], reached.link) {
                (node, _) if matches!(node.kind, Kind::Cached(_)) => {}
                (node, Link::Aligned(_)) if node.elastic => {
                    let sizes = &self.source_of(reached.node).expect("the inputs are there").sizes;
                    let sizes = &sizes[reached.partitions.start as usize..];
                    own.iter_mut()
                        .zip(sizes)
                        .for_each(|(weight, size)| *weight = weight.saturating_add(*size));
                }
                _ => own.fill(RIGID),
            }
        }
        weights
    }

    pub(super) fn add_stage(&mut self, role: Role, tasks: Vec<StageTask>, inputs: Vec<NodeId>) {
        let renamed = |site: &Site, step| Site {
            operator: format!("{} ({step})", site.operator),
            ..site.clone()
        };
        let (site, earlier) = match role {
            Role::Store(node) => (self.plan[node].site.clone(), None),
            Role::Regroup(node) => {
                (renamed(&self.plan[node].site, "regroup"), Some(Role::Store(node)))
            }
            Role::Act => (self.action().site.clone(), None),
            Role::Merge => (renamed(&self.action().site, "merge"), Some(Role::Act)),
        };
        let sources = inputs.iter().filter_map(|&node| self.source_of(node));
        let parents = sources
            .chain(earlier.map(|role| &self.stages[&role]))
            .map(|stage| stage.number)
            .collect();
        let number = self.history.add_stage(site, parents, tasks.len() as u32);
        self.roles.insert(number, role);
        self.stages.insert(role, Stage::new(number, tasks, inputs));
    }

    pub(super) fn remove_stage(&mut self, role: Role) {
        self.discard(role, |stage| stage.discard(|_, _| true));
        if let Some(stage) = self.stages.remove(&role) {
            self.roles.remove(&stage.number);
        }
    }

    /// Drops some of a stage's products, and has their objects deleted unless a snapshot owns them.
    fn discard(&mut self, role: Role, which: impl FnOnce(&mut Stage) -> Vec<Product>) {
        let Some(stage) = self.stages.get_mut(&role) else { return };
        let dropped = which(stage);
        if stage.done() == 0 {
            self.holding.remove(&role);
        }
        if !matches!(role, Role::Store(node) if self.snapshot_keys.contains_key(&node)) {
            self.garbage.extend(
                dropped
                    .iter()
                    .flat_map(|product| &product.runs)
                    .filter_map(|run| run.object().cloned()),
            );
        }
    }

    /// The nodes that a dataset which the guest holds, or the action, may still read.
    pub(super) fn live_nodes(&self) -> BTreeSet<NodeId> {
        let roots =
            self.plan.held().chain(self.current.as_ref().map(|current| current.action.node));
        self.plan.ancestry(roots, |node| self.source_of(node).is_none())
    }

    /// Drops what only finished stages read. If it is ever needed again, it is rebuilt.
    fn collect_garbage(&mut self) {
        if self.holding.iter().all(|role| matches!(role, Role::Act | Role::Merge)) {
            return;
        }
        let live = self.live_nodes();
        let is_garbage = |role: &Role| match *role {
            Role::Store(node) if self.snapshot_keys.contains_key(&node) => false,
            Role::Store(node) => !live.contains(&node) || self.is_complete(Role::Regroup(node)),
            Role::Regroup(node) => !live.contains(&node),
            Role::Act | Role::Merge => false,
        };
        for role in self.holding.iter().copied().filter(is_garbage).collect::<Vec<_>>() {
            self.discard(role, |stage| stage.discard(|_, _| true));
        }
    }

    pub(super) fn accept(
        &mut self,
        task: TaskId,
        report: Report,
        worker: Arc<str>,
    ) -> Result<(), Failure> {
        let role = self.roles.get(&task.stage).copied();
        let is_open = |stage: &Stage| {
            stage.admits(task.index, &report) && stage.tasks[task.index as usize].product.is_none()
        };
        let (Some(role), Some(current)) =
            (role.filter(|role| is_open(&self.stages[role])), &mut self.current)
        else {
            return Err(PlanError::Malformed("a task's report does not fit its stage").into());
        };
        if role == Role::Act && matches!(current.action.sink, Sink::Collect) {
            current.answer_bytes =
                current.answer_bytes.saturating_add(report.sizes.first().copied().unwrap_or(0));
            limits::check_size(
                "what an action returns",
                current.answer_bytes,
                limits::ANSWER_BYTES,
            )
            .map_err(|error| error.remedy(": save the dataset instead"))?;
        }
        self.add_task_tallies(report.tallies);
        self.holding.insert(role);
        let stage = self.stages.get_mut(&role).expect("the role is current");
        let differs = stage.accept(task.index, report.product, &report.sizes);
        self.history.add_task(task, stage.done() as u32, worker, report.metrics);
        if differs {
            self.restart_after(role);
        }
        if self.is_complete(role) {
            self.complete(role);
        }
        if differs || self.is_complete(role) { self.advance() } else { Ok(()) }
    }

    /// A rebuilt task has given other records, so its closures are not pure. Results of its old
    /// and new records must not mix, or some would be lost and others doubled.
    fn restart_after(&mut self, changed: Role) {
        self.discard(changed, Stage::discard_stale);
        let reads_it = |role: Role, stage: &Stage| match changed {
            Role::Store(node) if role == Role::Regroup(node) => true,
            Role::Store(node) | Role::Regroup(node) => stage.inputs.contains(&node),
            Role::Act | Role::Merge => false,
        };
        let readers = self
            .stages
            .iter()
            .filter(|(role, stage)| !stage.is_complete() && reads_it(**role, stage));
        for role in readers.map(|(role, _)| *role).collect::<Vec<_>>() {
            self.discard(role, |stage| {
                stage.generation += 1;
                stage.discard(|_, _| true)
            });
            if let (Role::Act, Some(current)) = (role, &mut self.current) {
                current.answer_bytes = 0;
            }
        }
    }

    fn complete(&mut self, role: Role) {
        self.stages.get_mut(&role).expect("the role is current").seal();
        let (Role::Store(node), stage) = (role, &self.stages[&role]) else { return };
        if let Some(&key) = self.snapshot_keys.get(&node) {
            let current = self.current.as_mut().expect("stages run only for an action");
            if current.action.node == node && current.snapshot == SnapshotState::Missing {
                current.snapshot = SnapshotState::Unsaved;
                self.snapshot_tallies.insert(node, std::mem::take(&mut current.tallies));
            }
            let tasks = stage
                .tasks
                .iter()
                .filter_map(|task| Some((task.reads, task.product.clone()?)))
                .collect();
            let tallies = self.snapshot_tallies.get(&node).cloned().unwrap_or_default();
            self.unsaved
                .push((key, Arc::new(Snapshot { tasks, sizes: stage.sizes.clone(), tallies })));
        } else if matches!(self.plan[node].kind, Kind::Stored(_, Storage::Shuffle))
            && !self.stages.contains_key(&Role::Regroup(node))
        {
            let all = 0..self.plan[node].partitions;
            let readers = if self.plan[node].elastic {
                plan::group(all, &stage.sizes).len()
            } else {
                all.len()
            };
            if let Some(tasks) = stage.regrouping(readers as u64) {
                self.add_stage(Role::Regroup(node), tasks, Vec::new());
            }
        }
    }

    pub(super) fn lose(&mut self, task: TaskId) -> Result<(), Failure> {
        let Some(&role) = self.roles.get(&task.stage) else {
            return Err(Failure::job(
                "the stored answer of an earlier action is missing or damaged",
            ));
        };
        self.discard(role, |stage| stage.discard(|index, _| index == task.index));
        self.advance()
    }

    fn end_action(&mut self) -> Result<(), Failure> {
        let current = self.current.take().expect("an action is running");
        let mut blocks = Blocks::default();
        let last = [Role::Merge, Role::Act].into_iter().find(|role| self.stages.contains_key(role));
        if let Some(stage) = last.and_then(|role| self.stages.get_mut(&role)) {
            blocks.pieces = stage.pieces(0..1);
            // Taken, so that removing the stage does not delete them.
            let products = stage.discard(|_, _| true);
            if let Sink::Save(save) = &current.action.sink {
                let parts = products.into_iter().flat_map(|product| product.parts).collect();
                self.saved.insert(
                    save.output,
                    SavedOutput { is_partitioned: save.partition_column.is_some(), parts },
                );
            } else {
                blocks.digest = Digest::of_value(&Vec::from_iter(
                    products.iter().map(|product| product.digest),
                ));
            }
        }
        [Role::Merge, Role::Act].into_iter().for_each(|role| self.remove_stage(role));
        self.record(Arc::new(Entry {
            fingerprint: current.fingerprint,
            answer: Answer::Action(blocks),
        }))
    }
}
