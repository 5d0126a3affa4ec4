//! Finding files and reading them right.

use crate::harness::*;
use serde_json::{Value, json};

fn read(bed: &Bed, place: &str, arguments: &str) -> Outcome {
    bed.run(&format!("@test_files --input {place} -- {arguments}"))
}

/// The records of a file, which must be the same at every split size.
fn at_every_split(bed: &Bed, format: &str, contents: impl AsRef<[u8]>, options: &str) -> Value {
    bed.write("file", &contents);
    read(bed, "%file", &format!("{format} splits={} {options}", contents.as_ref().len())).json()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn every_split_size_gives_the_same_text_csv_and_json_lines() {
    let bed = Bed::new();
    for seed in 0..setting("WASMGRID_SEEDS", 12) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut field = |pieces: &[&str]| {
            (0..rng.usize(..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>()
        };
        let (mark, end) =
            (["", "\u{feff}"][seed as usize % 2], ["\n", "\r\n"][seed as usize / 2 % 2]);

        let lines: Vec<String> = (0..6)
            .map(|_| field(&["a", "é", "語", "🦀", " ", "long stretch"]))
            .chain(["last".into()])
            .collect();
        assert_eq!(
            at_every_split(&bed, "lines", mark.to_string() + &lines.join(end), ""),
            json!(lines)
        );

        let rows: Vec<[String; 2]> = (0..5)
            .map(|i| [field(&["a", "é", ",", "\"", "\n", "\r\n", "\",\n"]), i.to_string()])
            .collect();
        let csv: String =
            rows.iter().map(|[x, y]| format!("\"{}\",{y}{end}", x.replace('"', "\"\""))).collect();
        let objects = Value::from_iter(rows.iter().map(|[x, y]| json!({ "x": x, "y": y })));
        assert_eq!(at_every_split(&bed, "csv", format!("{mark}x,y{end}{csv}"), ""), objects);

        let jsonl: String = objects
            .as_array()
            .unwrap()
            .iter()
            .map(|object| format!("{object}{end}{end}"))
            .collect();
        assert_eq!(at_every_split(&bed, "jsonl", mark.to_string() + &jsonl, ""), objects);
    }
    assert_eq!(at_every_split(&bed, "fixed", "abcdefghi", ""), json!([b"abc", b"def", b"ghi"]));
}

#[test]
fn splits_and_blocks_fall_inside_long_lines_and_quoted_fields() {
    for bed in Bed::both() {
        let note = |id: usize| {
            if id.is_multiple_of(300) {
                format!("{id},\"\"x\n").repeat(id * 40)
            } else {
                "plain".into()
            }
        };
        bed.write(
            "in/a.csv",
            "id,note\n".to_string()
                + &(0..1500).map(|id| format!("{id},\"{}\"\n", note(id))).collect::<String>(),
        );
        bed.write("in/b.csv", "note,id\nlast,1500\n");
        let rows = read(&bed, "%in", "csv from=99998 splits=100000").json();
        assert_eq!(rows.as_array().unwrap().len(), 1501, "each file's header is dropped once");
        assert_eq!(rows[1200]["note"], note(1200).replace("\"\"", "\""));
        bed.write("long", format!("a\n{}\nb", "é".repeat(700_000)));
        assert_eq!(
            read(&bed, "%long", "lines from=200000 splits=200001").json(),
            json!(["a", "é".repeat(700_000), "b"])
        );
    }
}

#[test]
fn line_ends_make_the_right_number_of_records() {
    for bed in Bed::both() {
        for (contents, lines) in [
            ("a", json!(["a"])),
            ("a\n", json!(["a"])),
            ("a\n\n", json!(["a", ""])),
            ("", json!([])),
            ("\u{feff}", json!([])),
        ] {
            assert_eq!(at_every_split(&bed, "lines", contents, ""), lines);
        }
    }
}

#[test]
fn byte_order_marks_and_named_encodings_give_the_same_records() {
    let (bed, text, lines) = (Bed::new(), "Ċafé\r\n\u{a0a}b\n", json!(["Ċafé", "\u{a0a}b"]));
    for contents in [
        format!("\u{feff}{text}").into_bytes(),
        utf16(text, u16::to_le_bytes),
        utf16(text, u16::to_be_bytes),
    ] {
        assert_eq!(at_every_split(&bed, "lines", contents, "encoding=latin1"), lines);
    }
    assert_eq!(
        at_every_split(&bed, "csv", utf16("a\tb\r\n1\té\r\n", u16::to_le_bytes), ""),
        json!([{ "a": "1", "b": "é" }])
    );
    assert_eq!(
        at_every_split(&bed, "csv", b"\xe9,b\n\x80,2\n3,4\n", "encoding=windows-1252"),
        json!([{ "é": "€", "b": "2" }, { "é": "3", "b": "4" }])
    );
}

#[test]
fn bytes_that_are_not_text_are_named_or_replaced() {
    let bed = Bed::new();
    assert_eq!(
        at_every_split(&bed, "lines", b"a\nb\xffc\n", "lossy=1"),
        json!(["a", "b\u{fffd}c"])
    );
    read(&bed, "file", "lines").fails_with(&["file, line 2", "not valid UTF-8", "Input::encoding"]);
    read(&bed, "file", "lines encoding=klingon")
        .fails_with(&["`klingon` is not a known text encoding"]);
    bed.write("large", [prose(1, 60_000).as_bytes(), b"\xc3\n"].concat());
    read(&bed, "large", "count").fails_with(&["large, line 60001"]);
    read(&bed, "file", "fixed").succeeds();
    bed.write("file", "abcd");
    read(&bed, "file", "fixed").fails_with(&["ends with 1 bytes", "file"]);
}

#[test]
fn compressed_files_give_all_their_members_and_are_refused_if_cut_short() {
    let bed = Bed::new();
    for extension in ["gz", "zst", "bz2", "xz", "lz4"] {
        bed.run(&format!(
            "@test_files --output {extension} -- save 2 line repeat=50000 compress={extension}"
        ))
        .succeeds();
        let members: Vec<u8> = bed
            .files(extension)
            .into_iter()
            .filter(|(name, _)| name.ends_with(extension))
            .flat_map(|(_, bytes)| bytes)
            .collect();
        let name = format!("both.{}", extension.to_uppercase());
        bed.write(&name, &members);
        assert_eq!(read(&bed, &name, "count").json(), 100_000);
        for cut in [1, 4, 8, members.len() / 4, members.len() / 2 - 3] {
            bed.write(&name, &members[..members.len() - cut]);
            read(&bed, &name, "count").fails_with(&[&name, "cut short"]);
        }
    }
}

#[test]
fn directories_and_globs_skip_hidden_files_and_take_odd_names() {
    for bed in Bed::both() {
        let names = ["a b.txt", "data#1", "sub/100%25.txt", "sub/[é].log"];
        names
            .iter()
            .chain(&["_SUCCESS", ".hidden", "_tmp/x.txt", "sub/.x.txt"])
            .for_each(|name| _ = bed.write(&format!("in/{name}"), name));
        bed.write("in2/other.txt", "other");
        let found =
            |place: &str, path: &str| read(&bed, place, &format!("paths path={path}")).json();
        let all = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!([name, name])));
        assert_eq!(found("%in", ""), all(&names));
        assert_eq!(found("%in/*.txt", ""), all(&names[..1]));
        assert_eq!(found("%in/**/*.txt", ""), all(&[names[0], names[2]]));
        assert_eq!(found("%in", "sub"), all(&names[2..]));
        assert_eq!(found("%in", "s*/*.log"), all(&names[3..]));
        assert_eq!(found("%in", "sub/[é].log"), all(&names[3..]));
        assert_eq!(found("%in/.hidden", ""), all(&[".hidden"]));
        assert_eq!(found("%in", "_SUCCESS"), all(&["_SUCCESS"]));
        assert_eq!(read(&bed, "%in", "side path=data#1").json(), "data#1");
        assert_eq!(read(&bed, "%in2", "whole").json(), json!([["other.txt", b"other"]]));

        read(&bed, "%absent", "lines").fails_with(&["absent does not exist"]);
        read(&bed, "%in/*.csv", "lines").fails_with(&["no file matches", "in/*.csv"]);
        read(&bed, "%in", "lines path=absent").fails_with(&["no file matches", "in/absent"]);
        bed.write("bare/.keep", "");
        read(&bed, "%bare", "lines").fails_with(&["bare has no files"]);
    }
}

#[test]
fn thousands_of_tiny_files_are_packed_into_a_few_tasks() {
    for (bed, files) in Bed::both().zip([3000, 300]) {
        (0..files).for_each(|i| _ = bed.write(&format!("in/{}/{i}", i % 7), "line\n"));
        let printed = read(&bed, "%in", "count").succeeds().stdout;
        let (partitions, count) = printed.split_once(" partitions\n").unwrap();
        assert!(
            partitions.parse::<u32>().unwrap() <= 16 && count == format!("{files}\n"),
            "{printed}"
        );
    }
}

#[test]
fn an_input_that_changes_under_the_job_is_noticed() {
    for bed in Bed::both() {
        let changes: [&dyn Fn(); 3] =
            [&|| _ = bed.write("in/a", "c\nd\n"), &|| _ = bed.write("in/a", "a\nb\nc\n"), &|| {
                bed.delete("in/a")
            }];
        for change in changes {
            bed.write("in/a", "a\nb\n");
            let mut job =
                bed.start("run @test_files --store %store --input %in -- count pause=1500");
            job.wait_to_print("partitions");
            change();
            job.wait().fails_with(&["input changed", "in/a"]);
        }
    }
}

#[test]
fn s3_credentials_come_from_a_profile_and_their_absence_is_a_clear_error() {
    let bed = Bed::on_minio();
    bed.write("in", "a\n");
    let without_keys = |profile: &str| {
        let mut command = bed.command("run @test_files --input %in -- count");
        command
            .env_remove("AWS_ACCESS_KEY_ID")
            .env_remove("AWS_SECRET_ACCESS_KEY")
            .env("AWS_PROFILE", profile);
        Process::start(&mut command).wait()
    };
    let profiles = "[good]\naws_access_key_id=testkey\naws_secret_access_key=testsecret\n[wrong]\naws_access_key_id=a\naws_secret_access_key=b\n[default]\n";
    std::fs::write(bed.path("aws-credentials"), profiles).unwrap();
    assert_eq!(without_keys("good").json(), 1);
    without_keys("wrong").fails_with(&["s3://bucket/in", "403"]);
    without_keys("default").fails_with(&["no AWS credentials", "AWS_PROFILE"]);
    bed.wasmgrid("run @test_files --input s3://absent/in -- count")
        .fails_with(&["s3://absent/in", "NoSuchBucket"]);
    Bed::new()
        .wasmgrid("run @test_files --input s3://bucket/in -- count")
        .fails_with(&["s3://bucket/in", "refused"]);
}
