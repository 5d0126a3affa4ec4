//! Spells out a stage's task for a worker: what it reads, computes and writes.

use super::progress::Progress;
use super::stage::{Role, StageTask};
use crate::contract::{Sink, Span};
use crate::ids::{AttemptId, TaskId};
use crate::plan::Kind;
use crate::task::{InputRead, Purpose, Read, Target, Task, Work};

impl Progress {
    /// Whether all that a stage's tasks read is there.
    pub(super) fn can_describe(&self, role: Role) -> bool {
        let earlier = match role {
            Role::Regroup(node) => Some(Role::Store(node)),
            Role::Merge => Some(Role::Act),
            Role::Store(_) | Role::Act => None,
        };
        earlier.is_none_or(|role| self.is_complete(role))
            && self.stages[&role].inputs.iter().all(|&node| self.source_of(node).is_some())
    }

    /// An attempt at a task of a runnable stage.
    pub(super) fn task(&self, role: Role, index: u32, attempt: AttemptId) -> Task {
        let (stage, current) = (&self.stages[&role], self.action());
        let StageTask { reads, writes, .. } = stage.tasks[index as usize];
        let only_read =
            |node, pieces| vec![Read { node, partitions: writes, behind_cache: None, pieces }];
        let (work, purpose, stored) = match role {
            Role::Store(node) => {
                let purpose = self
                    .snapshot_keys
                    .get(&node)
                    .map_or(Purpose::Shuffle, |key| Purpose::Snapshot(*key));
                (Work::Store(node, reads), purpose, Vec::new())
            }
            Role::Regroup(node) => {
                let pieces = self.stages[&Role::Store(node)].pieces_from(
                    reads.range(),
                    writes.range(),
                    false,
                );
                (Work::Regroup, Purpose::Shuffle, only_read(node, pieces))
            }
            Role::Act => (Work::Act(reads), Purpose::Answer, Vec::new()),
            Role::Merge => (
                Work::Merge,
                Purpose::Answer,
                only_read(current.action.node, self.stages[&Role::Act].pieces(0..1)),
            ),
        };
        let target = match (role, &current.action.sink) {
            (Role::Act, Sink::Save(save)) => {
                Target::Parts(save.clone(), (stage.tasks.len().ilog10() as u8 + 1).max(5))
            }
            _ => Target::Runs(writes, purpose),
        };
        let (id, action, fingerprint) =
            (TaskId { stage: stage.number, index }, current.serial, current.fingerprint);
        let mut task = Task {
            id,
            attempt,
            action,
            fingerprint,
            work,
            reads: stored,
            inputs: Vec::new(),
            caches: Vec::new(),
            target,
        };
        for reached in self
            .computed_by(role)
            .map_or_else(Vec::new, |node| self.plan.reach(node, reads.range()))
        {
            let (node, partitions) = (reached.node, reached.partitions);
            match &self.plan[node].kind {
                Kind::Computed(_) => {}
                Kind::Cached(_) => task.caches.extend(self.plan.is_caching(node).then_some(node)),
                Kind::Stored(..) => {
                    let pieces = self
                        .source_of(node)
                        .expect("the stage is runnable")
                        .pieces(partitions.clone());
                    task.reads.push(Read {
                        node,
                        partitions: Span::of(partitions),
                        behind_cache: reached.behind_cache,
                        pieces,
                    });
                }
                Kind::Input(splits) => task.inputs.push(InputRead {
                    node,
                    root: splits.root.clone(),
                    layout: splits.layout.clone(),
                    first: partitions.start,
                    partitions: splits.partitions
                        [partitions.start as usize..partitions.end as usize]
                        .to_vec(),
                }),
            }
        }
        task
    }
}
