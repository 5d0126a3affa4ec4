//! An in-memory grid with the functions of `wit/job.wit`, for native tests. One instance is both
//! the driver and the only replica, and each thread has a grid of its own.

use super::wit::{self, Dependency, Layout, Node, Sink, Source, Span, Task};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

type Block = Vec<u8>;
/// Names and contents.
pub(crate) type Files = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
pub(crate) struct Grid {
    pub inputs: Vec<Files>,
    pub outputs: Vec<Files>,
    nodes: Vec<(Node, u32)>,
    listings: BTreeMap<u32, Listing>,
    planned: BTreeSet<u32>,
    stored: BTreeMap<(u32, u32), Vec<Block>>,
    cached: BTreeMap<(u32, u32), Blocks>,
    tallies: BTreeMap<(u32, u32, u32), (u64, Block)>,
    answers: Vec<Vec<Block>>,
    queue: VecDeque<Task>,
    task: Option<Task>,
    save: Option<wit::Save>,
    directory: String,
    last_read: Option<(String, Vec<u8>, usize)>,
}

struct Listing {
    input: usize,
    layout: Layout,
    segments: Vec<wit::Segment>,
}

thread_local!(pub(crate) static GRID: RefCell<Grid> = RefCell::default());

impl Grid {
    fn add(&mut self, node: Node) -> u32 {
        let partitions = match &node {
            Node::Computed(computation) => computation.partitions,
            Node::Shuffled(shuffle) => shuffle.partitions,
            Node::Cached(parent) | Node::Pinned(parent) | Node::Snapshot(parent) => {
                self.nodes[*parent as usize].1
            }
        };
        self.nodes.push((node, partitions));
        self.nodes.len() as u32 - 1
    }

    /// Queues the tasks that store `id` and its ancestors, parents first.
    fn plan(&mut self, id: u32) {
        if !self.planned.insert(id) {
            return;
        }
        match self.nodes[id as usize].0.clone() {
            Node::Computed(computation) => {
                for dependency in computation.dependencies {
                    let (Dependency::Shifted(wit::Shift { parent, .. })
                    | Dependency::Spread(parent)
                    | Dependency::Whole(parent)) = dependency;
                    self.plan(parent);
                }
            }
            Node::Cached(parent) => self.plan(parent),
            Node::Shuffled(wit::Shuffle { parent, .. })
            | Node::Pinned(parent)
            | Node::Snapshot(parent) => {
                self.plan(parent);
                let all = Span { first: 0, count: self.nodes[parent as usize].1 };
                self.queue.extend(spans(all).map(|span| Task::Store((id, span))));
            }
        }
    }
}

/// A few tasks, so that results are merged as they would be on a grid.
fn spans(all: Span) -> impl Iterator<Item = Span> {
    let (end, step) = (all.first + all.count, all.count.div_ceil(4).max(1));
    (all.first..end)
        .step_by(step as usize)
        .map(move |first| Span { first, count: step.min(end - first) })
}

pub fn granted() -> wit::Grants {
    GRID.with_borrow(|grid| wit::Grants {
        inputs: grid.inputs.len() as u32,
        outputs: grid.outputs.len() as u32,
        memory: 256 << 20,
    })
}

pub fn declare(node: &Node, _: &wit::Site) -> u32 {
    GRID.with_borrow_mut(|grid| grid.add(node.clone()))
}

pub fn list_input(request: &wit::InputRequest, _: &wit::Site) -> Result<wit::Listing, String> {
    let step = match request.layout {
        Layout::Lines(_) => request.split_bytes.unwrap_or(u64::MAX),
        Layout::Whole | Layout::Fixed(_) => u64::MAX,
        Layout::Records(_) | Layout::Parquet(_) => {
            return Err("this format needs a real grid".into());
        }
    };
    GRID.with_borrow_mut(|grid| {
        let input = request.input as usize;
        let files = grid.inputs[input].iter().filter(|(path, _)| path.starts_with(&request.path));
        let segments: Vec<_> = files
            .flat_map(|(path, contents)| {
                let size = contents.len() as u64;
                (0..size.max(1)).step_by(step as usize).map(move |start| {
                    let end = start.saturating_add(step).min(size);
                    wit::Segment { path: path.clone(), start, end, size }
                })
            })
            .collect();
        if segments.is_empty() {
            return Err(format!("input {input} has no file named {}", request.path));
        }
        let partitions = segments.len() as u32;
        let node = grid.add(Node::Computed(wit::Computation { partitions, dependencies: vec![] }));
        grid.listings.insert(node, Listing { input, layout: request.layout.clone(), segments });
        Ok(wit::Listing { node, partitions, bytes: 0 })
    })
}

pub fn release(_: u32) {}

pub fn uncache(node: u32) {
    GRID.with_borrow_mut(|grid| grid.cached.retain(|key, _| key.0 != node));
}

pub fn start(action: &wit::Action, _: &wit::Site) -> u32 {
    GRID.with_borrow_mut(|grid| {
        grid.plan(action.node);
        grid.save = if let Sink::Save(save) = &action.sink { Some(save.clone()) } else { None };
        if !matches!(action.sink, Sink::Store) {
            grid.queue.extend(spans(action.partitions).map(Task::Act));
        }
        grid.answers.push(Vec::new());
        grid.answers.len() as u32 - 1
    })
}

pub fn tallies(accumulator: u32) -> u32 {
    GRID.with_borrow_mut(|grid| {
        let tallies = grid.tallies.iter().filter(|(key, _)| key.0 == accumulator);
        grid.answers.push(tallies.map(|(_, (_, value))| value.clone()).collect());
        grid.answers.len() as u32 - 1
    })
}

pub fn enter_loop() -> (u32, Option<Block>) {
    (0, None)
}

/// With no replicas there is nothing to keep in step, so the loop simply goes on.
pub fn end_round(_: u32, _: &[u8]) {}

pub fn report(name: &str, text: &str) {
    eprintln!("{name}: {text}");
}

pub fn next_task() -> Option<Task> {
    GRID.with_borrow_mut(|grid| {
        grid.directory.clear();
        grid.task = grid.queue.pop_front();
        grid.task
    })
}

pub fn segments(node: u32, partition: u32) -> Vec<wit::Segment> {
    GRID.with_borrow(|grid| vec![grid.listings[&node].segments[partition as usize].clone()])
}

pub fn begin_part(value: &str) {
    GRID.with_borrow_mut(|grid| {
        let column = grid.save.as_ref().and_then(|save| save.partition_column.as_ref());
        grid.directory = format!("{}={value}/", column.expect("the output is partitioned"));
    });
}

pub fn write(partition: u32, block: &[u8]) {
    GRID.with_borrow_mut(|grid| match (grid.task, &grid.save) {
        (Some(Task::Store((node, _))), _) => {
            grid.stored.entry((node, partition)).or_default().push(block.into());
        }
        (Some(Task::Act(span)), Some(save)) => {
            let name = format!("{}part-{:07}", grid.directory, span.first);
            grid.outputs[save.output as usize].entry(name).or_default().extend(block);
        }
        _ => grid.answers.last_mut().expect("an action is running").push(block.into()),
    });
}

pub fn answer(number: u32, block: u32) -> Option<Block> {
    GRID.with_borrow(|grid| grid.answers[number as usize].get(block as usize).cloned())
}

pub fn add_tally(tally: &wit::Tally) {
    GRID.with_borrow_mut(|grid| {
        let kept = grid.tallies.entry((tally.accumulator, tally.operator, tally.partition));
        let kept = kept.or_default();
        if tally.updates > kept.0 {
            *kept = (tally.updates, tally.value.clone());
        }
    });
}

pub fn locate(offset: u64) -> String {
    GRID.with_borrow(|grid| {
        let (path, contents, start) = grid.last_read.as_ref().expect("a file has been read");
        let before = &contents[..start + offset as usize];
        format!("{path}, line {}", memchr::memchr_iter(b'\n', before).count() + 1)
    })
}

pub fn fail(message: &str, _: Option<&wit::Site>, offset: Option<u64>) {
    match offset {
        Some(offset) => panic!("{message} ({})", locate(offset)),
        None => panic!("{message}"),
    }
}

pub struct Reader {
    blocks: RefCell<VecDeque<Block>>,
    file: RefCell<Option<(String, Vec<u8>, usize)>>,
}

impl Reader {
    pub fn new(source: Source) -> Self {
        let (blocks, file) = GRID.with_borrow(|grid| match source {
            Source::Stored(key) => (grid.stored.get(&key).cloned().unwrap_or_default(), None),
            Source::Partials => unreachable!("this grid leaves merging to the driver"),
            Source::File(range) => {
                let listing = &grid.listings[&range.node];
                let path = &listing.segments[range.partition as usize].path;
                let contents = &grid.inputs[listing.input][path];
                if !matches!(listing.layout, Layout::Lines(_)) {
                    return (vec![contents.clone()], None);
                }
                let line_start = |offset: u64| match (offset as usize).min(contents.len()) {
                    0 => 0,
                    at => memchr::memchr(b'\n', &contents[at - 1..])
                        .map_or(contents.len(), |n| at + n),
                };
                let (start, end) = (line_start(range.start), line_start(range.end));
                // A block for each line, so that tests cross as many block edges as possible.
                let lines = contents[start..end].split_inclusive(|&byte| byte == b'\n');
                (lines.map(Vec::from).collect(), Some((path.clone(), contents.clone(), start)))
            }
        });
        Self { blocks: RefCell::new(blocks.into()), file: RefCell::new(file) }
    }

    pub fn read(&self) -> Option<Block> {
        if let Some(file) = self.file.take() {
            GRID.with_borrow_mut(|grid| grid.last_read = Some(file));
        }
        self.blocks.borrow_mut().pop_front()
    }

    pub fn is_splittable(&self) -> bool {
        true
    }
}

#[derive(Clone)]
pub struct Blocks(Arc<Mutex<Vec<Block>>>);

impl Blocks {
    pub fn new(_for_cache: bool) -> Self {
        Self(Arc::default())
    }

    pub fn append(&self, block: &[u8]) {
        self.0.lock().expect("no holder panics").push(block.into());
    }

    pub fn get(&self, index: u32) -> Option<Block> {
        self.0.lock().expect("no holder panics").get(index as usize).cloned()
    }

    pub fn cache_as(&self, node: u32, partition: u32) {
        GRID.with_borrow_mut(|grid| grid.cached.insert((node, partition), self.clone()));
    }

    pub fn cached(node: u32, partition: u32) -> Option<Self> {
        GRID.with_borrow(|grid| grid.cached.get(&(node, partition)).cloned())
    }
}
