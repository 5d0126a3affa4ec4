//! Joins visits (the first `--input`) to pages (the second), and sums revenue by page rank.

use serde::Deserialize;
use wasmgrid_sdk::prelude::*;

#[derive(Deserialize)]
struct Visit {
    url: Str,
    revenue: i64,
}

#[derive(Deserialize)]
struct Page {
    url: Str,
    rank: u32,
}

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let visits = job.read_csv::<Visit>(job.input(0)?)?.map(|visit| (visit.url, visit.revenue));
    let pages = job.read_csv::<Page>(job.input(1)?)?.map(|page| (page.url, page.rank));
    visits
        .join(&pages)
        .map(|(_, (revenue, rank))| (rank, revenue))
        .reduce_by_key(|a, b| a + b)
        .map(|(rank, revenue)| format!("{rank}\t{revenue}"))
        .save_text(job.output(0)?)
}
