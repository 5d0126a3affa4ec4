//! Saves the lines of `--input` in byte order.

use wasmgrid_sdk::prelude::*;

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    job.read_text(job.input(0)?)?.sort().save_text(job.output(0)?)
}
