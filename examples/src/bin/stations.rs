//! Prints the least, mean and greatest temperature of each station, from `station;-12.3` lines.

use wasmgrid_sdk::prelude::*;

/// Tenths of a degree, so that sums are exact.
fn parse(line: Str) -> Result<(Str, i64)> {
    let (station, degrees) = line.rsplit_once(';').context("no `;` after the station")?;
    Ok((station.into(), (degrees.parse::<f64>()? * 10.0).round() as i64))
}

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let stations = job
        .read_text(job.input(0)?)?
        .try_map(parse)
        .map_values(|tenths| (tenths, tenths, tenths, 1))
        .reduce_by_key(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2 + b.2, a.3 + b.3))
        .sort_by_key()
        .map(|(station, (min, max, sum, count))| {
            // Halves round upwards.
            let mean = (2 * sum + count).div_euclid(2 * count);
            let [min, mean, max] = [min, mean, max].map(|tenths| tenths as f64 / 10.0);
            format!("{station}={min:.1}/{mean:.1}/{max:.1}")
        });
    println!("{{{}}}", stations.collect().join(", "));
    Ok(())
}
