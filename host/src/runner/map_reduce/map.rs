//! A map task: lines go to `map`, and its pairs through `combine` into the shuffle.

use super::Pair;
use super::batch::failed;
use super::task::Task;
use crate::contract::map_reduce::Groups;
use crate::contract::{FileRange, Host, NodeId, Source};
use crate::runner::session::Session;
use crate::sandbox::{Functions, Result};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use wasmgrid_core::buckets::Buckets;
use wasmgrid_core::combine::{Combine, combine_partly};
use wasmgrid_core::{Blob, Budget, codec, hash};

/// `sources` are partitions of inputs.
pub fn run(
    task: &Task,
    sources: impl Iterator<Item = (NodeId, u32)>,
    partitions: u32,
    budget: Budget,
) {
    let files = sources.flat_map(|(node, partition)| {
        let segments =
            task.step(|guest| guest.host().segments(node, partition)).unwrap_or_default();
        (0..).zip(segments).map(move |(segment, file)| FileRange {
            node,
            partition,
            segment,
            start: file.start,
            end: file.end,
        })
    });
    let blocks = files.flat_map(|file| {
        task.read(Source::File(file))
            .scan(0, |end, block| Some((std::mem::replace(end, *end + block.len()), block)))
    });
    let pairs = blocks
        .chain([(0, Vec::new())])
        .map_while(|(offset, block)| task.step(|guest| map_block(guest, offset, block)))
        .flatten();

    let Some((memory, has_combine)) =
        task.step(|guest| Ok((guest.host().granted()?.memory, guest.has_combine())))
    else {
        return;
    };
    let mut buckets = Buckets::new(partitions, memory as usize, |partition, block: &[u8]| {
        task.write(partition, block.into())
    });
    let mut shuffle = |pair: Pair| buckets.push(hash::partition_of(&pair.0, partitions), &pair);
    if has_combine {
        let mut combiner = Combiner {
            task,
            shuffle,
            groups: Groups::default(),
            waiting: Vec::new(),
            waiting_bytes: 0,
        };
        combine_partly(pairs, &Gather, budget, |pairs| {
            pairs.drain(..).for_each(|(key, values)| combiner.push(key, values))
        });
        combiner.flush();
    } else {
        pairs.for_each(&mut shuffle);
    }
    buckets.finish();
}

/// The pairs for a block that starts `offset` bytes into its reader.
fn map_block(
    guest: &mut Functions<Session>,
    offset: usize,
    block: Vec<u8>,
) -> Result<impl Iterator<Item = Pair> + use<>> {
    let mut lines = Cow::from(simdutf8::basic::from_utf8(&block)?);
    if !(lines.is_empty() || lines.ends_with('\n')) {
        lines.to_mut().push('\n');
    }
    if memchr::memchr(b'\r', &block).is_some() {
        lines = lines.replace("\r\n", "\n").into();
    }
    let failure = match guest.map(&lines)? {
        Ok(pairs) => return pairs.into_blobs(),
        Err(failure) => failure,
    };
    let starts = std::iter::once(0).chain(memchr::memchr_iter(b'\n', &block).map(|end| end + 1));
    let start = failure
        .index
        .and_then(|index| starts.take_while(|&start| start < block.len()).nth(index as usize));
    let place = guest.host().attempt()?.0.locate(start.map(|start| (offset + start) as u64), true);
    Err(failed("map", &failure.message, place))
}

/// The values of a key, in order.
#[derive(Serialize, Deserialize)]
struct Values {
    first: Blob,
    /// In postcard, end to end.
    #[serde(serialize_with = "as_bytes")]
    others: Vec<u8>,
}

/// So that measuring them takes one step.
fn as_bytes<S: serde::Serializer>(
    bytes: &[u8],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// Only gathers values, because a call for each would cost far more than one for a batch.
#[derive(Clone)]
struct Gather;

impl Combine<Blob> for Gather {
    type Total = Values;

    #[inline(always)]
    fn start(&self, first: Blob) -> Values {
        Values { first, others: Vec::new() }
    }

    #[inline(always)]
    fn add(&self, mut values: Values, value: Blob) -> Values {
        codec::append_value(&mut values.others, &value);
        values
    }

    fn merge(&self, earlier: Values, later: Values) -> Values {
        let mut values = self.add(earlier, later.first);
        values.others.extend(later.others);
        values
    }
}

/// Has the guest turn each key's values into one, or into one for each batch that they fill.
struct Combiner<'t, 'a, 'b, S> {
    task: &'t Task<'a, 'b>,
    shuffle: S,
    groups: Groups,
    /// The key of each group. Keys with one value need no call, but must keep their turn.
    waiting: Vec<(Blob, Option<Blob>)>,
    waiting_bytes: usize,
}

impl<S: FnMut(Pair)> Combiner<'_, '_, '_, S> {
    const WAITING_BYTES: usize = 512 << 10;

    #[inline]
    fn push(&mut self, key: Blob, Values { first, others }: Values) {
        let (mut next, mut rest) = (Some(first), &others[..]);
        while let Some(value) = next.take() {
            if rest.is_empty() {
                return self.wait(key, Some(value));
            }
            self.groups.begin_group(&key);
            self.groups.add_value(&value);
            while !rest.is_empty() && next.is_none() {
                let value: Blob;
                (value, rest) = codec::decode_one(rest);
                if self.groups.is_full() {
                    next = Some(value)
                } else {
                    self.groups.add_value(&value)
                }
            }
            self.wait(key.clone(), None);
        }
    }

    #[inline]
    fn wait(&mut self, key: Blob, value: Option<Blob>) {
        self.waiting_bytes +=
            size_of::<Pair>() + key.len() + value.as_ref().map_or(0, |value| value.len());
        self.waiting.push((key, value));
        if self.groups.is_full() || self.waiting_bytes >= Self::WAITING_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let groups = &self.groups;
        let combine = |guest: &mut Functions<Session>| {
            let values =
                guest.combine(groups)?.map_err(|failure| groups.blame("combine", failure))?;
            values.into_blobs(groups.counts.len())
        };
        let combined = (!groups.counts.is_empty()).then(|| self.task.step(combine)).flatten();
        let mut combined = combined.into_iter().flatten();
        let pairs = self
            .waiting
            .drain(..)
            .filter_map(|(key, value)| Some((key, value.or_else(|| combined.next())?)));
        pairs.for_each(&mut self.shuffle);
        self.groups.clear();
        self.waiting_bytes = 0;
    }
}
