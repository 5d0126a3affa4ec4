//! Turns nginx access logs into visits: runs of one client's requests with no gap of 30 minutes.
//! Saves them as CSV under `date=YYYY-MM-DD/`, the UTC date on which each began.

use chrono::DateTime;
use serde::{Deserialize, Serialize};
use wasmgrid_sdk::{io::Csv, prelude::*};

const GAP_SECONDS: i64 = 30 * 60;

#[derive(Serialize, Deserialize)]
struct Visit {
    client: Str,
    start: i64,
    end: i64,
    requests: u64,
}

/// The client and time of a line such as `10.0.0.1 - - [02/Jan/2026:15:04:05 +0100] "GET …`.
fn parse(line: Str) -> Result<(Str, i64)> {
    let (client, rest) = line.split_once(' ').context("no client")?;
    let time = rest.split(['[', ']']).nth(1).context("no time in brackets")?;
    let time = DateTime::parse_from_str(time, "%d/%b/%Y:%H:%M:%S %z").context("bad time")?;
    Ok((client.into(), time.timestamp()))
}

/// Streams the times, so a crawler's millions of requests need no more memory than anyone's.
fn visits((client, times): (Str, Group<i64>)) -> impl Iterator<Item = Visit> {
    let mut times = times.into_iter().peekable();
    std::iter::from_fn(move || {
        let start = times.next()?;
        let mut visit = Visit { client: client.clone(), start, end: start, requests: 1 };
        while let Some(time) = times.next_if(|time| time - visit.end < GAP_SECONDS) {
            (visit.end, visit.requests) = (time, visit.requests + 1);
        }
        Some(visit)
    })
}

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    job.read_text(job.input(0)?.lossy().error_budget(ErrorBudget::Fraction(0.05)))?
        .try_map(parse)
        .group_by_key_sorted(|time| *time)
        .flat_map(visits)
        .key_by(|visit| {
            DateTime::from_timestamp(visit.start, 0).unwrap_or_default().date_naive().to_string()
        })
        .save_partitioned(job.output(0)?, "date", Csv::new())
}
