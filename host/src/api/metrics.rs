//! The grid's figures for Prometheus. They are read when asked for, so they cost tasks nothing.

use crate::coordinator::Coordinator;
use crate::status::State;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn render(coordinator: &Coordinator) -> String {
    let ((backlog, totals), jobs, workers) =
        (coordinator.load(), coordinator.jobs(), coordinator.workers());
    let jobs_that =
        |test: fn(State) -> bool| jobs.iter().filter(|job| test(job.state)).count() as u64;
    let gauges = [
        ("backlog_tasks", "Tasks that wait for a slot", backlog),
        (
            "running_tasks",
            "Tasks that workers have been given",
            workers.iter().map(|worker| u64::from(worker.running)).sum(),
        ),
        ("workers", "Connected workers", workers.len() as u64),
        (
            "slots",
            "Slots of the connected workers",
            workers.iter().map(|worker| u64::from(worker.machine.slots)).sum(),
        ),
        ("active_jobs", "Jobs that have not ended", jobs_that(|state| !state.is_final())),
        ("waiting_jobs", "Jobs that no worker can run", jobs_that(|state| state == State::Waiting)),
    ];
    let mut registry = Registry::with_prefix("wasmgrid");
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    for (name, value) in totals.named() {
        registry.register(
            format!("task_{name}"),
            format!("The {} of all tasks", name.replace('_', " ")),
            ConstCounter::new(value),
        );
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string has room");
    text
}
