//! Runs the random pipeline with the seed in the argument, and fails unless plain collections agree.

use std::collections::{BTreeMap, BTreeSet};
use wasmgrid_sdk::PartitionRng;
use wasmgrid_sdk::prelude::*;
use wasmgrid_sdk::rand::SeedableRng;

type Pair = (Str, u64);
type Pairs = Dataset<Pair>;

fn key(number: u64) -> Str {
    format!("{number:0width$}", width = number as usize % 24).into()
}

fn mix(a: u64, b: u64) -> u64 {
    a.wrapping_mul(1_000_003).wrapping_add(b) % (1 << 40)
}

/// Pair `i` of a dataset with this many keys, a third of whose pairs share one.
fn pair(i: u64, keys: u64) -> Pair {
    (key(if i.is_multiple_of(3) { 0 } else { mix(i, i / 7) % keys }), i)
}

/// The other side of joins: small, with a repeated key and with keys that nothing else has.
fn other() -> Vec<Pair> {
    (0..3000)
        .map(|i| pair(i, 5000))
        .filter(|(_, i)| i % 3 != 0 || *i < 4)
        .chain([("lone".into(), 1)])
        .collect()
}

fn groups(pairs: &[Pair]) -> BTreeMap<Str, Vec<u64>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pairs.iter().for_each(|(key, value)| groups.entry(key.clone()).or_default().push(*value));
    groups
}

fn per_key(pairs: &[Pair], fold: impl Fn(Vec<u64>) -> u64) -> Vec<Pair> {
    groups(pairs).into_iter().map(|(key, values)| (key, fold(values))).collect()
}

fn joined(left: &[Pair], right: &[Pair], keep_left: bool, keep_right: bool) -> Vec<Pair> {
    let (by_left, by_right, mut rows) = (groups(left), groups(right), Vec::new());
    for (key, v) in left {
        match by_right.get(key) {
            Some(ws) => rows.extend(ws.iter().map(|w| (key.clone(), mix(*v, *w)))),
            None => rows.extend(keep_left.then(|| (key.clone(), mix(*v, 7)))),
        }
    }
    let alone = right.iter().filter(|(key, _)| keep_right && !by_left.contains_key(key));
    rows.into_iter().chain(alone.map(|(key, w)| (key.clone(), mix(7, *w)))).collect()
}

const OPERATORS: u32 = 28;

fn on_grid(job: &Job, operator: u32, data: &Pairs, n: u32) -> Pairs {
    let other = job.parallelize(other());
    let few = || data.partition_by(&Partitioner::hash(n));
    match operator {
        0 => data.map(|(k, v)| (key(v % 50_000), v + k.len() as u64)).boxed(),
        1 => data.filter(|(_, v)| v % 5 != 0).boxed(),
        2 => data.flat_map_values(|v| v..v + v % 3).boxed(),
        3 => data.reduce_by_key(|a, b| (a + b) % (1 << 40)),
        4 => few().aggregate_by_key(0, |n, _| n + 1, |a, b| a + b),
        5 => few()
            .group_by_key()
            .map_values(|values| values.into_iter().fold(0, |a, b| a ^ b))
            .boxed(),
        6 => data
            .group_by_key_sorted(|v| *v)
            .map_values(|values| values.into_iter().fold(0, mix))
            .boxed(),
        7 => data.top_by_key(3, |v| *v).map_values(|best| best.into_iter().fold(0, mix)).boxed(),
        8 => data.join(&other).map_values(|(v, w)| mix(v, w)).boxed(),
        9 => data.left_join(&other).map_values(|(v, w)| mix(v, w.unwrap_or(7))).boxed(),
        10 => other.right_join(&few()).map_values(|(w, v)| mix(v, w.unwrap_or(7))).boxed(),
        11 => {
            other.full_join(&few()).map_values(|(w, v)| mix(v.unwrap_or(7), w.unwrap_or(7))).boxed()
        }
        12 => data.broadcast_join(&other).map_values(|(v, w)| mix(v, w)).boxed(),
        13 => data.semi_join(&other).union(&data.anti_join(&other)),
        14 => few().cogroup(&other).map_values(|(vs, ws)| mix(vs.len(), ws.len())).boxed(),
        15 => data.map_values(|v| v % 1000).distinct(),
        16 => data.intersection(&data.filter(|(_, v)| v % 2 == 0)),
        17 => data.subtract(&other),
        18 => data.union(&other),
        19 => data.repartition(n),
        20 => data.coalesce(n).boxed(),
        21 => data.partition_by(&Partitioner::range(n, data)),
        22 => data.sort().zip_with_index().map(|((k, v), i)| (k, mix(v, i))).boxed(),
        23 => data.cache().boxed(),
        24 => data.snapshot(),
        25 => data.cartesian(&job.range(1..3)).map(|((k, v), i)| (k, mix(v, i))).boxed(),
        26 => job.union(data.random_split([1.0, 2.0, 0.5], n.into())),
        _ => data
            .zip(&data.values())
            .chunks(7)
            .flat_map(|chunk| chunk)
            .map(|((k, v), w)| (k, mix(v, w)))
            .boxed(),
    }
}

fn in_memory(operator: u32, data: Vec<Pair>) -> Vec<Pair> {
    let sorted = |mut values: Vec<u64>| (values.sort(), values).1;
    let distinct =
        |pairs: &mut dyn Iterator<Item = Pair>| Vec::from_iter(BTreeSet::from_iter(pairs));
    match operator {
        0 => data.into_iter().map(|(k, v)| (key(v % 50_000), v + k.len() as u64)).collect(),
        1 => data.into_iter().filter(|(_, v)| v % 5 != 0).collect(),
        2 => data
            .into_iter()
            .flat_map(|(k, v)| (v..v + v % 3).map(move |v| (k.clone(), v)))
            .collect(),
        3 => {
            per_key(&data, |values| values.into_iter().reduce(|a, b| (a + b) % (1 << 40)).unwrap())
        }
        4 => per_key(&data, |values| values.len() as u64),
        5 => per_key(&data, |values| values.into_iter().fold(0, |a, b| a ^ b)),
        6 => per_key(&data, |values| sorted(values).into_iter().fold(0, mix)),
        7 => per_key(&data, |values| sorted(values).into_iter().rev().take(3).fold(0, mix)),
        8 | 12 => joined(&data, &other(), false, false),
        9 | 10 => joined(&data, &other(), true, false),
        11 => joined(&data, &other(), true, true),
        14 => {
            let (left, right) = (groups(&data), groups(&other()));
            let len =
                |side: &BTreeMap<Str, Vec<u64>>, key| side.get(key).map_or(0, Vec::len) as u64;
            let keys = BTreeSet::from_iter(left.keys().chain(right.keys()));
            keys.into_iter()
                .map(|key| (key.clone(), mix(len(&left, key), len(&right, key))))
                .collect()
        }
        15 => distinct(&mut data.into_iter().map(|(k, v)| (k, v % 1000))),
        16 => distinct(&mut data.into_iter().filter(|(_, v)| v % 2 == 0)),
        17 => {
            let other = BTreeSet::from_iter(other());
            data.into_iter().filter(|pair| !other.contains(pair)).collect()
        }
        18 => [data, other()].concat(),
        22 => {
            let mut data = data;
            data.sort();
            data.into_iter().zip(0..).map(|((k, v), i)| (k, mix(v, i))).collect()
        }
        25 => {
            data.into_iter().flat_map(|(k, v)| [(k.clone(), mix(v, 1)), (k, mix(v, 2))]).collect()
        }
        27 => data.into_iter().map(|(k, v)| (k, mix(v, v))).collect(),
        _ => data,
    }
}

#[wasmgrid_sdk::main]
fn main(job: &Job) -> Result<()> {
    let seed: u32 = job.arg(0)?;
    let mut rng = PartitionRng::seed_from_u64(seed.into());
    let len =
        if seed % 7 == 6 { rng.random_range(0..3) } else { rng.random_range(100_000..200_000) };
    let keys = [10, 5000, 1 << 30][rng.random_range(0..3)];
    // The first goes by the seed, so that each operator meets the whole input.
    let operators: Vec<u32> = [seed % OPERATORS]
        .into_iter()
        .chain((0..3).map(|_| rng.random_range(0..OPERATORS)))
        .collect();

    let mut data = job.range_in(0..len, rng.random_range(1..9)).map(move |i| pair(i, keys)).boxed();
    for &operator in &operators {
        data = on_grid(job, operator, &data, rng.random_range(1..4));
    }
    data.map(|(key, value)| format!("{key}\t{value}")).save_text(job.output(0)?)?;
    // The bits of these sums change if any boundary or order does.
    let sums =
        data.map(|(key, value)| (key.len(), (value as f64).sqrt())).reduce_by_key(|a, b| a + b);
    println!("{:x}", sums.values().sum().to_bits());

    let mut found = data.collect();
    let mut expected =
        operators.iter().fold((0..len).map(|i| pair(i, keys)).collect(), |data, &operator| {
            in_memory(operator, data)
        });
    found.sort();
    expected.sort();
    ensure!(
        found == expected,
        "operators {operators:?} give {} pairs, and should give {} others",
        found.len(),
        expected.len()
    );
    Ok(())
}
