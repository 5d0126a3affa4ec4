//! Write a wasmgrid job in Rust.
//!
//! ```no_run
//! use wasmgrid_sdk::prelude::*;
//!
//! #[wasmgrid_sdk::main]
//! fn main(job: &Job) -> Result<()> {
//!     job.read_text(job.input(0)?)?
//!         .flat_map(|line| line.into_words())
//!         .map(|word| (word, 1u64))
//!         .reduce_by_key(|a, b| a + b)
//!         .map(|(word, count)| format!("{word}\t{count}"))
//!         .save_text(job.output(0)?)
//! }
//! ```
//!
//! A [`Job`] makes datasets, and [`Dataset`] has the transformations and actions. Closures may
//! capture anything that is `Sync`: nothing serializes them, because each worker runs `main` again
//! with the answers that the first run got. Only a [`Record`] that crosses a shuffle, a cache or an
//! action needs `serde`.

mod actions;
#[cfg(target_arch = "wasm32")]
mod component;
mod dataset;
mod engine;
mod error;
pub mod io;
mod job;
mod lineage;
mod ops;
mod pipe;
mod shared;
mod tallies;
mod tasks;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;

pub use actions::{Histogram, Stats};
pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};
pub use dataset::Dataset;
pub use error::JobError;
pub use job::Job;
pub use ops::{Cached, PartitionRng, Partitioner};
pub use pipe::{Boxed, Pipe, Records};
pub use rand;
pub use shared::broadcast::Broadcast;
pub use shared::json::Json;
pub use shared::tables::{Lookup, Numbers};
pub use tallies::accumulator::Accumulator;
pub use tallies::bad_records::ErrorBudget;
pub use wasmgrid_core::group::{Group, GroupIter};
pub use wasmgrid_core::hash::{StableMap, StableSet};
pub use wasmgrid_core::{Key, Record, Str, Words};
pub use wasmgrid_macros::main;

/// What most jobs need.
pub mod prelude {
    pub use crate::io::{Compression, Input, Output};
    pub use crate::{
        Accumulator, Broadcast, Context, Dataset, ErrorBudget, Group, Job, Json, Lookup, Numbers,
        Partitioner, Pipe, Result, StableMap, StableSet, Str, bail, ensure,
    };
    pub use rand::RngExt;
    pub use std::ops::ControlFlow::{Break, Continue};
}

#[doc(hidden)]
pub fn __started_outside_the_grid(_main: fn(&Job) -> Result<()>) -> std::process::ExitCode {
    eprintln!("This is a wasmgrid job: start it with `wasmgrid run`.");
    std::process::ExitCode::FAILURE
}
