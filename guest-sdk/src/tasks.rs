//! Runs `main` and its actions, and serves tasks from inside them.

use crate::engine::{self, Site, forget_position, host, wit};
use crate::tallies::{accumulator, bad_records};
use crate::{Job, Result};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::rc::Rc;

type Writer = Rc<dyn Fn(Range<u32>)>;

thread_local! {
    static WRITERS: RefCell<BTreeMap<u32, Writer>> = const { RefCell::new(BTreeMap::new()) };
}

/// A node whose partitions are written by one stage and read by later ones. Whatever can read it
/// holds this, which keeps the closure that writes it.
pub(crate) struct Stored {
    node: u32,
}

impl Stored {
    /// `write` is given a range of the parent's partitions.
    pub fn new(node: u32, write: impl Fn(Range<u32>) + 'static) -> Rc<Self> {
        WRITERS.with_borrow_mut(|writers| writers.insert(node, Rc::new(write)));
        Rc::new(Self { node })
    }

    pub fn read(&self, partition: u32) -> impl Iterator<Item = Vec<u8>> + use<> {
        engine::read(wit::Source::Stored((self.node, partition)))
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        // The writer may hold other stored nodes, so it is dropped after the borrow ends.
        let writer = WRITERS.try_with(|writers| writers.borrow_mut().remove(&self.node));
        drop(writer);
    }
}

pub(crate) fn run_main(main: impl FnOnce(&Job) -> Result<()>) -> Result<()> {
    let result = main(&Job::new());
    flush_prints();
    if result.is_ok() {
        bad_records::check_budgets(false);
        accumulator::report_all();
    }
    result
}

/// What the tasks of an action do.
pub(crate) struct Work<'a> {
    pub act: &'a dyn Fn(Range<u32>),
    pub merge: &'a dyn Fn(),
}

/// Runs an action and returns the number of its answer. In a replica that is given tasks of this
/// action, it never returns.
pub(crate) fn run(action: &wit::Action, site: Site, work: Work, is_partial: bool) -> u32 {
    flush_prints();
    let answer = host::start(action, &site.to_wit());
    while let Some(task) = host::next_task() {
        // `main` may have seeded the generator, and would have done so alike in every replica.
        rand::rng().reseed().expect("the host has entropy");
        let range = |span: wit::Span| span.first..span.first + span.count;
        match task {
            wit::Task::Store((node, span)) => {
                let write = WRITERS.with_borrow(|writers| writers[&node].clone());
                write(range(span));
            }
            wit::Task::Act(span) => (work.act)(range(span)),
            wit::Task::Merge => (work.merge)(),
        }
        accumulator::end_task();
        forget_position();
        flush_prints();
    }
    bad_records::check_budgets(is_partial);
    answer
}

/// Half a line left in the buffer would be printed by the wrong instance, or not at all.
pub(crate) fn flush_prints() {
    let _ = std::io::stdout().flush();
}
