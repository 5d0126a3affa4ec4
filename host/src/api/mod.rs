//! The coordinator's port: the HTTP API and the workers' WebSockets, with a client for both.

mod client;
mod listener;
mod metrics;
mod routes;

pub use client::{Client, ClientError};
pub use listener::serve;
pub use routes::{App, Refusal, router};
