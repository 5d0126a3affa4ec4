//! Prints the words of `--input`, the most frequent first.

use std::cmp::Reverse;
use wasmgrid_sdk::prelude::*;

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let ranking = job
        .read_text(job.input(0)?)?
        .flat_map(|line| line.into_words())
        .map(|word| (word, 1u64))
        .reduce_by_key(|a, b| a + b)
        .map(|(word, count)| (Reverse(count), word))
        .sort();
    for (Reverse(count), word) in ranking.collect() {
        println!("{word} : {count}");
    }
    Ok(())
}
