//! The files in `deploy/`, each given to the real program that reads it.

mod kubernetes;
mod slurm;

use crate::harness::*;
use std::process::Command;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

/// A line of words, whose program may be `wasmgrid` or an installed tool.
fn command(bed: &Bed, line: &str) -> Command {
    let (words, own) = (bed.words(line), BINARY.strip_suffix("wasmgrid").unwrap());
    let mut command = bed.program(&words[0]);
    command
        .args(&words[1..])
        .env("PATH", format!("{own}:{}:{}", tool(""), std::env::var("PATH").unwrap()));
    command
}

#[test]
fn systemd_accepts_the_units() {
    let bed = Bed::new();
    for name in ["wasmgrid-coordinator.service", "wasmgrid-worker.service"] {
        let unit = std::fs::read_to_string(format!("{DEPLOY}/systemd/{name}")).unwrap();
        let unit = unit.replace("/usr/local/bin/wasmgrid", BINARY);
        let verify = format!("systemd-analyze verify {}", bed.write(name, &unit));
        let verdict = Process::start(&mut command(&bed, &verify)).wait().succeeds();
        assert!(!verdict.stderr.contains(name), "{}", verdict.stderr);
        let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
        // With `--help` last, what comes before it is parsed and nothing is started.
        let line = line.replace("${WASMGRID_STORE}", "store").replace("%H", "host") + " --help";
        Process::start(&mut command(&bed, &line)).wait().succeeds();
    }
}
