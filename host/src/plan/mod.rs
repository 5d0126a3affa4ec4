//! The datasets that a job has declared, and what each depends on.
//!
//! A stage ends at each *stored* node: a shuffle, a pin or a snapshot. Everything between two of
//! them is computed inside one task. Nodes name only earlier nodes, so the plan has no cycles.

mod grouping;
mod input;

pub use grouping::{RIGID, group};
pub use input::{FileVersion, InputFile, Segment, Splits};

use crate::contract::{Dependency, Node, NodeId, Shift, Shuffle, Site};
use crate::limits::{self, Exceeded};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// One thing that the driver does to the plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PlanChange {
    /// Adds a node, with the next id.
    Declare(Node, Site),
    /// Adds a node that reads files, with the next id.
    Input(Splits, Site),
    /// The guest will not name this node again.
    Release(NodeId),
    /// This node is no longer to be cached.
    Uncache(NodeId),
}

/// A plan that no correct guest would declare.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum PlanError {
    #[error("the job's plan is malformed: there is no node {0}")]
    UnknownNode(NodeId),
    #[error("the job's plan is malformed: {0}")]
    Malformed(&'static str),
    #[error(transparent)]
    Limit(#[from] Exceeded),
}

/// How a node gets its records.
#[derive(Debug)]
pub enum Kind {
    /// From files.
    Input(Splits),
    /// From the guest and these parents.
    Computed(Vec<Dependency>),
    /// From a worker's cache, or else its parent.
    Cached(NodeId),
    /// From the store, where a stage over its parent has put them.
    Stored(NodeId, Storage),
}

/// How a stored node's stage lays out its records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// Any task writes to any partition.
    Shuffle,
    /// Each task writes the partitions that it reads.
    Pinned,
    /// Pinned, and kept after the job.
    Snapshot,
}

/// A node of the plan.
#[derive(Debug)]
pub struct PlanNode {
    /// How it gets its records.
    pub kind: Kind,
    /// At least one.
    pub partitions: u32,
    /// Whether any of its partitions may share a task.
    pub elastic: bool,
    /// Where the user's code made it.
    pub site: Site,
}

impl PlanNode {
    fn parents(&self) -> Vec<NodeId> {
        match &self.kind {
            Kind::Input(_) => Vec::new(),
            Kind::Computed(dependencies) => dependencies.iter().map(parent_of).collect(),
            Kind::Cached(parent) | Kind::Stored(parent, _) => vec![*parent],
        }
    }
}

fn parent_of(dependency: &Dependency) -> NodeId {
    let (Dependency::Shifted(Shift { parent, .. })
    | Dependency::Spread(parent)
    | Dependency::Whole(parent)) = *dependency;
    parent
}

/// Some partitions of a node that a task gets to without crossing a stored node.
#[derive(Debug)]
pub struct Reached {
    /// An input, a source with no parent, or a cached or stored node.
    pub node: NodeId,
    /// Its partitions.
    pub partitions: Range<u32>,
    /// How they relate to the task's own.
    pub link: Link,
    /// The nearest cached node on the way, whose hit makes reading these needless.
    pub behind_cache: Option<NodeId>,
}

/// How a task's partitions relate to some that it reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// One to one, with the first of them read by this partition of the task.
    Aligned(u32),
    /// Some other way, by these partitions of the task.
    Spread(u32, u32),
    /// All of them, by every partition.
    Whole,
}

/// The nodes of a job.
#[derive(Debug, Default)]
pub struct Plan {
    nodes: BTreeMap<NodeId, PlanNode>,
    next_id: NodeId,
    /// Those that the guest can still name.
    held: BTreeSet<NodeId>,
    /// Cached nodes that have not been uncached.
    caching: BTreeSet<NodeId>,
    edges: usize,
}

impl std::ops::Index<NodeId> for Plan {
    type Output = PlanNode;

    fn index(&self, id: NodeId) -> &PlanNode {
        &self.nodes[&id]
    }
}

impl Plan {
    /// A node that the guest has named.
    pub fn get(&self, id: NodeId) -> Result<&PlanNode, PlanError> {
        self.nodes.get(&id).ok_or(PlanError::UnknownNode(id))
    }

    /// The id that the next node will get.
    pub fn next_id(&self) -> NodeId {
        self.next_id
    }

    /// Whether a node's partitions are to be kept by the workers that compute them.
    pub fn is_caching(&self, id: NodeId) -> bool {
        self.caching.contains(&id)
    }

    /// Checks a change, and makes it.
    pub fn apply(&mut self, change: PlanChange) -> Result<(), PlanError> {
        let node = match change {
            PlanChange::Release(id) => return Ok(_ = self.held.remove(&id)),
            PlanChange::Uncache(id) => return Ok(_ = self.caching.remove(&id)),
            PlanChange::Declare(node, site) => self.check(node, site)?,
            PlanChange::Input(splits, site) => {
                let partitions = splits.partitions.len().try_into().unwrap_or(u32::MAX);
                PlanNode { kind: Kind::Input(splits), partitions, elastic: false, site }
            }
        };
        if node.partitions == 0 {
            return Err(PlanError::Malformed("a node has no partitions"));
        }
        limits::check_count("the number of partitions", node.partitions, limits::PARTITIONS)?;
        self.edges += node.parents().len().max(1);
        limits::check_count("the size of the plan", self.edges, limits::PLAN_NODES)?;
        if matches!(node.kind, Kind::Cached(_)) {
            self.caching.insert(self.next_id);
        }
        self.held.insert(self.next_id);
        self.nodes.insert(self.next_id, node);
        self.next_id =
            self.next_id.checked_add(1).ok_or(PlanError::Malformed("it has run out of ids"))?;
        Ok(())
    }

    fn check(&self, node: Node, site: Site) -> Result<PlanNode, PlanError> {
        let like =
            |parent, kind| self.get(parent).map(|node| (kind, node.partitions, node.elastic));
        let (kind, partitions, elastic) = match node {
            Node::Cached(parent) => like(parent, Kind::Cached(parent))?,
            Node::Pinned(parent) => like(parent, Kind::Stored(parent, Storage::Pinned))?,
            Node::Snapshot(parent) => like(parent, Kind::Stored(parent, Storage::Snapshot))?,
            Node::Shuffled(Shuffle { parent, partitions, elastic }) => {
                (like(parent, Kind::Stored(parent, Storage::Shuffle))?.0, partitions, elastic)
            }
            Node::Computed(computation) => {
                let mut elastic = !computation.dependencies.is_empty();
                for dependency in &computation.dependencies {
                    let parent = self.get(parent_of(dependency))?;
                    match dependency {
                        Dependency::Shifted(_) => elastic &= parent.elastic,
                        Dependency::Spread(_) => elastic = false,
                        Dependency::Whole(_) if matches!(parent.kind, Kind::Stored(..)) => {}
                        Dependency::Whole(_) => {
                            return Err(PlanError::Malformed("a whole parent is not stored"));
                        }
                    }
                }
                (Kind::Computed(computation.dependencies), computation.partitions, elastic)
            }
        };
        Ok(PlanNode { kind, partitions, elastic, site })
    }

    /// Forgets the nodes from `first` on, at the end of the round that declared them.
    pub fn forget_from(&mut self, first: NodeId) {
        let forgotten = self.nodes.split_off(&first);
        self.edges -= forgotten.values().map(|node| node.parents().len().max(1)).sum::<usize>();
        self.held.split_off(&first);
        self.caching.split_off(&first);
    }

    /// What a task that computes some partitions of `node` reads.
    pub fn reach(&self, node: NodeId, partitions: Range<u32>) -> Vec<Reached> {
        let link = Link::Aligned(partitions.start);
        let mut pending = vec![Reached { node, partitions, link, behind_cache: None }];
        let (mut seen, mut reached) = (BTreeSet::new(), Vec::new());
        while let Some(here) = pending.pop() {
            let Range { start, end } = here.partitions;
            if start == end || !seen.insert((here.node, start, end, here.link)) {
                continue;
            }
            let node = &self[here.node];
            match &node.kind {
                Kind::Computed(dependencies) if !dependencies.is_empty() => {
                    pending.extend(
                        dependencies.iter().rev().map(|dependency| self.follow(&here, *dependency)),
                    );
                    continue;
                }
                Kind::Cached(parent) => {
                    let behind_cache =
                        self.is_caching(here.node).then_some(here.node).or(here.behind_cache);
                    pending.push(Reached {
                        node: *parent,
                        partitions: start..end,
                        behind_cache,
                        ..here
                    });
                }
                _ => {}
            }
            reached.push(here);
        }
        reached
    }

    fn follow(&self, child: &Reached, dependency: Dependency) -> Reached {
        let (node, Range { start, end }) = (parent_of(&dependency), child.partitions.clone());
        let (own, available) = (u64::from(self[child.node].partitions), self[node].partitions);
        let (partitions, link) = match (dependency, child.link) {
            (Dependency::Whole(_), _) => (0..available, Link::Whole),
            (Dependency::Shifted(Shift { offset, .. }), link) => {
                let shift = |partition: u32| partition.saturating_sub(offset).min(available);
                let link = match link {
                    Link::Aligned(at) => Link::Aligned(at + offset.clamp(start, end) - start),
                    other => other,
                };
                (shift(start)..shift(end), link)
            }
            (Dependency::Spread(_), link) => {
                let scale =
                    |partition: u32| (u64::from(partition) * u64::from(available) / own) as u32;
                let link = match link {
                    Link::Aligned(at) => Link::Spread(at, at + end - start),
                    other => other,
                };
                (scale(start)..scale(end).max(scale(end - 1) + 1), link)
            }
        };
        Reached { node, partitions, link, behind_cache: child.behind_cache }
    }

    /// The nodes that computing any of `roots` may read, looking behind a stored node only if
    /// `descend` says so.
    pub fn ancestry(
        &self,
        roots: impl IntoIterator<Item = NodeId>,
        descend: impl Fn(NodeId) -> bool,
    ) -> BTreeSet<NodeId> {
        let (mut pending, mut seen) = (Vec::from_iter(roots), BTreeSet::new());
        while let Some(id) = pending.pop() {
            if seen.insert(id) && (!matches!(self[id].kind, Kind::Stored(..)) || descend(id)) {
                pending.extend(self[id].parents());
            }
        }
        seen
    }

    /// The stored nodes that a stage over `node` reads.
    pub fn stored_inputs(&self, node: NodeId) -> Vec<NodeId> {
        self.ancestry([node], |_| false)
            .into_iter()
            .filter(|&id| matches!(self[id].kind, Kind::Stored(..)))
            .collect()
    }

    /// The nodes that the guest can still name.
    pub fn held(&self) -> impl Iterator<Item = NodeId> {
        self.held.iter().copied()
    }
}
