//! Removes near-duplicates from JSON Lines documents that have a `text` field, by MinHash. Of
//! documents that share about 80% of their five-word runs, the first is kept.

use serde::Deserialize;
use std::hash::BuildHasher;
use wasmgrid_sdk::prelude::*;

const BANDS: usize = 16;
const ROWS: usize = 8;

#[derive(Deserialize)]
struct Document {
    text: String,
}

fn hash(value: impl std::hash::Hash) -> u64 {
    StableSet::<()>::default().hasher().hash_one(value)
}

/// Similar texts are likely to agree in one of these, and others are not.
fn bands(text: &str) -> [u64; BANDS] {
    let words: Vec<u64> = text.to_lowercase().split_whitespace().map(hash).collect();
    let seeds: [u32; BANDS * ROWS] = std::array::from_fn(|i| hash(i) as u32 | 1);
    let mut least = [u32::MAX; BANDS * ROWS];
    for run in words.windows(words.len().clamp(1, 5)).map(|run| hash(run) as u32) {
        least
            .iter_mut()
            .zip(seeds)
            .for_each(|(least, seed)| *least = run.wrapping_mul(seed).min(*least));
    }
    std::array::from_fn(|band| hash((band, &least[band * ROWS..][..ROWS])))
}

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let lines = job.read_text(job.input(0)?)?.filter(|line| !line.trim().is_empty());
    let documents = lines.zip_with_index().map(|(line, index)| (index, line));
    let duplicates = documents
        .try_map_values(|line| serde_json::from_str::<Document>(&line))
        .flat_map(|(index, document)| bands(&document.text).map(|band| (band, index)))
        .group_by_key()
        .flat_map(|(_, indices)| indices.into_iter().skip(1).map(|index| (index, ())));
    documents
        .anti_join(&duplicates)
        .sort_by_key()
        .values()
        .save_text(job.output(0)?.compressed(Compression::Zstd))
}
