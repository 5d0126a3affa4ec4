//! Runs a component of the `map-reduce` worlds, which has no `main` of its own.
//!
//! The host plays that part. It makes the calls of `wit/job.wit` that the SDK would, and combines,
//! sorts and spills with the SDK's code, so the rest of the grid sees an ordinary job.

mod batch;
mod map;
mod reduce;
mod task;

use super::session::Session;
use crate::contract::map_reduce::context;
use crate::contract::{
    Action, Compression, Computation, Dependency, Format, Host, InputRequest, Layout, Listing,
    Node, Save, Shift, Shuffle, Sink, Site, Span, Task as Work, TextOptions,
};
use crate::failure::Failure;
use crate::sandbox::{Functions, Result};
use task::Task;
use wasmgrid_core::{Blob, Budget, buckets};

type Pair = (Blob, Blob);

fn site(operator: &str) -> Site {
    Site { operator: operator.into(), file: String::new(), line: 0 }
}

/// Reads every input as lines, shuffles what `map` makes of them, and saves what `reduce` does.
pub fn main(mut functions: Functions<Session>) -> Result<()> {
    let session = functions.host();
    let grants = session.granted()?;
    if grants.inputs == 0 || grants.outputs != 1 {
        return Err(
            Failure::job("this job needs at least 1 --input, and exactly 1 --output").into()
        );
    }
    let budget = Budget::in_task(grants.memory as usize, 0, task::create_spill);
    session.reserve(budget.bytes as u64);

    // Each input, with the place of its first partition among those of all.
    let (mut inputs, mut sources) = (Vec::<(u32, Listing)>::new(), 0u32);
    for input in 0..grants.inputs {
        let layout = Layout::Lines(TextOptions { encoding: None, lossy: false });
        let request = InputRequest { input, path: String::new(), layout, split_bytes: None };
        let listing = session.list_input(request, site("map"))?.map_err(Failure::job)?;
        inputs.push((sources, listing));
        sources = sources.saturating_add(listing.partitions);
    }
    let shifted = |&(offset, input): &(u32, Listing)| {
        Dependency::Shifted(Shift { parent: input.node, offset })
    };
    let lines =
        Computation { partitions: sources, dependencies: inputs.iter().map(shifted).collect() };
    let parent = session.declare(Node::Computed(lines), site("map"))?;
    let partitions = buckets::default_partitions(inputs.iter().map(|(_, input)| input.bytes).sum());
    let node = session
        .declare(Node::Shuffled(Shuffle { parent, partitions, elastic: true }), site("map"))?;
    let format = Format::Bytes(String::new());
    let save = Save { output: 0, format, compression: Compression::None, partition_column: None };
    let action = Action { node, partitions: Span::of(0..partitions), sink: Sink::Save(save) };
    session.start(action, site("reduce"))?;

    while let Some(work) = functions.host().next_task()? {
        Task::run(&mut functions, |task| match work {
            Work::Store((_, span)) => {
                let own = span.range().map(|source| {
                    let (first, input) =
                        inputs[inputs.partition_point(|(first, _)| *first <= source) - 1];
                    (input.node, source - first)
                });
                map::run(task, own, partitions, budget);
            }
            Work::Act(span) => reduce::run(task, node, span, budget),
            Work::Merge => unreachable!("a save has nothing to merge"),
        })?;
    }
    Ok(())
}

impl context::Host for Session {
    fn arguments(&mut self) -> Result<Vec<String>> {
        Ok(self.context.spec.args.clone())
    }

    fn input_path(&mut self) -> Result<String> {
        Ok(self.attempt()?.0.last_path().unwrap_or_default().into())
    }

    fn memory_limit(&mut self) -> Result<u64> {
        Ok(self.task_memory())
    }
}
