//! Each example, against an answer that is worked out here.

use crate::harness::*;
use std::collections::BTreeMap;
use std::io::Write;

/// Seeded `source target` lines.
pub fn edges(count: usize, vertices: u32) -> Vec<(u32, u32)> {
    let mut rng = fastrand::Rng::with_seed(3);
    (0..count).map(|_| (rng.u32(..vertices), rng.u32(..vertices) / rng.u32(1..4))).collect()
}

pub fn lines<T>(items: impl IntoIterator<Item = T>, line: impl FnMut(T) -> String) -> String {
    items.into_iter().map(line).map(|line| line + "\n").collect()
}

/// Tab-separated numbers, by the first on each line.
fn numbers(text: &str) -> BTreeMap<u32, Vec<f64>> {
    let row =
        |line: &str| line.split('\t').map(|field| field.parse().unwrap()).collect::<Vec<f64>>();
    text.lines().map(row).map(|row| (row[0] as u32, row[1..].to_vec())).collect()
}

#[test]
fn grep_and_sort() {
    let (bed, text) = (Bed::new(), prose(2, 30_000));
    bed.write("in", &text);
    bed.run("@grep --input in --output found -- w12[0-9]é").succeeds();
    let wanted = |line: &&str| (120..130).any(|n| line.contains(&format!("w{n}é")));
    assert_eq!(bed.output("found"), lines(text.lines().filter(wanted), String::from));
    bed.run("@sort --input in --output sorted").succeeds();
    let mut sorted = Vec::from_iter(text.lines());
    sorted.sort();
    assert_eq!(bed.output("sorted"), lines(sorted, String::from));
}

#[test]
fn aggregate_and_join() {
    let bed = Bed::new();
    bed.write("visits", "ip,url,agent,revenue\na,/x,\"m, n\",5\nb,/y,,7\na,/y,,-1\nc,/z,,9\n");
    bed.write("pages", "url,rank\n/x,1\n/y,1\n/w,2\n");
    bed.run("@aggregate --input visits --output sums").succeeds();
    bed.run("@join --input visits --input pages --output joined").succeeds();
    assert_eq!(bed.sorted_output("sums"), ["a\t4", "b\t7", "c\t9"]);
    assert_eq!(bed.output("joined"), "1\t11\n");
}

#[test]
fn pagerank() {
    let (bed, edges) = (Bed::new(), edges(3000, 1500));
    bed.write("in", lines(&edges, |(from, to)| format!("{from} {to}")));
    bed.run("@pagerank --input in --output out").succeeds();
    let mut degrees = BTreeMap::<u32, f64>::new();
    edges.iter().for_each(|(from, _)| *degrees.entry(*from).or_default() += 1.0);
    let everywhere = |rank: f64| {
        BTreeMap::from_iter(edges.iter().flat_map(|&(from, to)| [(from, rank), (to, rank)]))
    };
    let ranks = (0..10).fold(everywhere(1.0), |ranks, _| {
        let mut next = everywhere(0.15);
        edges.iter().for_each(|(from, to)| {
            *next.get_mut(to).unwrap() += 0.85 * ranks[from] / degrees[from]
        });
        next
    });
    let found = numbers(&bed.output("out"));
    assert!(
        found.keys().eq(ranks.keys())
            && ranks.iter().all(|(vertex, rank)| (found[vertex][0] - rank).abs() < 1e-9)
    );
}

#[test]
fn kmeans_finds_the_middle_of_each_blob() {
    let bed = Bed::new();
    bed.write(
        "in",
        lines(0..1600, |i| [((i % 16) * 100 + i / 16 % 4).to_string().as_str(); 16].join(",")),
    );
    bed.run("@kmeans --input in --output out").succeeds();
    assert_eq!(
        numbers(&bed.output("out")),
        (0..16).map(|k| (k, vec![f64::from(k) * 100.0 + 1.5; 16])).collect()
    );
}

#[test]
fn small_tasks_and_actions_and_darts() {
    let bed = Bed::new();
    assert_eq!(bed.run("@many_tasks -- 3000").json(), 2999 * 1500);
    assert_eq!(bed.run("@many_actions -- 50").json(), 50 * 4950 + 100 * 49 * 25);
    assert!(
        (bed.run("@monte_carlo -- 4000000").json().as_f64().unwrap() - std::f64::consts::PI).abs()
            < 0.005
    );
}

#[test]
fn stations_round_halves_upwards() {
    let bed = Bed::new();
    bed.write("in", "Zug;-0.1\nÅs;1.0\nZug;0.0\nÅs;1.1\nBo;-7.5\n");
    assert_eq!(
        bed.run("@stations --input in").succeeds().stdout,
        "{Bo=-7.5/-7.5/-7.5, Zug=-0.1/0.0/0.0, Ås=1.0/1.1/1.1}\n"
    );
}

#[test]
fn shortest_paths() {
    let bed = Bed::new();
    bed.write("in", "1 2 5\n1 3 1\n3 4 1\n4 2 0.5\n2 5 1\n5 1 1\n9 1 1\n");
    bed.run("@shortest_paths --input in --output out -- 1").succeeds();
    assert_eq!(bed.sorted_output("out"), ["1\t0", "2\t2.5", "3\t1", "4\t2", "5\t3.5"]);
}

#[test]
fn logistic_regression_recovers_the_model() {
    let (bed, mut rng) = (Bed::new(), fastrand::Rng::with_seed(4));
    bed.write(
        "in",
        lines(0..20_000, |_| {
            let (x, y) = (rng.f64() * 4.0 - 2.0, rng.f64() * 4.0 - 2.0);
            format!("{},{x},{y}", u8::from(rng.f64() < 1.0 / (1.0 + (-0.5 - 2.0 * x + y).exp())))
        }),
    );
    let weights = bed.run("@logistic_regression --input in -- 100").succeeds().stdout;
    let errors: Vec<f64> = weights
        .lines()
        .zip([0.5, 2.0, -1.0])
        .map(|(found, weight)| found.parse::<f64>().unwrap() - weight)
        .collect();
    assert!(errors.len() == 3 && errors.iter().all(|error| error.abs() < 0.1), "{weights}");
}

#[test]
fn visits_are_cut_at_gaps_and_partitioned_by_date() {
    let bed = Bed::new();
    let request = |(client, time): (&str, &str)| {
        format!("{client} - - [{time}] \"GET / HTTP/1.1\" 200 5 \"-\" \"curl\"")
    };
    let mut log = lines(
        [
            ("a", "02/Jan/2026:00:10:00 +0000"),
            ("a", "01/Jan/2026:23:50:00 +0000"),
            ("a", "02/Jan/2026:01:40:00 +0100"),
        ],
        request,
    );
    log += &(lines([("b", "02/Jan/2026:00:00:00 +0000"); 40], request) + "\u{16}\u{3} garbage\n");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(log.as_bytes()).unwrap();
    bed.write("logs/access.log.1.gz", gzip.finish().unwrap());
    assert!(
        bed.run("@visits --input logs --output out")
            .succeeds()
            .stderr
            .contains("access.log.1.gz, line 44")
    );
    let (header, midnight) = ("client,start,end,requests", 1_767_312_000);
    assert_eq!(
        bed.files("out")["date=2026-01-01/part-00000.csv"],
        format!("{header}\na,{},{},2\n", midnight - 600, midnight + 600).as_bytes()
    );
    let later = [format!("a,{0},{0},1", midnight + 2400), format!("b,{midnight},{midnight},40")];
    assert_eq!(bed.sorted_output("out")[1..3], later);
}

#[test]
fn near_duplicates_go_and_the_rest_stay_in_order() {
    let bed = Bed::new();
    let document =
        |seed, ending: &str| serde_json::json!({ "text": prose(seed, 30) + ending }).to_string();
    let (originals, copies) = (
        lines(0..50, |seed| document(seed, "")),
        lines(10..30, |seed| document(seed, "with a footer")),
    );
    bed.write(
        "in.jsonl.zst",
        zstd::encode_all((originals.clone() + &copies).as_bytes(), 0).unwrap(),
    );
    bed.run("@near_duplicates --input in.jsonl.zst --output out").succeeds();
    let parts: Vec<u8> = bed
        .files("out")
        .into_iter()
        .filter(|(name, _)| name.ends_with(".zst"))
        .flat_map(|(_, bytes)| bytes)
        .collect();
    assert_eq!(String::from_utf8(zstd::decode_all(&parts[..]).unwrap()).unwrap(), originals);
}
