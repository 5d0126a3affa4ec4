//! The `engine` interface of `wit/job.wit`. Nothing that the guest passes is trusted.

use super::attempt::{Assigned, Attempt, FileReader};
use super::blocks::List;
use super::listing;
use super::session::{Role, Session};
use crate::contract::{
    self, Action, Grants, InputRequest, Listing, Node, NodeId, Segment, Site, Source, Tally, Task,
};
use crate::failure::Failure;
use crate::journal::{Answer, Blocks, Loop};
use crate::limits;
use crate::plan::PlanChange;
use crate::protocol::Call;
use crate::sandbox::{Resource, Result, Stop};
use crate::shuffle;
use crate::task::Work;
use bytes::Bytes;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

const OPEN_READERS: u64 = 4096;
const OPEN_LISTS: u64 = 1 << 20;
/// What the host remembers of each block is small, but must not grow for ever.
const BLOCKS_IN_A_TASK: u64 = 1 << 24;
/// The bytes of a name, a path or a line of the summary.
const TEXT_BYTES: u64 = 4096;
/// What the driver may do between two journaled calls.
const PENDING_BYTES: u64 = 512 << 20;

enum Reader {
    Stored(shuffle::Blocks),
    File(Box<FileReader>),
}

/// The resources that the guest holds. None outlives its task.
#[derive(Default)]
pub struct Handles {
    readers: HashMap<u32, Reader>,
    /// Each with whether it is for the cache.
    lists: HashMap<u32, (List, bool)>,
    next: u32,
    blocks: u64,
    /// The answers that tasks have loaded.
    loaded: HashSet<u32>,
    pending_bytes: usize,
}

impl Handles {
    pub fn end_task(&mut self) {
        self.readers.clear();
        self.lists.clear();
        self.blocks = 0;
    }

    fn resource<T>(&mut self) -> Resource<T> {
        self.next = self.next.wrapping_add(1);
        Resource::new_own(self.next)
    }

    fn add_list(&mut self, list: List, for_cache: bool) -> Result<Resource<contract::Blocks>> {
        limits::check_count("the number of a task's spill files", self.lists.len(), OPEN_LISTS)?;
        let resource = self.resource();
        self.lists.insert(resource.rep(), (list, for_cache));
        Ok(resource)
    }
}

fn stale() -> Failure {
    Failure::job("a task used a reader or a group that belongs to an earlier task")
}

pub fn malformed(problem: &str) -> crate::sandbox::Error {
    Failure::job(format!("the job broke the rules of the WIT: {problem}")).into()
}

fn check_texts<const N: usize>(texts: [&str; N]) -> Result<()> {
    Ok(texts.iter().try_for_each(|text| limits::check_size("a name", text.len(), TEXT_BYTES))?)
}

impl Session {
    /// Notes a call that has no answer, and keeps it for the coordinator if it is new.
    fn effect<T: serde::Serialize>(
        &mut self,
        call: T,
        keep: impl FnOnce(&mut crate::protocol::Effects, T),
    ) -> Result<()> {
        let Some(driver) = self.note(&call)? else { return Ok(()) };
        let is_first = driver.effects.changes.is_empty()
            && driver.effects.tallies.is_empty()
            && driver.effects.reports.is_empty();
        let size = size_of::<T>() + postcard::experimental::serialized_size(&call)?;
        keep(&mut driver.effects, call);
        limits::check_count(
            "the size of the plan",
            driver.effects.changes.len() / 2,
            limits::PLAN_NODES,
        )?;
        self.handles.pending_bytes = size + if is_first { 0 } else { self.handles.pending_bytes };
        Ok(limits::check_size("the plan", self.handles.pending_bytes, PENDING_BYTES)?)
    }

    fn change(&mut self, change: PlanChange) -> Result<()> {
        self.effect(change, |effects, change| effects.changes.push(change))
    }

    fn fetch<'a>(&self, blocks: &'a Blocks) -> Result<&'a [Bytes]> {
        if let Some(fetched) = blocks.fetched.get() {
            return Ok(fetched);
        }
        // Other instances wait for this one, in place of fetching it too.
        let _fetching = self.context.fetching.lock();
        if blocks.fetched.get().is_none() {
            let reader = shuffle::Reader::new(
                &self.context.store,
                contract::Span::of(0..1),
                blocks.pieces.clone(),
                0,
                Arc::default(),
            );
            let (mut stream, mut fetched) = (reader.stream(0..1), Vec::new());
            while let Some((_, block)) = stream.read()? {
                fetched.push(block);
            }
            let _ = blocks.fetched.set(fetched);
        }
        self.fetch(blocks)
    }
}

impl contract::Host for Session {
    fn granted(&mut self) -> Result<Grants> {
        let spec = &self.context.spec;
        Ok(Grants {
            inputs: spec.inputs.len() as u32,
            outputs: spec.outputs.len() as u32,
            memory: spec.memory,
        })
    }

    fn declare(&mut self, node: Node, site: Site) -> Result<NodeId> {
        check_texts([&site.operator, &site.file])?;
        self.change(PlanChange::Declare(node, site))?;
        self.next_node += 1;
        Ok(self.next_node - 1)
    }

    fn list_input(&mut self, request: InputRequest, site: Site) -> Result<Result<Listing, String>> {
        check_texts([&site.operator, &site.file, &request.path])?;
        let answer = self.answer_by(&(&request, &site), |session| {
            let (splits, bytes) = match listing::list(&session.context.spec, &request)? {
                Ok(listed) => listed,
                Err(problem) => return Ok(Answer::Listing(Err(problem))),
            };
            let listing = Listing {
                node: session.next_node,
                partitions: splits.partitions.len() as u32,
                bytes,
            };
            let answer = Answer::Listing(Ok((listing, crate::ids::Digest::of_value(&splits))));
            if let Role::Driver(driver) = &mut session.role {
                driver.effects.changes.push(PlanChange::Input(splits, site.clone()));
            }
            Ok(answer)
        })?;
        let Answer::Listing(listing) = answer else {
            return Err(malformed("a listing is out of place"));
        };
        self.next_node += u32::from(listing.is_ok());
        Ok(listing.map(|(listing, _)| listing))
    }

    fn release(&mut self, node: NodeId) -> Result<()> {
        self.change(PlanChange::Release(node))
    }

    fn uncache(&mut self, node: NodeId) -> Result<()> {
        self.change(PlanChange::Uncache(node))
    }

    fn start(&mut self, action: Action, site: Site) -> Result<u32> {
        check_texts([&site.operator, &site.file])?;
        let number = self.cursor as u32;
        match (self.replay(&(&action, &site))?.err(), &self.role) {
            (None, _) => {}
            (Some(fingerprint), Role::Driver(_)) => {
                self.ask(Call::Start(fingerprint, action, site))?
            }
            (Some(fingerprint), _) => self.arrive(fingerprint)?,
        }
        Ok(number)
    }

    fn tallies(&mut self, accumulator: u32) -> Result<u32> {
        let number = self.cursor as u32;
        if let Err(fingerprint) = self.replay(&("tallies", accumulator))? {
            self.ask(Call::Tallies(fingerprint, accumulator))?;
        }
        Ok(number)
    }

    fn enter_loop(&mut self) -> Result<(u32, Option<Vec<u8>>)> {
        let (number, first_node) = (self.cursor as u32, self.next_node);
        let answer = self.answer_by(&"loop", |_| {
            Ok(Answer::Loop(Loop { first_node, next_node: first_node, state: None }))
        })?;
        let Answer::Loop(Loop { next_node, state, .. }) = answer else {
            return Err(malformed("a loop is out of place"));
        };
        self.next_node = next_node;
        Ok((number, state.map(Vec::from)))
    }

    fn end_round(&mut self, number: u32, state: Vec<u8>) -> Result<()> {
        limits::check_size("the state of `iterate`", state.len(), limits::ANSWER_BYTES / 4)?;
        if self.note(&number)?.is_none() {
            return Err(malformed("a round ended that the driver's did not"));
        }
        self.send(Call::EndRound(number, state.into()));
        Err(Stop.into())
    }

    fn report(&mut self, name: String, text: String) -> Result<()> {
        let cut = |text: String| text[..text.floor_char_boundary(TEXT_BYTES as usize)].to_string();
        self.effect((cut(name), cut(text)), |effects, report| effects.reports.push(report))
    }

    fn next_task(&mut self) -> Result<Option<Task>> {
        self.enter()?;
        Ok(self.serve_next()?.map(|work| match work {
            Work::Store(node, span) => Task::Store((node, span)),
            Work::Act(span) => Task::Act(span),
            Work::Merge | Work::Regroup => Task::Merge,
        }))
    }

    fn segments(&mut self, node: NodeId, partition: u32) -> Result<Vec<Segment>> {
        let (_, segments) = self.attempt()?.0.segments(node, partition)?;
        Ok(segments
            .iter()
            .map(|own| Segment {
                path: own.file.path.to_string(),
                start: own.start,
                end: own.end,
                size: own.file.size,
            })
            .collect())
    }

    fn begin_part(&mut self, value: String) -> Result<()> {
        let (attempt, context) = self.attempt()?;
        Ok(attempt.begin_part(context, &value)?)
    }

    fn write(&mut self, partition: u32, block: Vec<u8>) -> Result<()> {
        let (attempt, context) = self.attempt()?;
        limits::check_record(block.len(), context.spec.memory)?;
        Ok(attempt.write(context, partition, &block)?)
    }

    fn answer(&mut self, number: u32, block: u32) -> Result<Option<Vec<u8>>> {
        self.enter()?;
        let blocks = match self
            .journal
            .get(number as usize)
            .filter(|_| (number as usize) < self.cursor)
            .map(|entry| &entry.answer)
        {
            Some(Answer::Action(blocks)) => self.fetch(blocks)?,
            Some(Answer::Tallies(blocks)) => blocks,
            _ => return Err(malformed("there is no such answer")),
        };
        let (found, size) = (blocks.get(block as usize).map(|block| block.to_vec()), || {
            blocks.iter().map(Bytes::len).sum::<usize>()
        });
        if self.is_in_task() && !self.handles.loaded.contains(&number) {
            // Room for its bytes while they are gathered, and for its decoded form.
            self.allow(6 * size() as u64);
            self.handles.loaded.insert(number);
        }
        Ok(found)
    }

    fn add_tally(&mut self, tally: Tally) -> Result<()> {
        match self.is_in_task() {
            true => Ok(self.attempt()?.0.add_tally(tally)?),
            false => self.effect(tally, |effects, tally| effects.tallies.push(tally)),
        }
    }

    fn locate(&mut self, offset: u64) -> Result<String> {
        Ok(self.attempt()?.0.locate(Some(offset), false).unwrap_or_default())
    }

    fn fail(&mut self, message: String, site: Option<Site>, offset: Option<u64>) -> Result<()> {
        let mut failure =
            Failure::job(&message[..message.floor_char_boundary(16 * TEXT_BYTES as usize)]);
        failure.site = site.filter(|site| check_texts([&site.operator, &site.file]).is_ok());
        failure.input = self.attempt().ok().and_then(|(attempt, _)| attempt.locate(offset, true));
        Err(failure.into())
    }
}

impl contract::HostReader for Session {
    fn new(&mut self, source: Source) -> Result<Resource<contract::Reader>> {
        limits::check_count(
            "the number of a task's open readers",
            self.handles.readers.len(),
            OPEN_READERS,
        )?;
        let (attempt, context) = self.attempt()?;
        let reader = match source {
            Source::Stored((node, partition)) => {
                Reader::Stored(attempt.open_stored(node, partition)?)
            }
            Source::Partials => Reader::Stored(attempt.open_partials()?),
            Source::File(range) => Reader::File(attempt.open_file(context, range)?.into()),
        };
        let resource = self.handles.resource();
        self.handles.readers.insert(resource.rep(), reader);
        Ok(resource)
    }

    fn read(&mut self, reader: Resource<contract::Reader>) -> Result<Option<Vec<u8>>> {
        self.enter()?;
        let (Role::Serving(serving), Some(reader)) =
            (&mut self.role, self.handles.readers.get_mut(&reader.rep()))
        else {
            return Err(stale().into());
        };
        let attempt = serving.attempt.as_mut().ok_or_else(stale)?;
        Ok(match reader {
            Reader::File(reader) => attempt.read_file(reader)?,
            Reader::Stored(blocks) => blocks.read()?.map(|(_, block)| {
                attempt.metrics.shuffle_read_bytes += block.len() as u64;
                let mut copy = Vec::new();
                shuffle::append_unaligned(&mut copy, &block);
                copy
            }),
        })
    }

    fn is_splittable(&mut self, reader: Resource<contract::Reader>) -> Result<bool> {
        Ok(
            matches!(self.handles.readers.get(&reader.rep()), Some(Reader::File(reader)) if reader.blocks.is_splittable()),
        )
    }

    fn drop(&mut self, reader: Resource<contract::Reader>) -> Result<()> {
        self.handles.readers.remove(&reader.rep());
        Ok(())
    }
}

impl contract::HostBlocks for Session {
    fn new(&mut self, for_cache: bool) -> Result<Resource<contract::Blocks>> {
        self.attempt()?;
        self.handles.add_list(List::default(), for_cache)
    }

    fn append(&mut self, list: Resource<contract::Blocks>, block: Vec<u8>) -> Result<()> {
        self.handles.blocks += 1;
        limits::check_count(
            "the number of blocks that a task spills",
            self.handles.blocks,
            BLOCKS_IN_A_TASK,
        )?;
        let for_cache = self.handles.lists.get(&list.rep()).ok_or_else(stale)?.1;
        let (attempt, context) = self.attempt()?;
        limits::check_record(block.len(), context.spec.memory)?;
        let block = if for_cache {
            context.cache.hold(block)?
        } else {
            attempt.metrics.spilled_bytes += block.len() as u64;
            attempt.spills.append(&block)?
        };
        Arc::make_mut(&mut self.handles.lists.get_mut(&list.rep()).ok_or_else(stale)?.0)
            .push(block.into());
        Ok(())
    }

    fn get(&mut self, list: Resource<contract::Blocks>, index: u32) -> Result<Option<Vec<u8>>> {
        self.enter()?;
        let (list, _) = self.handles.lists.get(&list.rep()).ok_or_else(stale)?;
        Ok(list.get(index as usize).map(|block| block.read()).transpose()?)
    }

    fn cache_as(
        &mut self,
        list: Resource<contract::Blocks>,
        node: NodeId,
        partition: u32,
    ) -> Result<()> {
        let list = self.handles.lists.get(&list.rep()).ok_or_else(stale)?.0.clone();
        let Assigned { task, cached, .. } = &mut self.attempt()?.0.assigned;
        cached.extend(task.caches.contains(&node).then_some(((node, partition), list)));
        Ok(limits::check_count(
            "the number of partitions that a task caches",
            cached.len(),
            limits::PARTITIONS,
        )?)
    }

    fn cached(
        &mut self,
        node: NodeId,
        partition: u32,
    ) -> Result<Option<Resource<contract::Blocks>>> {
        let (Attempt { assigned, metrics, .. }, context) = self.attempt()?;
        let own = assigned.cached.get(&(node, partition)).cloned();
        let list = own
            .or_else(|| context.cache.get(node, partition))
            .filter(|_| assigned.task.caches.contains(&node));
        let Some(list) = list else {
            metrics.cache_misses += 1;
            return Ok(None);
        };
        metrics.cache_hits += 1;
        // Reported again, as the coordinator may not have accepted the attempt that cached it.
        assigned.cached.insert((node, partition), list.clone());
        self.handles.add_list(list, true).map(Some)
    }

    fn drop(&mut self, list: Resource<contract::Blocks>) -> Result<()> {
        self.handles.lists.remove(&list.rep());
        Ok(())
    }
}
