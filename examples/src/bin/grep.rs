//! Saves the lines of `--input` that match a pattern: the argument, or else slow, failed API calls.

use regex::Regex;
use wasmgrid_sdk::prelude::*;

const SLOW_FAILURES: &str = "(GET|POST) /api/v[0-9]+/(orders|users)/[0-9]+ 5[0-9]{2} [0-9]{3,}ms";

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let pattern = Regex::new(&std::env::args().nth(1).unwrap_or(SLOW_FAILURES.into()))?;
    job.read_text(job.input(0)?)?
        .filter(move |line| pattern.is_match(line))
        .save_text(job.output(0)?)
}
