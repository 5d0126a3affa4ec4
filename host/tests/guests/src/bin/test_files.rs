//! Scenarios for readers and writers. The first argument names one, and others are `name=value`.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use wasmgrid_sdk::io::{Csv, FixedSize, Parquet, Row, Text, WholeFiles};
use wasmgrid_sdk::prelude::*;

fn option(name: &str) -> Option<String> {
    std::env::args().find_map(|arg| Some(arg.strip_prefix(name)?.strip_prefix('=')?.to_string()))
}

fn input(job: &Job) -> Result<Input> {
    let mut input = job.input(0)?.join(&option("path").unwrap_or_default());
    if let Some(label) = option("encoding") {
        input = input.encoding(&label);
    }
    if let Some(budget) = option("budget") {
        input = input.error_budget(ErrorBudget::Records(budget.parse()?));
    }
    Ok(if option("lossy").is_some() { input.lossy() } else { input })
}

fn output(job: &Job) -> Result<Output> {
    let known = [
        ("gz", Compression::Gzip),
        ("zst", Compression::Zstd),
        ("bz2", Compression::Bzip2),
        ("xz", Compression::Xz),
        ("lz4", Compression::Lz4),
    ];
    let compression =
        known.into_iter().find(|(name, _)| option("compress").as_deref() == Some(name));
    Ok(compression
        .into_iter()
        .fold(job.output(0)?, |output, (_, compression)| output.compressed(compression)))
}

fn show(value: impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(&value)?);
    Ok(())
}

/// Prints the records, after checking that each split size up to `splits` gives the same.
fn at_every_split<T: wasmgrid_sdk::Record + PartialEq>(
    job: &Job,
    read: impl Fn(Input) -> Result<Dataset<T>>,
) -> Result<()> {
    let whole = read(input(job)?.split_bytes(u64::MAX))?.collect();
    let (least, most) = (
        option("from").map_or(Ok(1), |n| n.parse())?,
        option("splits").map_or(Ok(0), |n| n.parse())?,
    );
    for size in least..=most {
        ensure!(
            read(input(job)?.split_bytes(size))?.collect() == whole,
            "splits of {size} bytes give other records"
        );
    }
    show(whole)
}

#[derive(Serialize, Deserialize, PartialEq)]
struct Place {
    x: f64,
    tags: Vec<String>,
}

#[derive(Serialize, Deserialize, PartialEq)]
enum Colour {
    Red,
    Green,
}

/// What the interoperability script writes, and expects to read.
#[derive(Serialize, Deserialize, PartialEq)]
struct Everything {
    id: i64,
    small: u8,
    name: Option<Str>,
    flag: bool,
    ratio: f32,
    scores: Option<Vec<Option<i32>>>,
    place: Option<Place>,
    counts: BTreeMap<String, i64>,
    colour: Colour,
    price: String,
    at: String,
    day: String,
}

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    match job.arg::<String>(0)?.as_str() {
        "lines" => at_every_split(job, |input| Ok(job.read_text(input)?.boxed())),
        "csv" => at_every_split(job, |input| Ok(job.read_csv::<Row<Str>>(input)?.boxed())),
        "jsonl" => at_every_split(job, |input| Ok(job.read_jsonl::<Json<Row>>(input)?.boxed())),
        "fixed" => at_every_split(job, |input| Ok(job.read(input, FixedSize::<3>)?.boxed())),
        "parquet" => {
            at_every_split(job, |input| Ok(job.read_parquet::<Everything>(input)?.boxed()))
        }
        "paths" => show(job.read_with_path(input(job)?, Text)?.collect()),
        "whole" => show(job.read_with_path(input(job)?, WholeFiles)?.collect()),
        "side" => show(job.read_to_string(input(job)?)?),
        "count" => {
            let lines = job.read_text(input(job)?)?;
            println!("{} partitions", lines.partitions());
            std::thread::sleep(std::time::Duration::from_millis(
                option("pause").map_or(Ok(0), |n| n.parse())?,
            ));
            show(lines.count())
        }
        "numbers" => {
            #[derive(Serialize, Deserialize)]
            struct Numeric {
                id: u8,
                price: f64,
                at: Option<i64>,
            }
            match option("format").as_deref() {
                Some("parquet") => show(job.read_parquet::<Numeric>(input(job)?)?.collect()),
                Some("comma") => {
                    show(job.read::<Numeric, _>(input(job)?, Csv::new().decimal_comma())?.collect())
                }
                _ => show(job.read_csv::<Numeric>(input(job)?)?.collect()),
            }
        }
        "copy_parquet" => job.read_parquet::<Everything>(input(job)?)?.save_parquet(output(job)?),
        "partition_parquet" => job
            .read_parquet::<Everything>(input(job)?)?
            .key_by(|row| format!("a/{} é", row.id % 2))
            .save_partitioned(output(job)?, "group", Parquet),
        "save" => {
            let (parts, text, fails): (u32, String, _) =
                (job.arg(1)?, job.arg(2)?, option("fail").is_some());
            let repeat = option("repeat").map_or(Ok(1), |n| n.parse())?;
            job.range_in(0..parts.into(), parts)
                .flat_map(move |i| std::iter::repeat_n(format!("{text}{i}"), repeat))
                .save_text(output(job)?)?;
            println!("saved");
            std::thread::sleep(std::time::Duration::from_millis(
                option("pause").map_or(Ok(0), |n| n.parse())?,
            ));
            ensure!(!fails, "failing on purpose");
            if option("twice").is_some() { job.range(0..1).save_text(output(job)?) } else { Ok(()) }
        }
        "partitioned" => {
            let (text, keys): (String, String) = (job.arg(1)?, job.arg(2)?);
            let pairs =
                job.parallelize_in(keys.split(',').map(|key| (key.to_string(), text.clone())), 1);
            pairs.save_partitioned(output(job)?, "date", Text)
        }
        "save_records" => job
            .range(0..1000)
            .map(|i| (i, Place { x: i as f64, tags: vec![i.to_string()] }))
            .save_records(output(job)?),
        "read_records" => show(
            job.read_records::<(u64, Place)>(input(job)?)?
                .map(|(i, place)| i + place.x as u64)
                .sum(),
        ),
        "read_other_records" => {
            #[derive(Serialize, Deserialize)]
            struct Place {
                y: f64,
                tags: Vec<String>,
            }
            show(job.read_records::<(u64, Place)>(input(job)?)?.count())
        }
        other => bail!("there is no scenario `{other}`"),
    }
}
