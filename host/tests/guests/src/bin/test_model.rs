//! Scenarios for the dataset model. The first argument names one, which fails unless all is right.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};
use wasmgrid_sdk::prelude::*;
use wasmgrid_sdk::rand;

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    match job.arg::<String>(0)?.as_str() {
        "replay" => replay(job),
        "empty" => empty(job),
        "one_key" => one_key(job, job.arg(1)?),
        "even" => even(job),
        "entropy" => entropy(job),
        "accumulators" => accumulators(job),
        "deep" => deep(job),
        "wide_counts" => wide_counts(job),
        "snapshots" => snapshots(job),
        "codec" => codec(job, &job.arg::<String>(1)?),
        "keys" => keys(job),
        "shared" => shared(job),
        "iterate" => iterate(job, job.arg(1)?, job.arg(2)?),
        "reuse" => reuse(job),
        "budget" => budget(job),
        "nans" => nans(job),
        "wide_shuffle" => wide_shuffle(job, job.arg(1)?, job.arg(2)?, job.arg(3)?),
        other => bail!("there is no scenario `{other}`"),
    }
}

/// Tasks return indices into a vector whose order only a faithful replay can know.
fn replay(job: &Job) -> Result<()> {
    let words = job.range_in(0..400, 8).map(|i| format!("w{}x{}", i % 97, i % 3));
    for round in 0..4 {
        let pattern = regex::Regex::new(&format!("^w[0-9]*[{}-9]x", round + 3))?;
        let counts: HashMap<String, u64> =
            words.map(|word| (word, 1)).reduce_by_key(|a, b| a + b).collect().into_iter().collect();
        let order: Vec<String> = counts.into_keys().collect();
        let (salt, started) = (rand::rng().random::<u64>(), Instant::now());
        println!("round {round}");
        let expected: Vec<String> =
            words.collect().into_iter().filter(|word| pattern.is_match(word)).collect();
        let captured = order.clone();
        let indices = words.filter(move |word| pattern.is_match(word)).map(move |word| {
            // Each task makes maps of its own, which must not disturb the next action's.
            let own: HashMap<&String, usize> = captured.iter().zip(0..).collect();
            std::thread::sleep(Duration::from_micros(200));
            (own[&word], salt, started.elapsed().as_secs())
        });
        let found = indices.collect();
        ensure!(
            found.iter().all(|&(_, seen, seconds)| seen == salt && seconds < 600),
            "a task saw other entropy or time"
        );
        ensure!(
            !expected.is_empty() && found.iter().map(|(index, ..)| &order[*index]).eq(&expected),
            "a task saw another order"
        );
    }
    Ok(())
}

/// Saves numbers in the order of their bits. Half are NaNs, whose sign x86 and Arm disagree on.
fn nans(job: &Job) -> Result<()> {
    let numbers = job.range_in(0..64_000, 64).map(|i| {
        if i % 1000 == 0 {
            // Long enough for a slow worker to get its share of the tasks.
            std::thread::sleep(Duration::from_millis(100));
        }
        let x = std::hint::black_box(i as f64);
        [x, (-x - 1.0).sqrt(), -x, x * 0.0 * f64::INFINITY][i as usize % 4]
    });
    let sorted = numbers.sort_by(|x| x.to_bits() as i64);
    sorted.map(|x| format!("{:016x}", x.to_bits())).save_text(job.output(0)?)
}

fn empty(job: &Job) -> Result<()> {
    for none in [
        job.empty(),
        job.range_in(0..0, 5).boxed(),
        job.range(0..99).filter(|_| false).repartition(3),
    ] {
        let pairs = none.key_by(|x| *x);
        ensure!(
            none.count() == 0
                && none.is_empty()
                && none.reduce(|a, b| a + b).is_none()
                && none.sum() == 0
        );
        ensure!(
            none.sort().collect().is_empty()
                && none.first().is_none()
                && none.top(3).is_empty()
                && none.max().is_none()
        );
        ensure!(
            none.map(|x| x as f64).stats().is_none()
                && none.map(|x| x as f64).approx_percentiles(&[50.0]).is_none()
        );
        ensure!(
            none.approx_count_distinct() == 0
                && none.zip_with_index().is_empty()
                && none.snapshot().cache().is_empty()
        );
        ensure!(
            pairs.reduce_by_key(|a, b| a + b).join(&pairs).is_empty()
                && pairs.group_by_key().is_empty()
        );
        ensure!(
            none.cartesian(&job.range(0..3)).is_empty()
                && none.broadcast().is_empty()
                && pairs.broadcast_lookup().is_empty()
        );
    }
    job.empty::<u8>().save_text(job.output(0)?)
}

/// One key with this many values of 100 bytes.
fn one_key(job: &Job, values: u64) -> Result<()> {
    let pairs = job.range(0..values).map(|i| (7u8, (i, Str::from(&"x".repeat(90)[..]))));
    let in_order = pairs.group_by_key().map_values(|group| {
        group.into_iter().zip(0..).filter(|((i, _), at)| i == at).count() as u64
    });
    ensure!(in_order.collect() == [(7, values)], "the group is not whole and in order");
    let small = job.parallelize([(7u8, 1u64), (7, 2), (8, 3)]);
    ensure!(
        small.join(&pairs).map(|(_, (a, (i, _)))| a * i).sum() == 3 * (values * (values - 1) / 2)
    );
    ensure!(pairs.join(&small).count() == 2 * values);
    let falling =
        pairs.filter(|(_, (i, _))| i % 4 == 0).group_by_key_sorted(|(i, _)| std::cmp::Reverse(*i));
    ensure!(
        falling
            .map(|(_, group)| group.into_iter().map(|(i, _)| i).is_sorted_by(|a, b| a > b))
            .collect()
            == [true]
    );
    Ok(())
}

fn even(job: &Job) -> Result<()> {
    const LEN: u64 = 200_000;
    let check = |name, sizes: Vec<usize>| {
        let (largest, mean) =
            (sizes.iter().max().copied().unwrap_or(0), LEN as usize / sizes.len());
        ensure!(
            largest < mean * 7 / 4,
            "{name}: a partition has {largest} records, and the mean is {mean}"
        );
        Ok(())
    };
    let shapes: [(&str, fn(u64) -> u64); 4] =
        [("sorted", |i| i), ("falling", |i| LEN - i), ("constant", |_| 1), ("two keys", |i| i % 2)];
    for (name, key) in shapes {
        let sorted = job.range(0..LEN).map(move |i| (key(i), i)).sort_by_key();
        let records = sorted.collect();
        ensure!(
            records.len() == LEN as usize && records.is_sorted(),
            "{name}: not in stable order"
        );
        check(name, sorted.map_partitions(|records| [records.count()]).collect())?;
    }
    let small_keys =
        job.range(0..LEN).map(|i| (i as u32 * 16, ())).partition_by(&Partitioner::hash(16));
    check("small integers", small_keys.map_partitions(|records| [records.count()]).collect())?;
    let tiny = job.parallelize([3, 1, 2]).sort();
    ensure!(
        tiny.collect() == [1, 2, 3]
            && tiny.glom().filter(|records| records.len() == 1).count() == 3
    );
    Ok(())
}

fn entropy(job: &Job) -> Result<()> {
    let in_main: u64 = rand::rng().random();
    let mut seen = BTreeSet::from([in_main]);
    for _ in 0..3 {
        seen.extend(job.range_in(0..20, 20).map(|_| rand::rng().random::<u64>()).collect());
    }
    ensure!(seen.len() == 61, "only {} of 61 numbers differ", seen.len());
    Ok(())
}

fn accumulators(job: &Job) -> Result<()> {
    let (mapped, flattened, merged) = (
        job.sum_accumulator("mapped"),
        job.sum_accumulator("flattened"),
        job.sum_accumulator("merges"),
    );
    let (least, greatest) = (job.min_accumulator("least"), job.max_accumulator("greatest"));
    let numbers = job
        .range_in(0..1000, 7)
        .inspect(move |&x| (mapped.add(1u64), least.add(x), greatest.add(x)).0);
    let doubled =
        numbers.flat_map(move |x| [x, x].into_iter().inspect(move |_| flattened.add(1u64))).cache();
    doubled.take(3);
    ensure!(
        doubled.union(&doubled).count() == 4000 && doubled.map(|x| x + 1).sort().count() == 2000
    );
    doubled.uncache();
    let sums = doubled
        .key_by(|x| x % 10)
        .reduce_by_key(move |a, b| (merged.add(1u64), a + b).1)
        .snapshot();
    ensure!(sums.count() == 10 && numbers.cartesian(&job.range(0..2)).count() == 2000);
    mapped.add(5);
    let found =
        [mapped, flattened, merged, least, greatest].map(|accumulator| accumulator.value(job));
    ensure!(found == [1005, 2000, 1990, 0, 999].map(Some), "the accumulators are {found:?}");
    Ok(())
}

fn deep(job: &Job) -> Result<()> {
    let mut numbers = job.range(0..100).boxed();
    for _ in 0..1000 {
        numbers = numbers.map(|x| x + 1).boxed();
    }
    ensure!(numbers.sum() == 4950 + 100_000);
    let ones = job.range(0..20).map(|key| (key, 1u64)).partition_by(&Partitioner::hash(2)).cache();
    let (mut linear, mut doubling) = (ones.boxed(), ones.boxed());
    for _ in 0..200 {
        linear = linear.join(&ones).map_values(|(a, b)| a + b).boxed();
        doubling = doubling.join(&doubling).map_values(|(a, b)| (a + b) % 1009).boxed();
    }
    ensure!(linear.values().sum() == 20 * 201);
    ensure!(doubling.values().collect() == [(0..200).fold(1, |x, _| 2 * x % 1009); 20]);
    // Thirty operators fused into one type must not choke the compiler.
    macro_rules! ten_more {
        ($data:expr) => {
            $data
                .map(|x| x + 1)
                .filter(|_| true)
                .flat_map(|x| [x])
                .key_by(|x| *x)
                .map_values(|x| x)
                .values()
                .filter_map(Some)
                .inspect(|_| {})
                .map(|x| x)
                .sample(1.0, 0)
        };
    }
    ensure!(ten_more!(ten_more!(ten_more!(job.range(0..10)))).sum() == 75);
    Ok(())
}

fn wide_counts(job: &Job) -> Result<()> {
    const LEN: u64 = (1 << 32) + 5;
    let all = job.range_in(0..LEN, 2);
    ensure!(all.count() == LEN);
    let last = all.zip_with_index().map_partitions_with_index(|partition, records| {
        (partition == 1).then(|| records.last()).flatten()
    });
    ensure!(last.collect() == [(LEN - 1, LEN - 1)]);
    Ok(())
}

/// Each task says that it runs, so that a test can see which did.
fn snapshots(job: &Job) -> Result<()> {
    let seen = job.sum_accumulator("lines");
    let lines = job.read_text(job.input(0)?)?.inspect(move |_| seen.add(1u64));
    let first =
        lines.map_partitions(|lines| (eprintln!("computing the first"), lines).1).sort().snapshot();
    let count = first.count();
    let second = first
        .map(move |line| {
            (eprintln!("computing the second"), format!("{line}/{count}").repeat(2000)).1
        })
        .snapshot();
    println!(
        "{:?} {:?}",
        second.map(|line| line[..line.len() / 2000].to_string()).collect(),
        seen.value(job)
    );
    Ok(())
}

fn codec(job: &Job, case: &str) -> Result<()> {
    #[derive(Serialize, Deserialize, PartialEq)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        a: Option<u8>,
        b: u8,
    }
    #[derive(Serialize, Deserialize, PartialEq)]
    struct Flat {
        #[serde(flatten)]
        inner: Sparse,
    }
    #[derive(Serialize, Deserialize, PartialEq)]
    #[serde(untagged)]
    enum Untagged {
        Number(u64),
    }
    #[derive(Serialize, Deserialize, PartialEq)]
    struct OneSided {
        #[serde(skip_deserializing)]
        a: u8,
        b: u8,
    }
    let numbers = job.range_in(0..100, 1);
    // Only a late record leaves its field out.
    let sparse = |x: u64| Sparse { a: (x != 77).then_some(1), b: 1 };
    let count = match case {
        "Sparse" => numbers.map(sparse).repartition(2).count(),
        "Flat" => numbers.map(move |x| Flat { inner: sparse(x) }).repartition(2).count(),
        "Untagged" => numbers.map(Untagged::Number).repartition(2).count(),
        "OneSided" => numbers.map(|_| OneSided { a: 1, b: 2 }).repartition(2).count(),
        "Value" => numbers.map(|x| serde_json::json!([x])).repartition(2).count(),
        _ => {
            let all = move |x| {
                Json((Flat { inner: sparse(x) }, Untagged::Number(x), serde_json::json!([x])))
            };
            numbers
                .map(all)
                .repartition(1)
                .collect()
                .into_iter()
                .zip(0..)
                .filter(|(found, x)| *found == all(*x))
                .count() as u64
        }
    };
    ensure!(count == 100);
    Ok(())
}

/// A key whose `Eq`, `Hash` and `Ord` disagree with its encoding.
fn keys(job: &Job) -> Result<()> {
    #[derive(Clone, Serialize, Deserialize)]
    struct AnyCase(String);
    impl Eq for AnyCase {}
    impl PartialEq for AnyCase {
        fn eq(&self, other: &Self) -> bool {
            self.cmp(other).is_eq()
        }
    }
    impl PartialOrd for AnyCase {
        fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
            Some(self.cmp(other))
        }
    }
    impl Ord for AnyCase {
        fn cmp(&self, other: &Self) -> std::cmp::Ordering {
            self.0.to_lowercase().cmp(&other.0.to_lowercase())
        }
    }
    impl std::hash::Hash for AnyCase {
        fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
            self.0.to_lowercase().hash(state);
        }
    }
    let pairs = job
        .range(0..6000)
        .map(|i| (AnyCase(["b", "A", "C", "a", "B", "c"][i as usize % 6].into()), i));
    ensure!(pairs.group_by_key().map(|(_, group)| group.len()).collect() == [2000; 3]);
    ensure!(pairs.sort_by_key().collect().is_sorted());
    Ok(())
}

fn shared(job: &Job) -> Result<()> {
    let table = job.compute(|| {
        (eprintln!("computing"), Numbers::from_iter((0..3_000_000u64).map(|x| x * x))).1
    });
    let names = job.range(0..200_000).map(|x| (x, format!("n{x}"))).broadcast_lookup();
    let odd = job.range(0..100).filter(|x| x % 2 == 1).broadcast();
    ensure!(table[9] == 81);
    for _ in 0..3 {
        let (table, names, odd) = (table.clone(), names.clone(), odd.clone());
        let found = job
            .range(0..40)
            .map(move |x| (table[x as usize], names.get(&x), odd.contains(&x)))
            .collect();
        ensure!(found.into_iter().eq((0..40).map(|x| (x * x, Some(format!("n{x}")), x % 2 == 1))));
    }
    Ok(())
}

fn iterate(job: &Job, rounds: u64, state_bytes: usize) -> Result<()> {
    let (reads, in_rounds) = (job.sum_accumulator("reads"), job.sum_accumulator("in rounds"));
    let numbers = job.range_in(0..10, 2).inspect(move |_| reads.add(1u64)).cache();
    println!("before");
    let (round, state) =
        job.iterate((0, vec![1.0f64; state_bytes / 8]), |(round, mut state)| {
            let (at, order) = (
                round as usize % state.len(),
                Vec::from_iter(std::collections::HashSet::<u64>::from_iter(0..9)),
            );
            let (weight, expected) = (state[at], order.clone());
            let shuffled = numbers.map(move |x| (x % 2, weight)).reduce_by_key(|a, b| a + b);
            let (total, seen) = shuffled
                .map(move |(_, sum)| (in_rounds.add(1u64), (sum, order.clone())).1)
                .reduce(|a, b| (a.0 + b.0, b.1))
                .context("no sums")?;
            ensure!(
                seen == expected && total == 10.0 * weight,
                "a replica is out of step in round {round}"
            );
            state[at] += 1.0;
            in_rounds.add(1);
            if round < 3 {
                println!("round {round}");
            }
            Ok(if round + 1 < rounds {
                Continue((round + 1, state))
            } else {
                Break((round + 1, state))
            })
        })?;
    let nested = job.iterate(0, |outer| {
        let inner = job.iterate(0, |inner| {
            Ok(if inner < 20 { Continue(inner + numbers.count()) } else { Break(inner) })
        })?;
        Ok(if outer < 40 { Continue(outer + inner) } else { Break(outer) })
    })?;
    ensure!(state.iter().sum::<f64>() == (state.len() as u64 + rounds) as f64 && nested == 40);
    ensure!((reads.value(job), in_rounds.value(job)) == (Some(10), Some(3 * rounds)));
    println!("after {round}");
    Ok(())
}

fn reuse(job: &Job) -> Result<()> {
    let announced = |name| {
        job.range_in(0..40_000, 4)
            .map_partitions(move |numbers| (eprintln!("computing {name}"), numbers).1)
    };
    let (cached, shuffled) =
        (announced("cached").cache(), announced("shuffled").key_by(|x| *x).reduce_by_key(|a, _| a));
    for _ in 0..3 {
        ensure!(cached.count() + shuffled.join(&shuffled).count() == 80_000);
    }
    cached.uncache();
    ensure!(cached.count() == 40_000 && announced("taken").take(5) == [0, 1, 2, 3, 4]);
    ensure!(shuffled.map_values(|x| (eprintln!("looking"), x).1).lookup(&7) == [7]);
    drop(shuffled);
    job.range(0..1).count();
    println!("dropped");
    std::thread::sleep(Duration::from_secs(1));
    Ok(())
}

fn budget(job: &Job) -> Result<()> {
    let mut lines = job.read_text(job.input(0)?)?;
    if let Ok(budget) = job.arg::<f64>(1) {
        lines = lines.error_budget(if budget < 1.0 {
            ErrorBudget::Fraction(budget)
        } else {
            ErrorBudget::Records(budget as u64)
        });
    }
    lines.try_map(|line| line.parse::<u32>()).sort().save_text(job.output(0)?)
}

fn wide_shuffle(job: &Job, writers: u32, readers: u32, records: u64) -> Result<()> {
    let padded =
        job.range_in(0..records, writers).map_with_rng(1, |i, rng| (i, rng.random::<[u64; 11]>()));
    let parts = padded
        .partition_by(&Partitioner::custom(readers, |i: &u64| *i as u32))
        .map_partitions_with_index(move |partition, pairs| {
            [pairs.map(|(i, _)| i).eq((partition.into()..records).step_by(readers as usize))]
        });
    ensure!(
        parts.filter(|is_right| *is_right).count() == u64::from(readers),
        "a partition lacks records, or has them out of order"
    );
    Ok(())
}
