//! A reduce task: its pairs are sorted by key and go to `reduce`, whose own become a part file.

use super::Pair;
use super::batch::{describe_key, failed};
use super::task::Task;
use crate::contract::map_reduce::Groups;
use crate::contract::{Host, NodeId, Source, Span};
use crate::runner::session::Session;
use crate::sandbox::{Functions, Result};
use wasmgrid_core::Budget;
use wasmgrid_core::codec::{BLOCK_BYTES, Decoder};
use wasmgrid_core::sort::{ByKey, sort};

pub fn run(task: &Task, node: NodeId, partitions: Span, budget: Budget) {
    // Sorted as one, so that the whole part file is in order.
    let blocks =
        partitions.range().flat_map(|partition| task.read(Source::Stored((node, partition))));
    let pairs = sort(Decoder::<Pair, _>::new(blocks), ByKey { descending: false }, budget);
    let (mut groups, mut last_key) = (Groups::default(), None);
    for (key, value) in pairs {
        let continues = last_key.as_ref() == Some(&key);
        if groups.is_full() {
            if task.step(|guest| reduce(guest, &groups, continues)).is_none() {
                return;
            }
            groups.clear();
        }
        if !continues || groups.counts.is_empty() {
            groups.begin_group(&key);
            last_key = Some(key);
        }
        groups.add_value(&value);
    }
    if last_key.is_some() {
        task.step(|guest| reduce(guest, &groups, false));
    }
}

fn reduce(guest: &mut Functions<Session>, groups: &Groups, continues: bool) -> Result<()> {
    guest.host().enter()?;
    let pairs =
        guest.reduce(groups, continues)?.map_err(|failure| groups.blame("reduce", failure))?;
    let mut lines = Vec::new();
    for (key, value) in pairs.into_blobs()? {
        if key.contains(&b'\n') || value.contains(&b'\n') {
            let problem = "a key or value has a line feed, which would split its line: escape it";
            return Err(failed("reduce", problem, Some(describe_key(&key))));
        }
        [&key, &b"\t"[..], &value, b"\n"]
            .into_iter()
            .for_each(|part| lines.extend_from_slice(part));
    }
    lines.chunks(4 * BLOCK_BYTES).try_for_each(|block| guest.host().write(0, block.into()))
}
