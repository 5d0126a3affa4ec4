//! A random job whose every partition is one number, so that its right answers are easy to know.

use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use wasmgrid::contract::*;
use wasmgrid::plan::PlanChange;
use wasmgrid::protocol::{Call, Effects};

pub struct Program {
    /// Each with its partitions.
    pub nodes: Vec<(Node, u32)>,
    /// What the driver does up to each action, and the action's answer.
    pub actions: Vec<(Effects, Action, u64)>,
    /// The partitions of sources that the actions reach. Each adds one tally.
    pub tallies: usize,
}

pub fn site() -> Site {
    Site { operator: "step".into(), file: "program".into(), line: 1 }
}

pub fn mix(a: u64, b: u32) -> u64 {
    (a ^ a >> 29 ^ u64::from(b)).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// The partitions of its parents that one of a computed node adds up.
pub fn sources(
    nodes: &[(Node, u32)],
    computation: &Computation,
    partition: u32,
) -> Vec<(u32, u32)> {
    let of = |dependency: &Dependency| match *dependency {
        Dependency::Shifted(Shift { parent, offset }) => {
            let own = partition.checked_sub(offset).filter(|&own| own < nodes[parent as usize].1);
            Vec::from_iter(own.map(|own| (parent, own)))
        }
        Dependency::Whole(parent) => {
            (0..nodes[parent as usize].1).map(|own| (parent, own)).collect()
        }
        Dependency::Spread(parent) => {
            let edge = |partition| partition * nodes[parent as usize].1 / computation.partitions;
            (edge(partition)..edge(partition + 1).max(edge(partition) + 1))
                .map(|own| (parent, own))
                .collect()
        }
    };
    computation.dependencies.iter().flat_map(of).collect()
}

/// Where a shuffle sends a partition's number, and as what.
pub fn scatter(value: u64, partitions: u32) -> impl Iterator<Item = (u32, u64)> {
    (0..3)
        .map(move |turn| mix(value, turn))
        .map(move |part| ((part >> 40) as u32 % partitions, part))
}

impl Program {
    pub fn random(rng: &mut Rng) -> Self {
        let (mut program, mut held) =
            (Self { nodes: Vec::new(), actions: Vec::new(), tallies: 0 }, Vec::new());
        let (mut known, mut reached) = (BTreeMap::new(), BTreeSet::new());
        for _ in 0..rng.usize(1..4) {
            let mut changes = Vec::new();
            for _ in 0..rng.usize(1..6) {
                changes.push(PlanChange::Declare(program.add_node(rng, &held), site()));
                held.push(program.nodes.len() as u32 - 1);
                if held.len() > 1 && rng.bool() {
                    changes.push(PlanChange::Release(held.remove(rng.usize(..held.len() - 1))));
                }
            }
            changes.extend((rng.u8(..8) == 0).then(|| PlanChange::Uncache(held[0])));
            let node = held[held.len() - 1];
            let (partitions, sink) = (
                Span::of(0..program.nodes[node as usize].1),
                if rng.bool() { Sink::Collect } else { Sink::Merge },
            );
            let answer = partitions
                .range()
                .map(|p| program.value(node, p, &mut known, &mut reached))
                .fold(0, u64::wrapping_add);
            program.actions.push((
                Effects { changes, ..Effects::default() },
                Action { node, partitions, sink },
                answer,
            ));
        }
        Self { tallies: reached.len(), ..program }
    }

    fn add_node(&mut self, rng: &mut Rng, held: &[u32]) -> Node {
        let computed = |partitions, dependencies| {
            (Node::Computed(Computation { partitions, dependencies }), partitions)
        };
        let shifted = |parent, offset| Dependency::Shifted(Shift { parent, offset });
        let (a, b) =
            (held.last().copied().unwrap_or(0), rng.choice(held.iter().copied()).unwrap_or(0));
        let size = |node: u32| self.nodes[node as usize].1;
        let node = match if held.is_empty() { 0 } else { rng.u8(..9) } {
            0 => computed(rng.u32(1..7), Vec::new()),
            1 => computed(size(a) + size(b), vec![shifted(a, 0), shifted(b, size(a))]),
            2 => computed(rng.u32(1..5), vec![Dependency::Spread(a)]),
            3 if matches!(self.nodes[b as usize].0, Node::Shuffled(_))
                && size(a) < 50
                && size(b) < 50 =>
            {
                computed(size(a), vec![shifted(a, 0), Dependency::Whole(b)])
            }
            3 | 4 => (Node::Cached(a), size(a)),
            5 => (Node::Pinned(a), size(a)),
            _ => {
                // Past 1,024 partitions a shuffle is regrouped.
                let (partitions, elastic) =
                    if rng.u8(..40) == 0 { (1100, true) } else { (rng.u32(1..9), rng.bool()) };
                (Node::Shuffled(Shuffle { parent: a, partitions, elastic }), partitions)
            }
        };
        self.nodes.push(node.clone());
        node.0
    }

    fn value(
        &self,
        node: u32,
        partition: u32,
        known: &mut BTreeMap<(u32, u32), u64>,
        reached: &mut BTreeSet<(u32, u32)>,
    ) -> u64 {
        if let Some(&value) = known.get(&(node, partition)) {
            return value;
        }
        let value = match &self.nodes[node as usize].0 {
            Node::Computed(computation) if computation.dependencies.is_empty() => {
                (reached.insert((node, partition)), mix(node.into(), partition)).1
            }
            Node::Computed(computation) => {
                let sources = sources(&self.nodes, computation, partition).into_iter();
                sources
                    .map(|(parent, own)| self.value(parent, own, known, reached))
                    .fold(0, u64::wrapping_add)
            }
            Node::Cached(parent) | Node::Pinned(parent) | Node::Snapshot(parent) => {
                self.value(*parent, partition, known, reached)
            }
            Node::Shuffled(shuffle) => {
                let mut sums = vec![0u64; shuffle.partitions as usize];
                for own in 0..self.nodes[shuffle.parent as usize].1 {
                    let parts = scatter(
                        self.value(shuffle.parent, own, known, reached),
                        shuffle.partitions,
                    );
                    parts.for_each(|(to, part)| {
                        sums[to as usize] = sums[to as usize].wrapping_add(part)
                    });
                }
                known.extend((0..).zip(&sums).map(|(to, sum)| ((node, to), *sum)));
                sums[partition as usize]
            }
        };
        *known.entry((node, partition)).or_insert(value)
    }

    /// What the driver does when it has this many answers.
    pub fn step(&self, answers: usize) -> (Effects, Call) {
        match self.actions.get(answers) {
            Some((effects, action, _)) => (effects.clone(), Call::Start(0, action.clone(), site())),
            None if answers == self.actions.len() => (Effects::default(), Call::Tallies(0, 0)),
            None => (Effects::default(), Call::Finish),
        }
    }
}
