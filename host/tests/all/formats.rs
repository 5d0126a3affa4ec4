//! CSV as people save it, JSON Lines, and Parquet from and for other programs.

use crate::harness::*;
use serde_json::{Value, json};

const CLEAN: &str = "ip,note,revenue\na,\"x, y\",5\nb,é,7\na,z,1\n";

/// Runs an example on a file, and returns its output's sorted lines.
fn apply(bed: &Bed, example: &str, contents: &[u8]) -> Result<Vec<String>, Outcome> {
    bed.write("in.csv", contents);
    let (name, arguments) = example.split_once(' ').unwrap_or((example, ""));
    let outcome =
        bed.run(&format!("@{name} --input in.csv --output out --overwrite -- {arguments}"));
    if outcome.code == Some(0) { Ok(bed.sorted_output("out")) } else { Err(outcome) }
}

#[test]
fn files_as_people_and_spreadsheets_save_them_give_the_clean_result() {
    let separated = |by: &str| CLEAN.replace(',', by).replace(&format!("x{by} y"), "x, y");
    let variants = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}"),
        separated(";"),
        separated("\t"),
        separated("|"),
        separated(", "),
        format!("sep=;\r\n{}", separated(";")),
        CLEAN.replace('\n', "\n\n"),
        CLEAN.replace('\n', "\n,,\n"),
        CLEAN.replace('\n', ",\n"),
        format!("\n\n{CLEAN}  \n"),
        format!("Revenue\n{CLEAN}"),
        format!("Visits in May,,\nExported today,,\n,,\n{CLEAN}"),
        format!("Visits, May\n\n{}", separated(";")),
        "\"ip\",\"note\",\"revenue\"\n\"a\",\"x, y\",\"5\"\n\"b\",\"é\",\"7\"\n\"a\",\"z\",\"1\"\n"
            .into(),
    ];
    let utf16: Vec<u8> =
        format!("\u{feff}{}", separated("\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bed = Bed::new();
    for example in ["aggregate", "convert csv jsonl"] {
        let clean = apply(&bed, example, CLEAN.as_bytes()).unwrap();
        assert!(clean.len() > 1);
        for variant in variants.iter().map(String::as_bytes).chain([&utf16[..]]) {
            assert_eq!(
                apply(&bed, example, variant).unwrap(),
                clean,
                "{example}: {:?}",
                String::from_utf8_lossy(variant)
            );
        }
    }
    for variant in [
        "Revenue , IP,Extra\n5,a,\n7,b,\n1,a,\n",
        "ip,revenue\na, 5 \nb,+7\na,1.00\n",
        "Visits, May, all\nip,revenue\na,6\nb,7\n",
    ] {
        assert_eq!(
            apply(&bed, "aggregate", variant.as_bytes()).unwrap(),
            ["a\t6", "b\t7"],
            "{variant:?}"
        );
    }
}

#[test]
fn what_is_ambiguous_or_broken_is_refused_with_its_place_and_cause() {
    let bed = Bed::new();
    let cases: [(&str, &[u8], &[&str]); 13] = [
        (
            "aggregate",
            b"ip,revenue\na,5\nb,\"1,200\"\n",
            &["line 3", "`revenue`", "\"1,200\"", "thousands"],
        ),
        ("aggregate", b"ip,revenue\na,1.200\n", &["line 2", "\"1.200\" is not a valid i64"]),
        ("aggregate", b"ip,revenue\na,1.23E+11\n", &["line 2", "exponent notation"]),
        ("convert jsonl csv", b"{\"a\":1}\r{\"a\":2}\r", &["line 1", "LF or CRLF"]),
        ("aggregate", b"ip,revenue\na,\n", &["line 2", "`Option`"]),
        ("aggregate", b"ip,income\na,5\n", &["`revenue` is missing", "\"income\""]),
        ("aggregate", b"a,5\nb,7\n", &["no row near the top names", "\"revenue\""]),
        ("aggregate", b"ip,Revenue,REVENUE\na,5,6\n", &["more than one column named `revenue`"]),
        ("aggregate", b"ip,revenue\n\"a\nb\",5\nTotal\n", &["line 4", "has 1 fields"]),
        ("aggregate", b"ip,revenue\na,5\n\"b,7\nc,1\n", &["line 3", "never closed"]),
        ("aggregate", b"ip,revenue\n\"a\"b,5\n", &["line 2", "closing quote"]),
        ("convert csv jsonl", b"a,b,a\n1,2,3\n", &["more than one column named `a`"]),
        (
            "convert jsonl csv",
            b"{\"a\":1}\n\n{\"a\":\n",
            &["line 3", "one whole value on each line"],
        ),
    ];
    for (example, contents, parts) in cases {
        apply(&bed, example, contents).unwrap_err().fails_with(&[parts, &["in.csv"]].concat());
    }
}

#[test]
fn an_error_budget_skips_bad_rows_and_a_decimal_comma_is_an_option() {
    let bed = Bed::new();
    bed.write("in", "id;price\n1;2,5\n300;1\n2;1.5\n");
    let read = |options: &str| bed.run(&format!("@test_files --input in -- numbers {options}"));
    read("").fails_with(&["line 2", "Csv::decimal_comma"]);
    let outcome = read("format=comma budget=2");
    assert!(
        outcome.stderr.contains("2 of 3 records")
            && outcome.stderr.contains("line 3: in column `id`"),
        "{outcome:?}"
    );
    assert_eq!(outcome.json(), json!([{ "id": 1, "price": 2.5, "at": null }]));
}

#[test]
fn decimals_are_parsed_exactly() {
    let (bed, mut rng) = (Bed::new(), fastrand::Rng::with_seed(5));
    let prices: Vec<String> = (0..5000)
        .map(|_| format!("{:.*}", rng.usize(..14), (rng.f64() - 0.5) * 10f64.powi(rng.i32(0..14))))
        .collect();
    bed.write(
        "in",
        "id,price\n".to_string()
            + &prices.iter().map(|price| format!("1,{price}\n")).collect::<String>(),
    );
    let rows = bed.run("@test_files --input in -- numbers").json();
    assert!(
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row["price"].as_f64())
            .eq(prices.iter().map(|price| price.parse().ok()))
    );
}

#[test]
fn free_form_rows_survive_each_format() {
    let bed = Bed::new();
    let rows = [
        json!({ "a": 1, "b": { "c": [1.5, null] }, "d": "x\n\"y\"" }),
        json!({ "a": null, "b": { "c": [] }, "d": "" }),
    ];
    bed.write("in", format!("{}\n{}\n", rows[0], rows[1]));
    let convert = |from: &str, to: &str, formats: &str| {
        _ = bed.run(&format!("@convert --input {from} --output {to} -- {formats}")).succeeds()
    };
    let parsed = |name| {
        Vec::from_iter(
            bed.output(name).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
        )
    };
    convert("in", "p", "jsonl parquet");
    convert("p", "from_p", "parquet jsonl");
    assert_eq!(parsed("from_p"), rows);
    convert("in", "c", "jsonl csv");
    convert("c", "from_c", "csv jsonl");
    assert_eq!(
        parsed("from_c")[0],
        json!({ "a": "1", "b": "{\"c\":[1.5,null]}", "d": "x\n\"y\"" })
    );
}

#[test]
fn parquet_is_exchanged_with_pyarrow_and_duckdb() {
    let bed = Bed::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/parquet_peers.py");
    let python = |arguments: &[&str]| {
        Process::start(bed.program(&tool("python")).arg(script).args(arguments)).wait()
    };
    let expected = python(&["write"]).json();
    assert_eq!(expected.as_array().unwrap().len(), 3000);
    for name in ["pyarrow.parquet", "duckdb.parquet"] {
        assert_eq!(
            bed.run(&format!("@test_files --input {name} -- parquet from=20000 splits=20001"))
                .json(),
            expected,
            "{name}"
        );
    }
    bed.run("@test_files --input pyarrow.parquet --output plain -- copy_parquet").succeeds();
    bed.run(
        "@test_files --input duckdb.parquet --output partitioned -- partition_parquet compress=zst",
    )
    .succeeds();
    for read in python(&["read"]).json().as_array().unwrap() {
        assert_eq!(*read, expected);
    }

    let numbers = |options: &str| {
        bed.run(&format!("@test_files --input pyarrow.parquet -- numbers format=parquet {options}"))
    };
    numbers("").fails_with(&["pyarrow.parquet, row 257", "`id` holds 256"]);
    assert_eq!(
        numbers("budget=2744").json()[3],
        json!({ "id": 3, "price": -99.97, "at": 1_700_000_003_000_003i64 })
    );
    bed.write("text.parquet", "not Parquet at all");
    bed.run("@test_files --input text.parquet -- parquet")
        .fails_with(&["not valid Parquet", "text.parquet"]);

    let remote = Bed::on_minio();
    remote.write("in.parquet", std::fs::read(bed.path("pyarrow.parquet")).unwrap());
    remote.run("@test_files --input %in.parquet --output %out -- copy_parquet").succeeds();
    assert_eq!(remote.files("out"), bed.files("plain"));
}
