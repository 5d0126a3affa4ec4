//! A coordinator and its workers, as real processes.

use super::{Bed, Outcome, Process, wait_until};
use serde_json::Value;
use std::process::Command;

pub struct Cluster<'a> {
    pub bed: &'a Bed,
    pub url: String,
    pub coordinator: Process,
    pub workers: Vec<Process>,
    options: String,
    workers_started: usize,
}

/// A coordinator that is ready, and its URL.
fn coordinator(bed: &Bed, options: &str, address: &str) -> (Process, String) {
    let mut process =
        bed.start(&format!("coordinator --store %store --listen {address} {options}"));
    wait_until("the coordinator's URL", || {
        assert!(!process.has_ended(), "{}", process.stderr());
        process.stdout().ends_with('\n')
    });
    let url = process.stdout().trim().into();
    (process, url)
}

impl<'a> Cluster<'a> {
    /// With this many workers of one slot.
    pub fn start(bed: &'a Bed, workers: usize) -> Self {
        Self::start_with(bed, workers, "")
    }

    pub fn start_with(bed: &'a Bed, workers: usize, options: &str) -> Self {
        // An address of its own, so that no other test's connection takes the port during a restart.
        let (coordinator, url) = coordinator(
            bed,
            options,
            &format!("127.{}.{}.1:0", fastrand::u8(1..255), fastrand::u8(..)),
        );
        let mut cluster = Self {
            bed,
            url,
            coordinator,
            workers: Vec::new(),
            options: options.into(),
            workers_started: 0,
        };
        (0..workers).for_each(|_| cluster.add_worker("--slots 1"));
        cluster.wait_for_workers(workers);
        cluster
    }

    /// Starts a worker named `w` and its number.
    pub fn add_worker(&mut self, options: &str) {
        self.workers.push(Process::start(&mut self.command(&format!(
            "worker --name w{} --reconnect-for 10m {options}",
            self.workers_started
        ))));
        self.workers_started += 1;
    }

    pub fn wait_for_workers(&self, count: usize) {
        wait_until("workers to join", || self.workers().len() == count);
    }

    pub fn workers(&self) -> Vec<Value> {
        serde_json::from_value(self.wasmgrid("workers --json").json()).unwrap()
    }

    /// `kill -9`, and a new start on the same store and port.
    pub fn restart_coordinator(&mut self) {
        self.coordinator.signal(libc::SIGKILL);
        wait_until("the coordinator to die", || self.coordinator.has_ended());
        self.coordinator =
            coordinator(self.bed, &self.options, self.url.split_once("://").unwrap().1).0;
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.bed.command(line);
        command.env("WASMGRID_COORDINATOR", &self.url);
        command
    }

    pub fn spawn(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    pub fn wasmgrid(&self, line: &str) -> Outcome {
        self.spawn(line).wait()
    }

    pub fn with_token(&self, token: &str, line: &str) -> Outcome {
        Process::start(self.command(line).env("WASMGRID_TOKEN", token.trim())).wait()
    }

    pub fn status(&self, job: &str) -> Value {
        self.wasmgrid(&format!("status {job} --json")).json()
    }

    pub fn wait_for_tasks(&self, job: &str, done: u64) {
        wait_until("tasks to finish", || {
            let status = self.wasmgrid(&format!("status {job} --json"));
            status.code == Some(0) && status.json()["job"]["tasks_done"].as_u64() >= Some(done)
        });
    }

    /// Makes a plain HTTP request, and returns the whole response.
    pub fn http(&self, request_line: &str, headers: &[&str]) -> String {
        use std::io::{Read, Write};
        let address = self.url.split_once("://").unwrap().1;
        let (mut socket, mut response) =
            (std::net::TcpStream::connect(address).unwrap(), String::new());
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        write!(
            socket,
            "{request_line} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{headers}\r\n"
        )
        .unwrap();
        socket.read_to_string(&mut response).unwrap();
        response
    }
}
