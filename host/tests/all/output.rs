//! Outputs appear whole or not at all, on a directory and on MinIO.

use crate::harness::*;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

const OLD: &str = "old0\nold1\nold2\nold3\nold4\nold5\nold6\nold7\n";

fn save(bed: &Bed, options: &str, arguments: &str) -> Outcome {
    bed.run(&format!("@test_files --output %out {options} -- {arguments}"))
}

/// The library that watches a process's changes to files.
fn watcher() -> &'static str {
    static BUILT: OnceLock<String> = OnceLock::new();
    BUILT.get_or_init(|| {
        let (source, library) = (
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/watch_files.rs"),
            concat!(env!("CARGO_TARGET_TMPDIR"), "/watch_files.so"),
        );
        Process::start(std::process::Command::new("rustc").args([
            "--edition=2024",
            "--crate-type=cdylib",
            source,
            "-o",
            library,
        ]))
        .wait()
        .succeeds();
        library.into()
    })
}

#[test]
fn an_output_is_replaced_only_on_request_and_only_by_a_job_that_succeeds() {
    for bed in Bed::both() {
        save(&bed, "", "save 8 old").succeeds();
        save(&bed, "", "save 2 new").fails_with(&["out is not empty", "--overwrite"]);
        save(&bed, "--overwrite", "save 2 new fail=1").fails_with(&["failing on purpose"]);
        save(&bed, "--overwrite", "save 2 new twice=1").fails_with(&["saves to", "twice"]);
        assert_eq!(bed.output("out"), OLD);
        save(&bed, "--overwrite", "save 2 new").succeeds();
        assert_eq!(bed.output("out"), "new0\nnew1\n");
        assert!(bed.is_clean());
    }
}

#[test]
fn files_that_are_not_parts_are_never_deleted() {
    for bed in Bed::both() {
        let own = ["README", "part-list.txt", "notes/part-00000", "date=1/notes.txt"];
        own.iter().for_each(|name| _ = bed.write(&format!("out/{name}"), "mine"));
        save(&bed, "--overwrite", "save 1 new").succeeds();
        save(&bed, "--overwrite", "partitioned new 1").succeeds();
        let files = bed.files("out");
        assert!(
            own.iter().all(|name| files[*name] == b"mine") && files.len() == own.len() + 2,
            "{:?}",
            files.keys()
        );
    }
}

#[test]
fn an_output_that_overlaps_an_input_is_refused_before_anything_runs() {
    for bed in Bed::both() {
        bed.write("data/in/a.txt", "a\n");
        for places in [
            "--input %data --output %data/out",
            "--input %data/in --output %data",
            "--input %data/* --output %data/out",
        ] {
            let outcome = bed
                .run(&format!("@test_files {places} --overwrite -- save 1 new"))
                .fails_with(&["overlaps the input", "snapshot"]);
            assert_eq!((outcome.stdout.as_str(), bed.files("data").len()), ("", 1));
        }
        bed.run("@test_files --output %x --output %x/y -- save 1 new").fails_with(&["overlap"]);
        bed.run("@wordcount --input %data/in/*.txt --output %data/in/counts").succeeds();
        bed.run("@wordcount --input %data/in --output %data/in2").succeeds();
    }
}

#[test]
fn overwriting_replaces_only_the_partitions_written_and_keys_stay_inside() {
    for bed in Bed::both() {
        save(&bed, "", "partitioned old 1,2,../../up,/é%,").succeeds();
        save(&bed, "--overwrite", "partitioned new 2,3").succeeds();
        let names = [
            "_SUCCESS",
            "date=%2F%C3%A9%25",
            "date=..%2F..%2Fup",
            "date=",
            "date=1",
            "date=2",
            "date=3",
        ];
        assert_eq!(
            Vec::from_iter(
                bed.files("out").keys().map(|name| name.trim_end_matches("/part-00000"))
            ),
            names
        );
        assert_eq!(bed.output("out"), "old\nold\nold\nold\nnew\nnew\n");
        save(&bed, "--overwrite", "save 1 flat").succeeds();
        assert_eq!(bed.output("out"), "flat0\n");
    }
}

#[test]
fn a_large_part_goes_up_in_several_pieces() {
    let bed = Bed::on_minio();
    save(&bed, "", "save 1 a-line-of-some-length repeat=1000000").succeeds();
    assert!(bed.output("out") == "a-line-of-some-length0\n".repeat(1_000_000));
}

/// Overwrites eight parts by two, killing the job at each step in turn until it gets through.
fn kill_at_every_step(bed: &Bed, killed_run: impl Fn(u32, &mut std::process::Command) -> Outcome) {
    let (mut kept_old, mut rolled_forward) = (0, 0);
    for step in 0.. {
        if bed.files("out").get("part-00000").is_none_or(|first| first != b"old0\n") {
            save(bed, "--overwrite", "save 8 old").succeeds();
        }
        if killed_run(
            step,
            &mut bed.command(
                "run @test_files --slots 1 --store %store --output %out --overwrite -- save 2 new",
            ),
        )
        .code
            == Some(0)
        {
            break;
        }
        let files = bed.files("out");
        let parts: Vec<u8> = files
            .iter()
            .filter(|(name, _)| name.starts_with("part-"))
            .flat_map(|(_, bytes)| bytes.clone())
            .collect();
        assert!(
            !files.contains_key("_SUCCESS") || parts == OLD.as_bytes() || parts == b"new0\nnew1\n",
            "step {step}: {:?}",
            files.keys()
        );
        // Any later run finishes or clears what the killed one left.
        bed.run("@many_tasks -- 1").succeeds();
        match bed.output("out").as_str() {
            OLD => kept_old += 1,
            "new0\nnew1\n" => rolled_forward += 1,
            other => panic!("step {step} left {other:?}"),
        }
    }
    assert!(kept_old >= 2 && rolled_forward >= 4, "{kept_old} and {rolled_forward}");
}

#[test]
fn a_kill_at_any_step_leaves_one_whole_generation_in_a_directory() {
    kill_at_every_step(&Bed::new(), |step, command| {
        Process::start(command.env("LD_PRELOAD", watcher()).env("WATCH_KILL_AT", step.to_string()))
            .wait()
    });
}

#[test]
fn a_kill_at_any_step_leaves_one_whole_generation_on_minio() {
    let mut bed = Bed::on_minio();
    let proxy = Proxy::insert(&mut bed);
    kill_at_every_step(&bed, |step, command| {
        let changes = Arc::new(AtomicU32::new(0));
        let counted = changes.clone();
        proxy.set(move |head| {
            let is_change = !head.starts_with("GET") && !head.starts_with("HEAD");
            if counted.fetch_add(is_change.into(), Ordering::SeqCst) + u32::from(is_change) > step {
                Fault::Stall
            } else {
                Fault::None
            }
        });
        let mut run = Process::start(command);
        wait_until("the step", || run.has_ended() || changes.load(Ordering::SeqCst) > step);
        if !run.has_ended() {
            run.signal(libc::SIGSTOP);
            run.signal_children(libc::SIGKILL);
            run.signal(libc::SIGKILL);
        }
        let outcome = run.wait();
        proxy.set(|_| Fault::None);
        outcome
    });
}

#[test]
fn an_output_whose_commit_is_unfinished_is_not_read() {
    for bed in Bed::both() {
        bed.write("out/part-00000", "half\n");
        bed.write("out/_wasmgrid/intent", "…");
        bed.run("@test_files --input %out -- count").fails_with(&["commit has not finished"]);
    }
}

#[test]
fn of_jobs_that_race_for_an_output_one_writes_it() {
    for bed in Bed::both() {
        let start = |name| {
            bed.start(&format!("run @test_files --store %store --output %out --overwrite -- save 3 {name} pause=2500"))
        };
        let mut first = start("first");
        first.wait_to_print("saved");
        start("second").wait().fails_with(&["is writing to", "out"]);
        first.wait().succeeds();
        assert_eq!(bed.output("out"), "first0\nfirst1\nfirst2\n");

        let names = ["a", "b", "c", "d"];
        let outcomes = names.map(start).map(Process::wait);
        let winners: Vec<_> = names
            .iter()
            .zip(outcomes)
            .filter(|(_, outcome)| outcome.code == Some(0))
            .map(|(name, _)| format!("{name}0\n{name}1\n{name}2\n"))
            .collect();
        assert!(winners.contains(&bed.output("out")), "{winners:?}");
    }
}

#[test]
fn an_interrupted_run_cleans_up() {
    for bed in Bed::both() {
        let mut run =
            bed.start("run @test_faults --slots 2 --store %store --output %out -- stages 200 0");
        run.wait_to_print("reduce 3");
        run.signal(libc::SIGINT);
        assert_eq!(run.wait().fails_with(&["interrupted"]).code, Some(4));
        assert!(bed.files("out").is_empty() && !bed.path("out").exists() && bed.is_clean());
    }
}

/// A power cut keeps only what was synced. On S3, an acknowledged write is durable.
#[test]
fn outputs_snapshots_and_the_log_are_synced_before_success() {
    let bed = Bed::new();
    bed.write("in", "a\nb\n");
    let watched = |line: &str| {
        Process::start(
            bed.command(line).env("LD_PRELOAD", watcher()).env("WATCH_LOG", bed.path("changes")),
        )
    };
    watched("run @test_files --store store --output out -- save 3 x").wait().succeeds();
    watched("run @test_model --store store --input in -- snapshots").wait().succeeds();
    watched("coordinator --store store --listen 127.0.0.1:0").wait_to_print("http://");

    let log = std::fs::read_to_string(bed.path("changes")).unwrap();
    let changes: Vec<Vec<&str>> = log.lines().map(|line| line.split(' ').collect()).collect();
    let is_synced =
        |path: &str, among: &[Vec<&str>]| among.iter().any(|change| change[..] == ["fsync", path]);
    for kind in ["/out/part-", "/out/_SUCCESS", "/store/snapshots/", "/store/log/"] {
        let published: Vec<_> = changes
            .iter()
            .enumerate()
            .filter(|(_, change)| change.get(2).is_some_and(|to| to.contains(kind)))
            .collect();
        assert!(!published.is_empty(), "nothing in {kind}");
        for (at, change) in published {
            let (directory, _) = change[2].rsplit_once('/').unwrap();
            assert!(
                is_synced(change[1], &changes[..at]) && is_synced(directory, &changes[at..]),
                "{change:?}"
            );
        }
    }
}
