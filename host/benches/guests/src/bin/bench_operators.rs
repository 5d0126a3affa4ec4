//! Runs one operator and prints a checksum: `OPERATOR KEY_TYPE DISTRIBUTION RECORDS`.
//!
//! As a component it uses the SDK. Built natively it does the same with the standard library on one
//! thread, as one would for data that fits in memory.

use serde::{Deserialize, Serialize};
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::hint::black_box;
use wasmgrid_sdk::Key;
use wasmgrid_sdk::prelude::*;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Compound {
    region: u16,
    name: String,
    serial: u64,
}

fn mix(i: u64) -> u64 {
    let x = (i ^ i >> 15).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    x ^ x >> 31
}

/// Makes the pairs. There are about a quarter as many keys.
#[derive(Clone, Copy)]
struct Data<K> {
    len: u64,
    number: fn(u64, u64) -> u64,
    key: fn(u64) -> K,
}

impl<K> Data<K> {
    fn pair(&self, i: u64) -> (K, u64) {
        ((self.key)((self.number)(i, self.len / 4 + 1)), i)
    }

    /// The other side of a join: every other key, once.
    fn other(&self, i: u64) -> (K, u64) {
        ((self.key)(2 * i), i)
    }
}

fn keyed_on_grid<K: Key + Ord + Clone>(job: &Job, operator: &str, data: Data<K>) -> u64 {
    let (own, len) = (data.clone(), data.len);
    let pairs = job.range(0..len).map(move |i| own.pair(i)).boxed();
    let other = job.range(0..len / 8).map(move |i| data.other(i)).boxed();
    match operator {
        "reduce_by_key" => pairs.reduce_by_key(u64::max).values().sum(),
        "group_by_key" => pairs.group_by_key().map(|(_, group)| group.len().pow(2)).sum(),
        "group_by_key_sorted" => pairs
            .group_by_key_sorted(|v| !v)
            .filter_map(|(_, group)| group.into_iter().next())
            .sum(),
        "top_by_key" => pairs.top_by_key(2, |v| *v).flat_map(|(_, best)| best).sum(),
        "cogroup" => pairs.cogroup(&other).map(|(_, (a, b))| a.len() * (1 + b.len())).sum(),
        "join" => pairs.join(&other).map(|(_, (a, b))| a + b).sum(),
        "broadcast_join" => pairs.broadcast_join(&other).map(|(_, (a, b))| a + b).sum(),
        "anti_join" => pairs.anti_join(&other).values().sum(),
        "distinct" => pairs.keys().distinct().count(),
        "sort_by_key" => pairs.sort_by_key().map(|pair| black_box(pair).1).sum(),
        "partition_by" => pairs.partition_by(&Partitioner::hash(16)).values().sum(),
        "cache" => {
            let cached = pairs.cache();
            cached.values().sum() + cached.values().sum()
        }
        _ => pairs.collect().into_iter().map(|pair| black_box(pair).1).sum(),
    }
}

fn keyed_natively<K: Key + Ord + Clone>(operator: &str, data: Data<K>) -> u64 {
    let (pairs, other) =
        ((0..data.len).map(|i| data.pair(i)), (0..data.len / 8).map(|i| data.other(i)));
    let groups = |pairs: &mut dyn Iterator<Item = (K, u64)>| {
        let mut groups = HashMap::<K, Vec<u64>>::new();
        pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
        groups
    };
    let falling = |mut values: Vec<u64>| (values.sort_by_key(|v| !v), values).1;
    match operator {
        "reduce_by_key" => {
            let mut totals = HashMap::new();
            pairs.for_each(|(key, value)| {
                _ = totals
                    .entry(key)
                    .and_modify(|total| *total = value.max(*total))
                    .or_insert(value)
            });
            totals.into_values().sum()
        }
        "group_by_key" => {
            groups(&mut { pairs }).into_values().map(|group| group.len().pow(2) as u64).sum()
        }
        "group_by_key_sorted" => {
            groups(&mut { pairs }).into_values().map(|group| falling(group)[0]).sum()
        }
        "top_by_key" => groups(&mut { pairs })
            .into_values()
            .flat_map(|group| falling(group).into_iter().take(2))
            .sum(),
        "cogroup" => {
            let right = groups(&mut { other });
            groups(&mut { pairs })
                .into_iter()
                .map(|(key, a)| (a.len() * (1 + right.get(&key).map_or(0, Vec::len))) as u64)
                .sum()
        }
        "join" | "broadcast_join" => {
            let right = groups(&mut { other });
            pairs
                .flat_map(|(key, a)| right.get(&key).into_iter().flatten().map(move |b| a + b))
                .sum()
        }
        "anti_join" => {
            let right: HashSet<K> = other.map(|(key, _)| key).collect();
            pairs.filter(|(key, _)| !right.contains(key)).map(|(_, value)| value).sum()
        }
        "distinct" => pairs.map(|(key, _)| key).collect::<HashSet<K>>().len() as u64,
        "sort_by_key" => {
            let mut all = Vec::from_iter(pairs);
            all.sort_by(|a, b| a.0.cmp(&b.0));
            all.into_iter().map(|pair| black_box(pair).1).sum()
        }
        "partition_by" => {
            let (mut parts, hasher) = (vec![Vec::new(); 16], std::hash::RandomState::new());
            pairs.for_each(|pair| {
                parts[std::hash::BuildHasher::hash_one(&hasher, &pair.0) as usize % 16].push(pair)
            });
            parts.into_iter().flatten().map(|pair| black_box(pair).1).sum()
        }
        "cache" => {
            let all = Vec::from_iter(pairs);
            (0..2).map(|_| black_box(&all).iter().map(|pair| pair.1).sum::<u64>()).sum()
        }
        _ => black_box(Vec::from_iter(pairs)).into_iter().map(|pair| pair.1).sum(),
    }
}

/// Those that draw at random or estimate print only whether they came out about right.
fn plain_on_grid(job: &Job, operator: &str, len: u64) -> u64 {
    let numbers = job.range(0..len).map(|i| mix(i) >> 40);
    let floats = numbers.map(|x| x as f64);
    match operator {
        "map" => numbers.sum(),
        "filter" => numbers.filter(|x| x % 3 == 0).sum(),
        "flat_map" => numbers.flat_map(|x| x..x + x % 3).sum(),
        "try_map" => numbers.try_map(u32::try_from).map(u64::from).sum(),
        "map_partitions" => numbers.map_partitions(|all| all.map(|x| x + 1)).sum(),
        "chunks" => numbers.chunks(10).map(|chunk| black_box(chunk).iter().sum::<u64>()).sum(),
        "union" => numbers.union(&numbers).sum(),
        "coalesce" => numbers.coalesce(2).sum(),
        "zip" => numbers.zip(&numbers.map(mix)).map(|(a, b)| a ^ b >> 40).sum(),
        "zip_with_index" => numbers.zip_with_index().map(|(x, i)| x ^ i).sum(),
        "cartesian" => job
            .range(0..len / 1000)
            .cartesian(&job.range(0..1000))
            .map(|(a, b)| mix(a ^ b) >> 40)
            .sum(),
        "repartition" => numbers.repartition(16).sum(),
        "sample" => u64::from(numbers.sample(0.5, 1).sum() > 0),
        "random_split" => numbers.random_split([1.0, 1.0], 1).iter().map(Dataset::sum).sum(),
        "max" => numbers.max().unwrap_or(0),
        "top" => numbers.top(10).iter().sum(),
        "stats" => floats.stats().map_or(0, |stats| stats.std_dev() as u64 >> 10),
        "histogram" => floats.histogram_with((0..=16).map(|i| f64::from(i << 20))).counts[3],
        "approx_count_distinct" => {
            u64::from(numbers.approx_count_distinct() > len.min(1 << 24) / 2)
        }
        _ => u64::from(floats.approx_percentiles(&[50.0]).is_some_and(|found| found[0] > 1e6)),
    }
}

fn plain_natively(operator: &str, len: u64) -> u64 {
    let numbers = || (0..len).map(|i| mix(i) >> 40);
    let mut rng = <wasmgrid_sdk::PartitionRng as wasmgrid_sdk::rand::SeedableRng>::seed_from_u64(1);
    match operator {
        "map" | "coalesce" => numbers().sum(),
        "filter" => numbers().filter(|x| x % 3 == 0).sum(),
        "flat_map" => numbers().flat_map(|x| x..x + x % 3).sum(),
        "try_map" => numbers().map(|x| u64::from(u32::try_from(x).expect("it fits"))).sum(),
        "map_partitions" => numbers().map(|x| x + 1).sum(),
        "chunks" => (0..len)
            .step_by(10)
            .map(|at| {
                black_box(Vec::from_iter((at..len.min(at + 10)).map(|i| mix(i) >> 40)))
                    .iter()
                    .sum::<u64>()
            })
            .sum(),
        "union" => numbers().chain(black_box(numbers())).sum(),
        "zip" => numbers().zip(black_box(numbers()).map(mix)).map(|(a, b)| a ^ b >> 40).sum(),
        "zip_with_index" => numbers().zip(0..).map(|(x, i)| x ^ i).sum(),
        "cartesian" => (0..len / 1000).flat_map(|a| (0..1000).map(move |b| mix(a ^ b) >> 40)).sum(),
        "repartition" => {
            let mut parts = vec![Vec::new(); 16];
            numbers().zip((0..16).cycle()).for_each(|(x, part)| parts[part].push(x));
            black_box(parts).into_iter().flatten().sum()
        }
        "sample" => u64::from(numbers().filter(|_| rng.random::<f64>() < 0.5).sum::<u64>() > 0),
        "random_split" => {
            let (a, b): (Vec<u64>, _) =
                black_box(numbers().partition(|_| rng.random::<f64>() < 0.5));
            a.iter().chain(&b).sum()
        }
        "max" => numbers().max().unwrap_or(0),
        "top" => {
            let mut best = BinaryHeap::from(vec![std::cmp::Reverse(0); 10]);
            numbers().for_each(|x| {
                best.peek_mut()
                    .into_iter()
                    .filter(|least| least.0 < x)
                    .for_each(|mut least| least.0 = x)
            });
            best.iter().map(|x| x.0).sum()
        }
        "stats" => {
            let step = |(count, mean, squares): (f64, f64, f64), x: f64| {
                let next = mean + (x - mean) / (count + 1.0);
                (count + 1.0, next, squares + (x - mean) * (x - next))
            };
            let (count, _, squares) = numbers().map(|x| x as f64).fold((0.0, 0.0, 0.0), step);
            (squares / count).sqrt() as u64 >> 10
        }
        "histogram" => {
            let (edges, mut counts) =
                (black_box(Vec::from_iter((0..16).map(|i| f64::from(i << 20)))), [0; 16]);
            numbers()
                .for_each(|x| counts[edges.partition_point(|&edge| edge <= x as f64) - 1] += 1);
            counts[3]
        }
        "approx_count_distinct" => {
            u64::from(numbers().collect::<HashSet<u64>>().len() as u64 > len.min(1 << 24) / 2)
        }
        _ => u64::from(
            *Vec::from_iter(numbers().map(|x| x as f64))
                .select_nth_unstable_by(len as usize / 2, f64::total_cmp)
                .1
                > 1e6,
        ),
    }
}

fn keyed<K: Key + Ord + Clone>(job: Option<&Job>, operator: &str, data: Data<K>) -> u64 {
    match job {
        Some(job) if cfg!(target_arch = "wasm32") => keyed_on_grid(job, operator, data),
        _ if cfg!(target_arch = "wasm32") => unreachable!("a component has a job"),
        _ => keyed_natively(operator, data),
    }
}

fn run(job: Option<&Job>) -> Result<()> {
    let [_, operator, key_type, distribution, len] =
        Vec::from_iter(std::env::args()).try_into().ok().context("four arguments")?;
    let (len, number): (u64, fn(u64, u64) -> u64) = match distribution.as_str() {
        "sorted" => (len.parse()?, |i, _| i / 4),
        "skewed" => (len.parse()?, |i, keys| (mix(i) % keys) >> (mix(!i) % 24)),
        _ => (len.parse()?, |i, keys| mix(i) % keys),
    };
    let compound =
        |n| Compound { region: (n >> 14) as u16, name: format!("n{}", n >> 7), serial: n };
    let checksum = match key_type.as_str() {
        "none" => job.map_or_else(
            || plain_natively(&operator, len),
            |job| plain_on_grid(job, &operator, len),
        ),
        "u64" => keyed(job, &operator, Data { len, number, key: |n| n }),
        "Str" => keyed(job, &operator, Data { len, number, key: |n| Str::from(format!("{n:09}")) }),
        "String" => keyed(job, &operator, Data { len, number, key: |n| format!("{n:09}") }),
        "long" => keyed(
            job,
            &operator,
            Data { len, number, key: |n| format!("{}{n:09}", "https://example.org/".repeat(6)) },
        ),
        _ => keyed(job, &operator, Data { len, number, key: compound }),
    };
    println!("{checksum}");
    Ok(())
}

#[cfg(target_arch = "wasm32")]
#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    run(Some(job))
}

#[cfg(not(target_arch = "wasm32"))]
fn main() -> Result<()> {
    run(None)
}
