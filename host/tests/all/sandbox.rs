//! A job can hurt nothing but itself.

use crate::harness::*;

#[test]
fn guests_that_loop_grow_or_recurse_are_stopped_and_the_grid_lives_on() {
    let bed = Bed::new();
    let mut cluster = Cluster::start(&bed, 1);
    let cases: [(&str, &[&str]); 5] = [
        ("--timeout 1s -- loop", &["--timeout"]),
        ("--stall-timeout 1s -- loop", &["a task has read and written nothing", "--stall-timeout"]),
        ("--stall-timeout 1s -- main_loop", &["`main` has read and written nothing"]),
        ("--memory 32MiB -- grow", &["ran out of memory", "--memory of 32.0 MiB"]),
        ("-- recurse", &["stack", "recurse"]),
    ];
    for (line, parts) in cases {
        cluster.wasmgrid(&format!("submit @test_faults {line}")).fails_with(parts);
        assert_eq!(cluster.workers[0].children(), [0; 0], "its process is gone");
    }
    let flood = cluster.wasmgrid("submit @test_faults -- flood").succeeds().stderr;
    assert!(flood.contains("the log of one task is limited to 16.0 MiB") && flood.len() < 20 << 20);
    assert!(!cluster.coordinator.has_ended() && !cluster.workers[0].has_ended());
}

#[test]
fn a_guest_has_no_files_sockets_environment_or_terminal() {
    let outcome = Bed::new().run("@test_faults -- escape").succeeds();
    assert_eq!(outcome.logged("\u{fffd}[2Jnothing"), 4);
}

#[test]
fn all_that_a_guest_sends_is_checked() {
    let bed = Bed::new();
    let cluster = Cluster::start(&bed, 1);
    let cases = [
        ("cycle", "there is no node 1"),
        ("no_partitions", "a node has no partitions"),
        ("whole", "a whole parent is not stored"),
        ("span", "partitions that its node lacks"),
        ("output", "no such output"),
        ("extension", "not a possible extension"),
        ("shape", "shape"),
        ("partition", "wrote to partition"),
        ("stored", "does not depend on"),
        ("file", "does not depend on"),
        ("nested", "only `main` can do"),
        ("answer", "no such answer"),
        ("write", "only a task can do"),
        ("round", "outside its loop"),
    ];
    for (scenario, message) in cases {
        cluster
            .wasmgrid(&format!("submit @test_hostile --output out -- {scenario}"))
            .fails_with(&[message]);
    }
    assert!(!bed.path("out").exists());
    assert_eq!(cluster.wasmgrid("submit @many_tasks -- 4").json(), 6);
}

#[test]
fn limits_are_refused_by_name_under_a_cap_on_memory() {
    let bed = Bed::new();
    bed.write("line", "x".repeat(6 << 20));
    std::fs::File::create(bed.path("huge.wasm")).unwrap().set_len(300 << 20).unwrap();
    let cases = [
        ("@test_faults -- actions", "`job.iterate`"),
        ("@test_faults -- partitions", "partitions is over the limit of 1000000"),
        (
            "@test_files --input line -- lines from=1 splits=1",
            "partitions is over the limit of 1000000",
        ),
        ("@test_faults -- nodes", "plan is over the limit of 1000000"),
        ("@test_faults --memory 16MiB -- record", "a quarter of --memory"),
        ("@test_files --memory 16MiB --input line -- count", "a quarter of --memory"),
        ("@test_faults -- collect", "over the limit of 1.0 GiB"),
        ("@test_faults --memory 1KiB", "--memory must be between"),
        ("huge.wasm", "over the limit of 256.0 MiB"),
    ];
    for (line, message) in cases {
        // This counts writable memory, and not the address space that an instance reserves.
        let mut capped = bed.program("sh");
        capped
            .args(["-c", "ulimit -d 2500000 && exec \"$@\"", "sh", BINARY, "run", "--slots", "2"])
            .args(bed.words(line));
        Process::start(&mut capped).wait().fails_with(&[message]);
    }
}

#[test]
fn a_job_cannot_reach_beyond_its_inputs() {
    let bed = Bed::new();
    bed.write("in/a.txt", "mine\n");
    bed.write("in/b.key", "secret\n");
    bed.write("in2/secret", "secret\n");
    bed.write("config/token", TOKEN);
    let read = |place: &str, path: &str| {
        bed.run(&format!("@test_files --input {place} -- lines path={path}"))
    };
    for path in ["../in2/secret", "..", "a/../../in2", &bed.url("in2")] {
        read("in", path).fails_with(&["not a path below the input"]);
    }
    read("in/*.txt", "b.key").fails_with(&["no file matches"]);
    read("in/a.txt", "b.key").fails_with(&["no file matches"]);
    std::os::unix::fs::symlink("a.txt", bed.path("in/inside.txt")).unwrap();
    assert_eq!(read("in/*.txt", "").json(), serde_json::json!(["mine", "mine"]));
    for (target, link, path) in
        [("../in2/secret", "in/file", "file"), ("../in2", "in/folder", "folder/secret")]
    {
        std::os::unix::fs::symlink(target, bed.path(link)).unwrap();
        read("in", path).fails_with(&["leads out of the input"]);
    }
    std::os::unix::fs::symlink("store", bed.path("alias")).unwrap();
    for place in ["store", "store/components", "alias", "config/token", "in/../config", ".", "s*"] {
        read(place, "").fails_with(&["out of any job's reach"]);
    }
    bed.run("@test_files --output store/log -- save 1 x").fails_with(&["out of any job's reach"]);
}
