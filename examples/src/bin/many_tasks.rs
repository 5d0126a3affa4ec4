//! Sums the numbers below the argument, each in a task of its own, to show the cost of a task.

use wasmgrid_sdk::prelude::*;

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let tasks: u32 = job.arg(0)?;
    println!("{}", job.range_in(0..tasks.into(), tasks).sum());
    Ok(())
}
