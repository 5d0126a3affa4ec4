//! Fits a logistic model by gradient descent, for as many rounds as the argument says. Each line of
//! `--input` is a label, 0 or 1, and then the features, separated by commas. Prints the intercept
//! and the weights.

use wasmgrid_sdk::{io::Csv, prelude::*};

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let rounds: u32 = job.arg(0)?;
    let rows = job.read::<Vec<f64>, _>(job.input(0)?, Csv::new().without_header())?;
    let width = rows.first().context("there are no examples")?.len();
    // The label's place becomes the constant feature of the intercept.
    let examples = rows
        .try_map(move |mut row| {
            ensure!(row.len() == width, "the row has {} fields, not {width}", row.len());
            Ok((std::mem::replace(&mut row[0], 1.0), row))
        })
        .cache();
    let step = 1.0 / examples.count() as f64;

    let (_, weights) = job.iterate((1, vec![0.0; width]), |(round, weights)| {
        let gradient = examples.aggregate(
            vec![0.0; width],
            |gradient, (label, features)| {
                let score: f64 = weights.iter().zip(&features).map(|(w, x)| w * x).sum();
                let error = 1.0 / (1.0 + (-score).exp()) - label;
                gradient.iter_mut().zip(features).for_each(|(g, x)| *g += error * x);
            },
            |a, b| a.iter().zip(b).map(|(a, b)| a + b).collect(),
        );
        let weights = weights.iter().zip(gradient).map(|(w, g)| w - step * g).collect();
        Ok(if round < rounds { Continue((round + 1, weights)) } else { Break((round, weights)) })
    })?;
    weights.iter().for_each(|weight| println!("{weight}"));
    Ok(())
}
