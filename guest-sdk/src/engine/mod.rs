//! The guest's side of `wit/job.wit`.
//!
//! [`host`] is the real import in a component. In a native build it is an in-memory grid with the
//! same functions, which is what lets `cargo test` run a pipeline.

#[cfg(target_arch = "wasm32")]
mod allocator;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) mod local;

pub(crate) mod bindings {
    wit_bindgen::generate!({ world: "job", path: "wit" });
}

pub(crate) use bindings::wasmgrid::grid::engine as wit;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use local as host;
#[cfg(target_arch = "wasm32")]
pub(crate) use wit as host;

use std::cell::Cell;
use std::panic::Location;
use std::sync::Arc;
use wasmgrid_core::Budget;
use wasmgrid_core::spill::SpillFile;

/// An operator and the line of the user's code that called it.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub operator: &'static str,
    pub location: &'static Location<'static>,
}

impl Site {
    #[track_caller]
    pub fn here(operator: &'static str) -> Self {
        Self { operator, location: Location::caller() }
    }

    pub fn to_wit(self) -> wit::Site {
        let (file, line) = (self.location.file().into(), self.location.line());
        wit::Site { operator: self.operator.into(), file, line }
    }

    /// Fails the job, blaming this site and the current record.
    #[cold]
    pub fn fail(self, message: impl std::fmt::Display) -> ! {
        host::fail(&message.to_string(), Some(&self.to_wit()), position());
        unreachable!("`fail` does not return")
    }
}

impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} at {}:{}", self.operator, self.location.file(), self.location.line())
    }
}

thread_local! {
    /// How far into its reader the current record starts, for error messages.
    static POSITION: Cell<u64> = const { Cell::new(NOWHERE) };
    static MEMORY: u64 = host::granted().memory;
}

const NOWHERE: u64 = u64::MAX;

#[inline(always)]
pub(crate) fn set_position(offset: u64) {
    POSITION.set(offset);
}

/// Called where records stop flowing one at a time from a file.
#[inline(always)]
pub(crate) fn forget_position() {
    POSITION.set(NOWHERE);
}

/// Does work on a batch of earlier records, whose errors must not name the current one.
#[inline(always)]
pub(crate) fn away_from_position(work: impl FnOnce()) {
    let position = POSITION.replace(NOWHERE);
    work();
    POSITION.set(position);
}

pub(crate) fn position() -> Option<u64> {
    Some(POSITION.get()).filter(|&offset| offset != NOWHERE)
}

/// The job's `--memory`.
pub(crate) fn task_memory() -> usize {
    MEMORY.with(|&memory| memory.min(u32::MAX.into()) as usize)
}

/// The budget of an operator that has `upstream` others holding records in the same task.
pub(crate) fn budget(upstream: u32) -> Budget {
    Budget::in_task(task_memory(), upstream, || Arc::new(host::Blocks::new(false)))
}

impl SpillFile for host::Blocks {
    fn append(&self, block: &[u8]) {
        host::Blocks::append(self, block);
    }

    fn read(&self, index: u32) -> Vec<u8> {
        self.get(index).expect("the block was appended")
    }
}

/// The blocks of a source.
pub(crate) fn read(source: wit::Source) -> impl Iterator<Item = Vec<u8>> + 'static {
    let reader = host::Reader::new(source);
    std::iter::from_fn(move || reader.read())
}

/// The blocks of an answer.
pub(crate) fn answer(number: u32) -> impl Iterator<Item = Vec<u8>> + 'static {
    (0..).map_while(move |block| host::answer(number, block))
}

/// A figure that grows with the heap, to notice large records without knowing their type.
#[inline(always)]
pub(crate) fn heap_in_use() -> usize {
    #[cfg(target_arch = "wasm32")]
    return allocator::in_use();
    #[cfg(not(target_arch = "wasm32"))]
    0
}
