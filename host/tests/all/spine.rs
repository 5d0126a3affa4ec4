//! One job, end to end: alone, on a cluster, from a new project, and with bad input.

use crate::harness::*;

#[test]
fn top_words_prints_the_ranking() {
    let bed = Bed::new();
    bed.write("in", "red fox red hen\nred owl\nfox naps\n");
    let ranking = bed.wasmgrid("run @top_words --input in").succeeds().stdout;
    assert_eq!(ranking, "red : 3\nfox : 2\nhen : 1\nnaps : 1\nowl : 1\n");
}

#[test]
fn a_cluster_writes_the_same_bytes_as_run_on_a_directory_and_on_minio() {
    let text = prose(1, 150_000);
    let mut results = Vec::new();
    for bed in Bed::both() {
        bed.write("in/a.txt", &text);
        bed.run("@wordcount --input %in --output %alone --slots 3").succeeds();
        let cluster = Cluster::start(&bed, 2);
        cluster.wasmgrid("submit @wordcount --input %in --output %together").succeeds();
        assert_eq!(bed.sorted_output("together"), word_counts(&text));
        assert!(cluster.workers().iter().all(|worker| worker["tasks_done"].as_u64() > Some(0)));
        assert!(bed.is_clean());
        results.extend([bed.files("alone"), bed.files("together")]);
    }
    assert!(results.iter().all(|files| *files == results[0]));
}

#[test]
fn closures_travel_by_replay() {
    let bed = Bed::new();
    let rounds = "round 0\nround 1\nround 2\nround 3\n";
    assert_eq!(bed.run("@test_model --slots 4 -- replay").succeeds().stdout, rounds);
    assert_eq!(
        Cluster::start(&bed, 3).wasmgrid("submit @test_model -- replay").succeeds().stdout,
        rounds
    );
}

#[test]
fn bad_input_gives_one_message_and_no_output() {
    let bed = Bed::new();
    bed.write("in", "fine\nboom\n");
    bed.write("full/notes.txt", "mine");
    bed.write("core.wasm", b"\0asm\x01\0\0\0");
    bed.write("cut.wasm", &std::fs::read(job("wordcount")).unwrap()[..50_000]);
    let cases: [(&str, &[&str]); 10] = [
        ("@wordcount --input nowhere --output out", &["nowhere does not exist"]),
        ("@wordcount --output out", &["needs at least 1 --input"]),
        ("@wordcount --input in --output full", &["full is not empty", "--overwrite"]),
        ("@wordcount --input in --output core.wasm", &["is a file"]),
        ("absent.wasm --input in --output out", &["absent.wasm"]),
        ("in --input in --output out", &["not a WebAssembly component"]),
        ("cut.wasm --input in --output out", &["cut.wasm"]),
        ("core.wasm --input in --output out", &["core module"]),
        ("@test_command --input in --output out", &["another world", "wasi:cli/run"]),
        (
            "@test_faults --input in --output out -- panic",
            &["cannot handle boom", "test_faults.rs:", "in, line 2"],
        ),
    ];
    for (line, parts) in cases {
        assert_eq!(bed.run(line).fails_with(parts).code, Some(1));
        assert!(!bed.path("out").exists(), "{line}");
    }
    assert_eq!(bed.files("full").into_keys().collect::<Vec<_>>(), ["notes.txt"]);

    let submit = "submit @wordcount --input in --output out";
    let unreachable = bed
        .wasmgrid(&format!("{submit} --coordinator 127.0.0.1:1"))
        .fails_with(&["cannot reach the coordinator at http://127.0.0.1:1"]);
    assert_eq!(unreachable.code, Some(3));
    bed.wasmgrid("worker --coordinator 127.0.0.1:1 --reconnect-for 200ms")
        .fails_with(&["cannot reach"]);
    let cluster = Cluster::start(&bed, 1);
    cluster.with_token("another-token-entirely", submit).fails_with(&["refused the token"]);
    cluster.with_token("another-token-entirely", "worker").fails_with(&["refused the token"]);
    assert!(!bed.path("out").exists());
}

#[test]
fn a_new_project_runs_and_passes_its_own_test() {
    let bed = Bed::new();
    // Outside the checkout, whose own cargo settings must not help it.
    let outside = tempfile::tempdir().unwrap();
    let project = outside.path().join("hello").display().to_string();
    let with_cargo = |command: &mut std::process::Command| {
        let output = command
            .env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/new"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    bed.wasmgrid(&format!("new {project}")).succeeds();
    bed.wasmgrid(&format!("new {project}")).fails_with(&["already exists"]);
    with_cargo(&mut bed.command(&format!("run {project} --input {project}/data --output out")));
    assert_eq!(bed.sorted_output("out"), ["fox\t2", "hen\t1", "naps\t1", "owl\t1", "red\t3"]);
    assert!(with_cargo(&mut bed.command(&format!("build {project}"))).ends_with("/hello.wasm\n"));
    assert!(
        with_cargo(bed.program("cargo").arg("test").current_dir(&project)).contains("1 passed")
    );
}
