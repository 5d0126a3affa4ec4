//! Runs as many small actions as the argument says, one after another, to show the cost of one.

use wasmgrid_sdk::prelude::*;

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let mut total = 0;
    for i in 0..job.arg::<u64>(0)? {
        total += job.range_in(0..100, 2).map(move |x| x + i).sum();
    }
    println!("{total}");
    Ok(())
}
