//! wasmgrid runs a job, which is one WebAssembly component, on one machine or many.
//!
//! From the bottom up, each layer uses only those before it:
//!
//! | Layer | Modules |
//! | --- | --- |
//! | Plain data | [`ids`], [`encoding`], [`limits`], [`contract`], [`location`], [`failure`], [`spec`], [`plan`], [`runs`], [`journal`], [`task`], [`protocol`], [`status`] |
//! | Decisions, with no I/O | [`scheduler`] |
//! | Bytes | [`storage`], [`shuffle`], [`formats`] |
//! | Guests | [`sandbox`], [`runner`] |
//! | The grid | [`link`], [`worker`], [`access`], [`coordinator`], [`api`] |
//! | People | [`ui`], [`cli`] |

pub mod access;
pub mod api;
pub mod cli;
pub mod contract;
pub mod coordinator;
pub mod encoding;
pub mod failure;
pub mod formats;
pub mod ids;
pub mod journal;
pub mod limits;
pub mod link;
pub mod location;
pub mod machine;
pub mod plan;
pub mod protocol;
pub mod runner;
pub mod runs;
pub mod sandbox;
pub mod scheduler;
pub mod shuffle;
pub mod spec;
pub mod status;
pub mod storage;
pub mod task;
pub mod ui;
pub mod worker;
