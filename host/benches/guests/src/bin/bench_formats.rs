//! `read FORMAT` adds up every field of some visits; `write FORMAT` saves those of a Parquet input.

use serde::{Deserialize, Serialize};
use wasmgrid_sdk::prelude::*;

#[derive(Serialize, Deserialize)]
struct Visit {
    ip: Str,
    url: Str,
    date: Str,
    revenue: u64,
    agent: Str,
}

fn size(visit: Visit) -> u64 {
    (visit.ip.len() + visit.url.len() + visit.date.len() + visit.agent.len()) as u64 + visit.revenue
}

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let (input, (verb, format)) = (job.input(0)?, (job.arg::<String>(0)?, job.arg::<String>(1)?));
    if verb == "read" {
        let total = match format.as_str() {
            "text" => job.read_text(input)?.map(|line| line.len() as u64).sum(),
            "jsonl" => job.read_jsonl(input)?.map(size).sum(),
            "parquet" => job.read_parquet(input)?.map(size).sum(),
            "records" => job.read_records(input)?.map(size).sum(),
            _ => job.read_csv(input)?.map(size).sum(),
        };
        println!("{total}");
        return Ok(());
    }
    let (visits, output) = (job.read_parquet::<Visit>(input)?, job.output(0)?);
    match format.as_str() {
        "text" => visits
            .map(|v| format!("{} {} {} {} {}", v.ip, v.url, v.date, v.revenue, v.agent))
            .save_text(output),
        "jsonl" => visits.save_jsonl(output),
        "parquet" => visits.save_parquet(output),
        "records" => visits.save_records(output),
        "csv.gz" => visits.save_csv(output.compressed(Compression::Gzip)),
        "csv.zst" => visits.save_csv(output.compressed(Compression::Zstd)),
        _ => visits.save_csv(output),
    }
}
