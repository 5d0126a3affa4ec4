//! Ten rounds of PageRank over `source target` lines. Saves `vertex<TAB>rank`.

use wasmgrid_sdk::{io::Csv, prelude::*};

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let edges =
        job.read::<(u32, u32), _>(job.input(0)?, Csv::new().delimiter(b' ').without_header())?;
    // Cached and partitioned, so that each round shuffles only the shares of rank.
    let links = edges.group_by_key().map_values(Group::into_vec).cache();
    let mut ranks = links.map_values(|_| 1.0).boxed();
    for _ in 0..10 {
        ranks = links
            .join(&ranks)
            .flat_map(|(vertex, (targets, rank))| {
                let share = rank / targets.len() as f64;
                // The zero keeps a vertex that nothing links to.
                targets.into_iter().map(move |target| (target, share)).chain([(vertex, 0.0)])
            })
            .reduce_by_key(|a, b| a + b)
            .map_values(|sum| 0.15 + 0.85 * sum)
            .boxed();
    }
    ranks.map(|(vertex, rank)| format!("{vertex}\t{rank}")).save_text(job.output(0)?)
}
