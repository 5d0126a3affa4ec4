//! Figures and tables for people.

use crate::status::JobStatus;
use anyhow::Result;
use bytesize::ByteSize;
use indicatif::HumanCount;
use std::io::Write;

/// Text from a job, without the control characters that would let it command the terminal.
pub fn harmless(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() && c != '\n' && c != '\t' { '\u{fffd}' } else { c })
        .collect()
}

/// Prints a line to stdout. Unlike `println!`, it returns an error if the reader has gone.
pub fn print(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Columns, each as wide as its widest cell.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<[String; N]> = [heading.map(String::from)]
        .into_iter()
        .chain(rows.map(|row| row.map(|cell| harmless(&cell))))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    Vec::from_iter(rows.iter().map(|row| line(row).trim_end().to_string())).join("\n")
}

/// What a job cost and counted.
pub fn summary(status: &JobStatus) -> String {
    let (job, totals) = (&status.job, &status.totals);
    let time = crate::status::duration(job.elapsed_ms * 1000);
    let mut text =
        format!("{} {} in {time}, {} tasks", job.id, job.state, HumanCount(job.tasks_done));
    let records = |count, bytes| format!("{} records, {}", HumanCount(count), ByteSize(bytes));
    let lines = [
        ("read", totals.input_bytes, records(totals.input_records, totals.input_bytes)),
        (
            "shuffled",
            totals.shuffle_written_bytes,
            format!(
                "{}, {} store requests",
                ByteSize(totals.shuffle_written_bytes),
                HumanCount(totals.store_requests)
            ),
        ),
        ("spilled", totals.spilled_bytes, ByteSize(totals.spilled_bytes).to_string()),
        ("saved", totals.output_bytes, records(totals.output_records, totals.output_bytes)),
    ];
    text.extend(
        lines
            .into_iter()
            .filter(|line| line.1 > 0)
            .map(|(name, _, figures)| format!("\n  {name} {figures}")),
    );
    text.extend(status.reports.iter().map(|(name, value)| format!("\n  {name}: {value}")));
    text.extend(status.advice.iter().map(|advice| format!("\n  note: {advice}")));
    harmless(&text)
}
