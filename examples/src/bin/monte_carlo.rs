//! Estimates pi by throwing darts at a square: as many as the argument says.

use wasmgrid_sdk::prelude::*;

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let darts: u64 = job.arg(0)?;
    let hits = job
        .range(0..darts)
        .map_with_rng(1, |_, rng| rng.random::<(f64, f64)>())
        .filter(|(x, y)| x * x + y * y < 1.0)
        .count();
    println!("{}", 4.0 * hits as f64 / darts as f64);
    Ok(())
}
