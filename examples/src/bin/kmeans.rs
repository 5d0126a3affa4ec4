//! Twenty rounds of k-means over lines of 16 comma-separated numbers, starting from the first 16
//! points. Saves each centre's index and coordinates.

use std::array;
use wasmgrid_sdk::{io::Csv, prelude::*};

const DIMENSIONS: usize = 16;
const CENTRES: usize = 16;

type Point = [f64; DIMENSIONS];

/// `axes[d][k]` is coordinate `d` of centre `k`, a layout that the compiler vectorises.
fn nearest(axes: &[[f64; CENTRES]; DIMENSIONS], point: &Point) -> usize {
    let mut distances = [0.0; CENTRES];
    for (axis, x) in axes.iter().zip(point) {
        distances.iter_mut().zip(axis).for_each(|(sum, c)| *sum += (c - x) * (c - x));
    }
    let mut best = (0, f64::INFINITY);
    for (index, distance) in distances.into_iter().enumerate() {
        if distance < best.1 {
            best = (index, distance);
        }
    }
    best.0
}

fn add((sum, count): &mut (Point, u64), (points, more): (Point, u64)) {
    sum.iter_mut().zip(points).for_each(|(sum, x)| *sum += x);
    *count += more;
}

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let points = job.read::<Point, _>(job.input(0)?, Csv::new().without_header())?.cache();
    let mut centres = points.take(CENTRES);
    ensure!(centres.len() == CENTRES, "there are fewer than {CENTRES} points");
    for _ in 0..20 {
        let axes = array::from_fn(|d| array::from_fn(|k| centres[k][d]));
        let clusters = points.aggregate(
            [([0.0; DIMENSIONS], 0); CENTRES],
            |clusters, point| add(&mut clusters[nearest(&axes, &point)], (point, 1)),
            |mut clusters, others| {
                clusters.iter_mut().zip(others).for_each(|(cluster, other)| add(cluster, other));
                clusters
            },
        );
        for (centre, (sum, count)) in centres.iter_mut().zip(clusters) {
            if count > 0 {
                *centre = sum.map(|x| x / count as f64);
            }
        }
    }
    job.parallelize_in(centres.into_iter().enumerate(), 1)
        .map(|(index, centre)| format!("{index}\t{}", centre.map(|x| x.to_string()).join("\t")))
        .save_text(job.output(0)?)
}
