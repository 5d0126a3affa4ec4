//! A job's process on a simulated worker.

use super::program::{Program, mix, scatter, sources};
use std::collections::BTreeMap;
use std::sync::Arc;
use wasmgrid::contract::{Node, Tally};
use wasmgrid::failure::{Cause, Failure};
use wasmgrid::ids::{AttemptId, Digest};
use wasmgrid::journal::{Answer, Journal};
use wasmgrid::runs::{self, Data, Piece, Run};
use wasmgrid::task::{Product, Purpose, Report, Target, Task, Work};

/// Objects hold numbers of eight bytes, each with its partition.
pub type Store = BTreeMap<Arc<str>, Vec<(u32, u64)>>;

#[derive(Default)]
pub struct Process {
    pub journal: Journal,
    /// The driver, and whether it has a step to take.
    pub driver: Option<(AttemptId, bool)>,
    pub tasks: Vec<Task>,
    pub cache: BTreeMap<(u32, u32), u64>,
}

fn fetch(
    store: &Store,
    piece: &Piece,
    bytes: std::ops::Range<u64>,
) -> Result<Vec<(u32, u64)>, Failure> {
    match &piece.run.data {
        _ if bytes.is_empty() => Ok(Vec::new()),
        Data::Inline(number) => Ok(vec![(0, u64::from_le_bytes(number[..].try_into().unwrap()))]),
        Data::Object(name) => {
            let object = store
                .get(name)
                .ok_or_else(|| Failure::new(Cause::LostData(piece.origin), "missing"))?;
            Ok(object[bytes.start as usize / 8..bytes.end as usize / 8].to_vec())
        }
    }
}

fn sum(store: &Store, pieces: &[Piece], partition: u32) -> Result<u64, Failure> {
    let numbers =
        pieces.iter().map(|piece| fetch(store, piece, piece.bytes_of(partition..partition + 1)));
    Ok(numbers
        .collect::<Result<Vec<_>, _>>()?
        .concat()
        .iter()
        .fold(0, |sum, (_, number)| sum.wrapping_add(*number)))
}

struct Computing<'a> {
    program: &'a Program,
    task: &'a Task,
    store: &'a Store,
    cache: BTreeMap<(u32, u32), u64>,
    tallies: Vec<Tally>,
}

impl Computing<'_> {
    fn value(&mut self, node: u32, partition: u32) -> Result<u64, Failure> {
        match &self.program.nodes[node as usize].0 {
            Node::Computed(computation) if computation.dependencies.is_empty() => {
                self.tallies.push(Tally {
                    accumulator: 0,
                    operator: node,
                    partition,
                    updates: 1,
                    value: Vec::new(),
                });
                Ok(mix(node.into(), partition))
            }
            Node::Computed(computation) => sources(&self.program.nodes, computation, partition)
                .into_iter()
                .try_fold(
                    0u64,
                    |sum, (parent, own)| Ok(sum.wrapping_add(self.value(parent, own)?)),
                ),
            Node::Cached(parent) if !self.task.caches.contains(&node) => {
                self.value(*parent, partition)
            }
            Node::Cached(parent) => {
                let value = self
                    .cache
                    .get(&(node, partition))
                    .copied()
                    .map_or_else(|| self.value(*parent, partition), Ok)?;
                Ok(*self.cache.entry((node, partition)).or_insert(value))
            }
            _ => {
                let read =
                    self.task.reads.iter().find(|read| {
                        read.node == node && read.partitions.range().contains(&partition)
                    });
                sum(
                    self.store,
                    &read.ok_or_else(|| Failure::job("a task lacks a read"))?.pieces,
                    partition,
                )
            }
        }
    }

    fn records(&mut self, action: u32) -> Result<Vec<(u32, u64)>, Failure> {
        let mut records = Vec::new();
        match self.task.work {
            Work::Merge => records.push((0, sum(self.store, &self.task.reads[0].pieces, 0)?)),
            Work::Act(span) => records.push((
                0,
                span.range().try_fold(0u64, |sum, own| {
                    self.value(action, own).map(|x| sum.wrapping_add(x))
                })?,
            )),
            Work::Regroup => {
                for piece in &self.task.reads[0].pieces {
                    records.extend(fetch(self.store, piece, piece.bytes_of(0..u32::MAX))?);
                }
            }
            Work::Store(node, span) => {
                for own in span.range() {
                    match self.program.nodes[node as usize].0 {
                        Node::Shuffled(shuffle) => records
                            .extend(scatter(self.value(shuffle.parent, own)?, shuffle.partitions)),
                        Node::Pinned(parent) => records.push((own, self.value(parent, own)?)),
                        _ => unreachable!("it is stored"),
                    }
                }
            }
        }
        records.sort_by_key(|(partition, _)| *partition);
        Ok(records)
    }
}

impl Process {
    pub fn run(
        &mut self,
        program: &Program,
        task: &Task,
        store: &mut Store,
    ) -> Result<Box<Report>, Failure> {
        let action = program.actions[task.action as usize - 1].1.node;
        let mut computing =
            Computing { program, task, store, cache: self.cache.clone(), tallies: Vec::new() };
        let records = computing.records(action)?;
        let (tallies, cached) = (computing.tallies, computing.cache.keys().copied().collect());
        self.cache = computing.cache;

        let Target::Runs(span, purpose) = task.target else { unreachable!("nothing is saved") };
        let before = |stripe: usize| {
            records.partition_point(|(partition, _)| {
                *partition < span.first + stripe as u32 * runs::stride(span)
            })
        };
        let offsets: Vec<u32> =
            (0..=runs::stripes(span)).map(|stripe| 8 * before(stripe) as u32).collect();
        // Large enough that some partitions share a task and others do not.
        let sizes = offsets.windows(2).map(|pair| u64::from(pair[1] - pair[0]) * 9000).collect();
        let (digest, name) =
            (Digest::of_value(&records), Arc::<str>::from(format!("{:?}", task.attempt)));
        let data = if purpose == Purpose::Answer {
            Data::Inline(records[0].1.to_le_bytes().to_vec().into())
        } else {
            assert!(store.insert(name.clone(), records).is_none(), "two attempts have one name");
            Data::Object(name)
        };
        let product = Product { runs: vec![Run { data, offsets }], parts: Vec::new(), digest };
        Ok(Box::new(Report { product, sizes, tallies, cached, ..Report::default() }))
    }

    /// Whether every answer so far is the one that the program should get.
    pub fn has_right_answers(&self, program: &Program) -> bool {
        self.journal.iter().enumerate().all(|(index, entry)| match &entry.answer {
            Answer::Action(blocks) => {
                sum(&Store::new(), &blocks.pieces, 0) == Ok(program.actions[index].2)
            }
            Answer::Tallies(tallies) => tallies.len() == program.tallies,
            _ => false,
        })
    }
}
