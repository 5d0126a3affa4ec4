//! Saves `vertex<TAB>distance` for each vertex that can be reached from the one in the argument,
//! over `source target weight` lines.

use wasmgrid_sdk::{io::Csv, prelude::*};

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let format = Csv::new().delimiter(b' ').without_header();
    let edges = job
        .read::<(u64, u64, f64), _>(job.input(0)?, format)?
        .try_map(|(source, target, weight)| {
            ensure!(weight >= 0.0, "the weight {weight} is negative");
            Ok((source, (target, weight)))
        })
        .group_by_key()
        .cache();
    // A vertex's distance, and whether the last round shortened it.
    let mut known = job.parallelize([(job.arg::<u64>(0)?, (0.0, true))]);
    loop {
        let frontier = known.filter(|(_, (_, is_new))| *is_new);
        if frontier.count() == 0 {
            break;
        }
        let offers = edges.join(&frontier).flat_map(|(_, (edges, (distance, _)))| {
            edges.into_iter().map(move |(target, weight)| (target, (distance + weight, true)))
        });
        known = known
            .map_values(|(distance, _)| (distance, false))
            .union(&offers)
            .reduce_by_key(|best, offer| if offer.0 < best.0 { offer } else { best });
    }
    known.map(|(vertex, (distance, _))| format!("{vertex}\t{distance}")).save_text(job.output(0)?)
}
