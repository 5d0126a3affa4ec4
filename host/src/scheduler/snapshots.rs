//! Reuses the snapshot that an earlier run has stored, or waits until a new one is saved.

use super::progress::{Progress, Snapshot, SnapshotState};
use super::stage::{Role, StageTask};
use crate::failure::Failure;
use crate::ids::Digest;
use crate::runs;
use std::sync::Arc;

impl Progress {
    /// The key of the snapshot that the action waits to hear about.
    pub(super) fn wanted_snapshot(&self) -> Option<Digest> {
        let current =
            self.current.as_ref().filter(|current| current.snapshot == SnapshotState::Unknown)?;
        Some(self.snapshot_keys[&current.action.node])
    }

    pub(super) fn adopt_snapshot(
        &mut self,
        snapshot: Option<Arc<Snapshot>>,
    ) -> Result<(), Failure> {
        let Some(current) =
            self.current.as_mut().filter(|current| current.snapshot == SnapshotState::Unknown)
        else {
            return Ok(());
        };
        let (node, role) = (current.action.node, Role::Store(current.action.node));
        let snapshot = snapshot.filter(|snapshot| {
            snapshot.covers(self.plan[node].partitions) && !self.stages.contains_key(&role)
        });
        current.snapshot =
            if snapshot.is_some() { SnapshotState::Settled } else { SnapshotState::Missing };
        if let Some(snapshot) = snapshot {
            let inputs =
                self.plan.stored_inputs(self.computed_by(role).expect("a snapshot has a parent"));
            self.add_stage(
                role,
                snapshot.tasks.iter().map(|(span, _)| StageTask::new(*span, *span, 0)).collect(),
                inputs,
            );
            let stage = self.stages.get_mut(&role).expect("it was just added");
            (0..)
                .zip(&snapshot.tasks)
                .for_each(|(index, (_, product))| _ = stage.accept(index, product.clone(), &[]));
            stage.sizes.clone_from(&snapshot.sizes);
            stage.seal();
            self.history.mark_reused(stage.number);
            snapshot.tallies.iter().for_each(|tally| self.add_tally(tally.clone()));
            self.snapshot_tallies.insert(node, snapshot.tallies.clone());
        }
        self.advance()
    }

    pub(super) fn settle_snapshot(&mut self) -> Result<(), Failure> {
        self.unsaved.clear();
        match &mut self.current {
            Some(current) if current.snapshot == SnapshotState::Unsaved => {
                current.snapshot = SnapshotState::Settled
            }
            _ => return Ok(()),
        }
        self.advance()
    }
}

impl Snapshot {
    /// Whether this can be the manifest of a node with this many partitions.
    fn covers(&self, partitions: u32) -> bool {
        let end = self.tasks.iter().try_fold(0, |next, (span, product)| {
            let fits = product.runs.iter().all(|run| run.is_well_formed(span.count as usize));
            (fits && span.first == next && (1..=runs::INDEX_ENTRIES).contains(&span.count))
                .then(|| span.range().end)
        });
        end == Some(partitions) && self.sizes.len() == partitions as usize
    }
}
