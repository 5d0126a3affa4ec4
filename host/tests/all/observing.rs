//! Finding out why a job failed or is slow.

use crate::harness::*;

#[test]
fn a_panic_is_reported_with_its_source_and_input_and_rerun_shows_it_again() {
    let (bed, lines) = (Bed::new(), setting("WASMGRID_LINES", 2_000_000) as usize);
    bed.write("in/a", "fine\n");
    bed.write("in/b", "fine\n".repeat(lines / 4 * 3) + "boom\n" + &"fine\n".repeat(lines / 4));
    let report = [
        "cannot handle boom",
        "source: panic at host/tests/guests/src/bin/test_faults.rs:",
        &format!("in/b, line {}", lines / 4 * 3 + 1),
        "test_faults::check",
    ];
    let failure = bed
        .run("@test_faults --input in --output out -- panic")
        .fails_with(&[&report[..], &["worker: "]].concat());
    assert_eq!(failure.logged("about to fail on boom"), 1, "it is not tried again");
    let rerun = failure.stderr.split("wasmgrid ").last().unwrap().lines().next().unwrap();
    assert!(bed.wasmgrid(rerun).fails_with(&report).stderr.starts_with("about to fail on boom\n"));
    assert!(!bed.path("out").exists());
}

#[test]
fn a_panic_in_a_batch_names_the_file_and_no_innocent_line() {
    let bed = Bed::new();
    bed.write("lines.txt", "fine\nboom\n".to_string() + &"fine\n".repeat(1000));
    for step in ["route", "reduce"] {
        let run = bed.run(&format!("@test_faults --input lines.txt -- panic_in_batch {step}"));
        let report = run.fails_with(&["cannot handle boom", "lines.txt"]).stderr;
        assert!(!report.contains("lines.txt, line"), "{report}");
    }
}

#[test]
fn rerun_has_the_shuffle_and_the_answers_that_the_task_had() {
    let bed = Bed::on_minio();
    let cluster = Cluster::start(&bed, 2);
    cluster
        .wasmgrid("submit @test_faults --id j -- panic_late")
        .fails_with(&["wasmgrid rerun j 3."]);
    let task = &cluster.status("j")["failure"]["task"][0];
    cluster
        .wasmgrid(&format!("rerun j {}.{}", task["stage"], task["index"]))
        .fails_with(&["cannot handle <b>boom</b>"]);
    cluster.wasmgrid("rerun j 1.0").fails_with(&["the task that is kept"]);
    assert!(
        cluster
            .wasmgrid("logs j")
            .succeeds()
            .stdout
            .contains(&format!("[task 3.{}] about to fail", task["index"]))
    );
    assert_eq!(
        cluster.wasmgrid("logs j --follow --json").json()["text"],
        "about to fail on <b>boom</b>"
    );
}

#[test]
fn status_points_at_the_task_with_the_hot_key() {
    let bed = Bed::new();
    let cluster = Cluster::start(&bed, 2);
    cluster.wasmgrid("submit @test_faults --id j -- hot_key").succeeds();
    let (status, text) = (cluster.status("j"), cluster.wasmgrid("status j").succeeds().stdout);
    let advice = format!("task 2.{} of sum at", status["stages"][1]["slowest"]["index"]);
    assert!(
        text.contains(&advice)
            && text
                .contains("hot key in group_by_key at host/tests/guests/src/bin/test_faults.rs:"),
        "{text}"
    );
    let metrics = cluster.http("GET /metrics", &[&format!("Authorization: Bearer {TOKEN}")]);
    let written = format!(
        "wasmgrid_task_shuffle_written_bytes_total {}\n",
        status["totals"]["shuffle_written_bytes"]
    );
    assert!(metrics.contains("wasmgrid_workers 2\n") && metrics.contains(&written), "{metrics}");
    assert!(
        cluster.wasmgrid("jobs").stdout.contains("succeeded")
            && cluster.wasmgrid("workers").stdout.contains("w1")
    );
}

#[test]
fn help_has_examples_and_shells_get_completions() {
    let bed = Bed::new();
    assert!(bed.wasmgrid("--help").succeeds().stdout.contains("Examples:"));
    assert!(bed.wasmgrid("completions bash").succeeds().stdout.contains("--overwrite"));
}
