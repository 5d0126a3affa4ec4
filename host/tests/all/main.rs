//! Every test that needs the real binary, in one program so that wasmtime is linked once.
//! `scripts/test` builds the components and installs the tools that they use.
#![cfg(target_os = "linux")]

mod access;
mod browser;
mod chaos;
mod deploy;
mod examples;
mod formats;
mod fuzz;
mod golden;
mod grid;
mod harness;
mod input;
mod languages;
mod mixed;
mod model;
mod observing;
mod output;
mod own_runs;
mod sandbox;
mod simulation;
mod spine;
mod store_faults;
