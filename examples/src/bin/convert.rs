//! Converts between `csv`, `jsonl` and `parquet`, whatever the columns: `convert -- FROM TO`.
//! CSV fields stay strings.

use wasmgrid_sdk::io::{Csv, Row};
use wasmgrid_sdk::prelude::*;

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let (from, to): (String, String) = (job.arg(0)?, job.arg(1)?);
    let (input, output) = (job.input(0)?, job.output(0)?);
    let rows: Dataset<Row> = match from.as_str() {
        "csv" => job.read_csv(input)?.boxed(),
        "jsonl" => job.read_jsonl(input)?.boxed(),
        "parquet" => job.read_parquet(input)?.map(|Json(row)| row).boxed(),
        other => bail!("cannot read `{other}`: the formats are csv, jsonl and parquet"),
    };
    match to.as_str() {
        "csv" => rows.save_rows_as_csv(output, Csv::new()),
        "jsonl" => rows.save_jsonl(output),
        "parquet" => rows.save_rows_as_parquet(output),
        other => bail!("cannot write `{other}`: the formats are csv, jsonl and parquet"),
    }
}
