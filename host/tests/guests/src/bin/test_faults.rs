//! Jobs that give a test time to break things, and jobs that misbehave. The first argument names one.

use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;
use wasmgrid_sdk::prelude::*;

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let each = |f: fn(u64)| {
        job.range_in(0..4, 4).for_each(f);
        Ok(())
    };
    match job.arg::<String>(0)?.as_str() {
        "stages" => stages(job, job.arg(1)?, job.arg(2)?),
        "impure" => impure(job),
        "naps" => {
            let (tasks, nap) = (job.arg(1)?, Duration::from_millis(job.arg(2)?));
            job.range_in(0..u64::from(tasks), tasks)
                .map(move |i| (sleep(nap), i).1)
                .for_each(|i| eprintln!("nap {i}"));
            Ok(())
        }
        "panic" => {
            let lines = job.read_text(job.input(0)?)?.repartition(job.arg(1).unwrap_or(1));
            job.read_text(job.input(0)?)?.map(check).union(&lines).save_text(job.output(0)?)
        }
        "panic_in_batch" => {
            let pairs = job.read_text(job.input(0)?)?.map(|line| (line, ()));
            match job.arg::<String>(1)?.as_str() {
                "route" => pairs
                    .partition_by(&Partitioner::custom(2, |line: &Str| {
                        check(line.clone()).len() as u32
                    }))
                    .count(),
                _ => pairs.map(|(line, ())| (0, line)).reduce_by_key(|_, line| check(line)).count(),
            };
            Ok(())
        }
        "panic_late" => {
            let captured = job.range(0..50_000).collect();
            job.range(0..50_000)
                .repartition(3)
                .map(move |i| {
                    check(captured[i as usize].to_string().replace("31337", "<b>boom</b>").into())
                })
                .count();
            Ok(())
        }
        "hot_key" => {
            let pairs = job.range(0..3_000_000).map(|i| (if i % 4 > 0 { 0 } else { i }, i));
            // A nap, so that the task is slow on any machine.
            let slowly = |len: u64| (sleep(Duration::from_millis(len / 2000)), len).1;
            let sizes = pairs.group_by_key().map(|(_, values)| values.len());
            println!("{}", sizes.filter(|len| *len > 1).map(slowly).sum());
            Ok(())
        }
        "spill" => Ok(_ = job.range(0..4_000_000).map(|i| (0, i)).group_by_key().count()),
        "loop" => each(|_| while black_box(true) {}),
        "main_loop" => {
            while black_box(true) {}
            Ok(())
        }
        "grow" => each(|_| _ = black_box(Vec::from_iter((0..4000).map(|_| vec![1u8; 1 << 20])))),
        "recurse" => each(|i| _ = recurse(i)),
        "flood" => {
            job.range(0..1)
                .for_each(|_| (0..200_000).for_each(|_| println!("{}", "x".repeat(100))));
            Ok(())
        }
        "escape" => each(|_| {
            assert!(
                std::fs::read("/etc/hostname").is_err()
                    && std::fs::read_dir(".").is_err()
                    && std::fs::write("x", "").is_err()
            );
            assert!(
                std::net::TcpListener::bind("127.0.0.1:0").is_err()
                    && std::env::vars().next().is_none()
            );
            println!("\x1b[2Jnothing");
        }),
        "actions" => Ok((0..5001).for_each(|_| _ = job.range(0..1).count())),
        "partitions" => Ok(_ = job.range_in(0..1, 1_000_001).count()),
        "nodes" => Ok(_ = (0..1_000_001)
            .fold(0, |all, _| all + black_box(job.empty::<u8>()).partitions())
            + job.empty::<u8>().count() as u32),
        "record" => {
            Ok(_ = job.range(0..1).map(|_| Numbers(vec![0u8; 5 << 20])).repartition(1).count())
        }
        "collect" => {
            Ok(_ = job.range_in(0..1 << 20, 1024).map(|_| Numbers(vec![0u8; 64 << 10])).collect())
        }
        other => bail!("there is no scenario `{other}`"),
    }
}

#[inline(never)]
fn check(line: Str) -> Str {
    if line.contains("boom") {
        println!("about to fail on {line}");
        panic!("cannot handle {line}");
    }
    line
}

fn recurse(depth: u64) -> u64 {
    if black_box(false) { 0 } else { black_box(recurse(black_box([depth; 64])[0] + 1)) + 1 }
}

/// Two stages of twelve tasks that each `nap`, with a `pause` between them. Prints exact totals.
fn stages(job: &Job, nap: u64, pause: u64) -> Result<()> {
    let (mapped, reduced) = (job.sum_accumulator("mapped"), job.sum_accumulator("reduced"));
    let announce = move |stage: &str, partition: u32| {
        eprintln!("{stage} {partition}");
        sleep(Duration::from_millis(nap));
    };
    let numbers =
        job.range_in(0..120_000, 12).map_partitions_with_index(move |partition, numbers| {
            (announce("map", partition), numbers).1
        });
    let dealt = numbers.inspect(move |_| mapped.add(1u64)).repartition(12);
    let [left, right] = dealt.random_split([1.0, 1.0], 1);
    let sampled = dealt.sample(0.5, 1).cache();
    println!("{} {}", left.count() + right.count(), sampled.sum());
    sleep(Duration::from_millis(pause));
    let again = dealt.map_partitions_with_index(move |partition, numbers| {
        (announce("reduce", partition), numbers).1
    });
    again.inspect(move |_| reduced.add(1u64)).save_text(job.output(0)?)?;
    println!(
        "{} {} {:?} {:?}",
        left.union(&right).distinct().count(),
        sampled.sum(),
        mapped.value(job),
        reduced.value(job)
    );
    Ok(())
}

/// Deals records in an order that differs each time that a partition is computed.
fn impure(job: &Job) -> Result<()> {
    let shuffled = job.range_in(0..60_000, 3).map_partitions(|numbers| {
        let mut numbers = Vec::from_iter(numbers);
        wasmgrid_sdk::rand::seq::SliceRandom::shuffle(
            &mut numbers[..],
            &mut wasmgrid_sdk::rand::rng(),
        );
        numbers
    });
    let slow = shuffled.repartition(6).map_partitions(|numbers| {
        (eprintln!("reading"), sleep(Duration::from_millis(300)), numbers).2
    });
    let mut found = slow.collect();
    found.sort();
    ensure!(found.into_iter().eq(0..60_000), "records were lost or doubled");
    Ok(())
}
