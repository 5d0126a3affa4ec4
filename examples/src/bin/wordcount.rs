//! Counts the words of `--input`, and saves `word<TAB>count` lines.

use wasmgrid_sdk::prelude::*;

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    job.read_text(job.input(0)?)?
        .flat_map(|line| line.into_words())
        .map(|word| (word, 1u64))
        .reduce_by_key(|a, b| a + b)
        .map(|(word, count)| format!("{word}\t{count}"))
        .save_text(job.output(0)?)
}
