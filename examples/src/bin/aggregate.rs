//! Sums the `revenue` column of CSV files for each `ip`.

use serde::Deserialize;
use wasmgrid_sdk::prelude::*;

#[derive(Deserialize)]
struct Visit {
    ip: Str,
    revenue: i64,
}

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    job.read_csv::<Visit>(job.input(0)?)?
        .map(|visit| (visit.ip, visit.revenue))
        .reduce_by_key(|a, b| a + b)
        .map(|(ip, revenue)| format!("{ip}\t{revenue}"))
        .save_text(job.output(0)?)
}
