//! Workers and coordinators that die, freeze, leave and disagree.

use crate::harness::*;
use std::time::{Duration, Instant};

/// What the `stages` scenario prints and saves when nothing goes wrong.
pub struct Reference {
    stdout: String,
    files: Files,
}

impl Reference {
    pub fn of(line: &str, bed: &Bed) -> Self {
        let stdout = bed
            .wasmgrid(&format!(
                "run --store reference-store --overwrite --output %reference {line}"
            ))
            .succeeds()
            .stdout;
        Self { stdout, files: bed.files("reference") }
    }

    pub fn stages(bed: &Bed) -> Self {
        let reference = Self::of("@test_faults -- stages 0 0", bed);
        assert!(
            reference.stdout.starts_with("120000 ")
                && reference.stdout.ends_with("Some(120000) Some(120000)\n")
        );
        reference
    }

    /// The job has given the same bytes in `out`, and left nothing else.
    #[track_caller]
    pub fn check(&self, bed: &Bed, job: Process) -> Outcome {
        let outcome = job.wait().succeeds();
        assert_eq!(outcome.stdout, self.stdout);
        wait_until("leftovers to go", || {
            bed.is_clean() && bed.files("out").len() == self.files.len()
        });
        assert!(bed.files("out") == self.files, "the bytes differ");
        outcome
    }
}

fn stages(cluster: &Cluster, nap: u32, pause: u32) -> Process {
    cluster.spawn(&format!("submit @test_faults --id j --output %out -- stages {nap} {pause}"))
}

fn started(outcome: &Outcome, stage: &str) -> usize {
    (0..12).map(|partition| outcome.logged(&format!("] {stage} {partition}"))).sum()
}

#[test]
fn killing_one_of_three_workers_redoes_only_its_running_tasks() {
    // The first worker has the driver too.
    for victim in 0..2 {
        let bed = Bed::new();
        let (reference, mut cluster) = (Reference::stages(&bed), Cluster::start(&bed, 3));
        let job = stages(&cluster, 200, 0);
        cluster.wait_for_tasks("j", 6);
        cluster.workers.remove(victim);
        let outcome = reference.check(&bed, job);
        assert!(outcome.stderr.contains(&format!("the worker w{victim} was lost")));
        // One was in its slot, and one may still have been writing.
        assert!(
            started(&outcome, "map") <= 14 && started(&outcome, "reduce") == 12,
            "{}",
            outcome.stderr
        );
        let stages = cluster.status("j")["stages"].as_array().unwrap().clone();
        assert_eq!(
            cluster.status("j")["job"]["tasks_done"],
            stages.iter().map(|stage| stage["tasks"].as_u64().unwrap()).sum::<u64>()
        );
    }
}

#[test]
fn a_lost_cache_is_rebuilt_and_a_lost_driver_prints_nothing_twice() {
    let bed = Bed::new();
    let (reference, mut cluster) = (Reference::stages(&bed), Cluster::start(&bed, 2));
    let mut job = stages(&cluster, 0, 1500);
    job.wait_to_print("120000 ");
    cluster.workers.clear();
    job.wait_to_print("waiting for a worker: none is connected");
    assert_eq!(cluster.status("j")["job"]["state"], "waiting");
    cluster.add_worker("");
    assert_eq!(started(&reference.check(&bed, job), "map"), 12);
    assert_eq!(cluster.status("j")["totals"]["cache_misses"], 24);
}

#[test]
fn a_frozen_worker_that_wakes_after_the_job_changes_nothing() {
    for bed in Bed::both() {
        let (reference, cluster) = (Reference::stages(&bed), Cluster::start(&bed, 2));
        let mut job = stages(&cluster, 150, 0);
        job.wait_to_print("reduce 2");
        cluster.workers[1].freeze(true);
        wait_until("the job to end", || job.has_ended());
        cluster.wait_for_workers(1);
        cluster.workers[1].freeze(false);
        cluster.wait_for_workers(2);
        reference.check(&bed, job);
    }
}

#[test]
fn a_second_attempt_overtakes_a_slow_worker() {
    let bed = Bed::new();
    let cluster = Cluster::start(&bed, 2);
    let job = cluster.spawn("submit @test_faults --id j -- naps 8 200");
    cluster.wait_for_tasks("j", 2);
    cluster.workers[1].signal_children(libc::SIGSTOP);
    let outcome = job.wait().succeeds();
    assert!(
        !outcome.stderr.contains("[grid]"),
        "nothing was given up for lost: {}",
        outcome.stderr
    );
}

#[test]
fn a_draining_worker_finishes_its_tasks_and_leaves() {
    let bed = Bed::new();
    let (reference, mut cluster) = (Reference::stages(&bed), Cluster::start(&bed, 2));
    let job = stages(&cluster, 100, 0);
    cluster.wait_for_tasks("j", 3);
    let leaving = cluster.workers.remove(0);
    leaving.signal(libc::SIGTERM);
    leaving.wait().succeeds();
    assert_eq!(started(&reference.check(&bed, job), "map"), 12);
}

#[test]
fn a_killed_coordinator_resumes_without_redoing_finished_stages() {
    for bed in Bed::both() {
        let (reference, mut cluster) = (Reference::stages(&bed), Cluster::start(&bed, 2));
        let mut job = stages(&cluster, 200, 0);
        job.wait_to_print("reduce 5");
        let restarted = Instant::now();
        cluster.restart_coordinator();
        wait_until("tasks to run again", || cluster.wasmgrid("logs j").stdout.contains("reduce"));
        println!("tasks ran again {:?} after the kill", restarted.elapsed());
        assert_eq!(started(&reference.check(&bed, job), "map"), 12);

        cluster.restart_coordinator();
        wait_until("history to load", || {
            cluster.wasmgrid("jobs --json").json()[0]["state"] == "succeeded"
        });
        let again = reference.check(&bed, stages(&cluster, 200, 0));
        assert!(
            cluster.workers().iter().all(|worker| worker["tasks_done"] == 0),
            "it ran twice: {again:?}"
        );
        cluster
            .wasmgrid("submit @test_faults --id j -- naps 1 1")
            .fails_with(&["belongs to a different job"]);
    }
}

#[test]
fn a_newer_coordinator_fences_the_older() {
    for bed in Bed::both() {
        let (reference, older) = (Reference::stages(&bed), Cluster::start(&bed, 1));
        let mut job = stages(&older, 100, 0);
        job.wait_to_print("map 3");
        let newer = Cluster::start(&bed, 1);
        older.coordinator.wait().fails_with(&["a newer coordinator has taken over"]);
        reference.check(&bed, newer.spawn("wait j"));
    }
}

#[test]
fn wait_tells_a_failed_job_from_a_cancelled_one_and_a_lost_connection() {
    let bed = Bed::new();
    let cluster = Cluster::start(&bed, 2);
    assert_eq!(
        cluster
            .wasmgrid("submit @test_faults --id late --detach --timeout 1s -- naps 1 60000")
            .succeeds()
            .stdout,
        "late\n"
    );
    assert_eq!(
        cluster.wasmgrid("wait late").fails_with(&["longer than its --timeout of 1s"]).code,
        Some(1)
    );
    let mut job = cluster.spawn("submit @test_faults --id j --output out -- stages 100 0");
    job.wait_to_print("reduce 2");
    assert_eq!(cluster.wasmgrid("cancel j").succeeds().stdout, "j cancelled\n");
    assert_eq!(job.wait().fails_with(&["cancelled by root"]).code, Some(4));
    assert!(bed.is_clean() && !bed.path("out").exists());
    cluster.wasmgrid("wait absent").fails_with(&["there is no job absent"]);

    let mut job = cluster.spawn("submit @test_faults --reconnect-for 300ms -- naps 99 500");
    job.wait_to_print("nap ");
    cluster.coordinator.signal(libc::SIGKILL);
    assert_eq!(job.wait().fails_with(&["cannot reach"]).code, Some(3));
}

#[test]
fn jobs_share_the_slots() {
    let bed = Bed::new();
    let cluster = Cluster::start(&bed, 2);
    let mut long = cluster.spawn("submit @test_faults --id long -- naps 2000 50");
    cluster.wait_for_tasks("long", 2);
    cluster.wasmgrid("submit @test_faults -- naps 10 50").succeeds();
    assert!(!long.has_ended());
    assert!(cluster.workers().iter().all(|worker| worker["running"].as_u64() <= Some(2)));
}

#[test]
fn tasks_go_only_where_their_memory_fits() {
    let bed = Bed::new();
    let mut cluster = Cluster::start(&bed, 0);
    cluster.add_worker("--total-memory 512MiB");
    let mut job = cluster.spawn("submit @test_faults --memory 1GiB -- naps 4 1");
    job.wait_to_print("waiting for a worker with 1.5 GiB of memory");
    cluster.add_worker("--total-memory 2GiB");
    job.wait().succeeds();
    assert_eq!(
        Vec::from_iter(cluster.workers().iter().map(|worker| worker["tasks_done"].clone())),
        [0, 4]
    );
}

/// Starts a worker that sees a small, empty file system in place of one of the bed's directories.
fn add_worker_without(cluster: &mut Cluster, directory: &str) {
    let (bed, name) = (cluster.bed, format!("without-{directory}"));
    std::fs::create_dir_all(bed.path(directory)).unwrap();
    let script =
        r#"mount -t tmpfs -o size=8m none "$0" && ln -s "$1" "$0/compiled" && shift && exec "$@""#;
    let mut command = bed.program("unshare");
    command
        .args(["-rm", "sh", "-c", script])
        .arg(bed.path(directory))
        .arg(bed.path("cache/compiled").canonicalize().unwrap());
    cluster.workers.push(Process::start(command.args([
        BINARY,
        "worker",
        "--slots",
        "1",
        "--name",
        &name,
        "--coordinator",
        &cluster.url,
    ])));
}

#[test]
fn a_worker_that_does_not_share_the_store_an_input_or_an_output_is_refused_by_name() {
    let (bed, text) = (Bed::new(), prose(1, 100_000));
    bed.write("inputs/text", &text);
    let mut cluster = Cluster::start(&bed, 0);
    add_worker_without(&mut cluster, "store");
    cluster
        .workers
        .remove(0)
        .wait()
        .fails_with(&["without-store is refused", "not the coordinator's store"]);
    for directory in ["inputs", "outputs"] {
        cluster.workers.clear();
        cluster.wait_for_workers(0);
        add_worker_without(&mut cluster, directory);
        cluster.wait_for_workers(1);
        let submit = "submit @sort --input inputs/text --output outputs/sorted --overwrite";
        cluster
            .wasmgrid(submit)
            .fails_with(&["not shared with this worker", &format!("without-{directory}")]);
        cluster.add_worker("--slots 1");
        cluster.wait_for_workers(2);
        assert!(
            cluster
                .wasmgrid(submit)
                .succeeds()
                .stderr
                .contains(&format!("refusing the worker without-{directory}"))
        );
        assert_eq!(bed.output("outputs/sorted").len(), text.len());
    }
}

#[test]
fn a_full_disk_costs_only_the_jobs_that_need_it_and_leads_to_quarantine() {
    let bed = Bed::new();
    let mut cluster = Cluster::start(&bed, 0);
    add_worker_without(&mut cluster, "cache");
    cluster.wait_for_workers(1);
    cluster
        .wasmgrid("submit @test_faults --memory 16MiB -- spill")
        .fails_with(&["No space left", "without-cache"]);
    cluster.wasmgrid("submit @test_faults -- naps 2 1").succeeds();

    // Drivers go to the first worker that a job has not refused.
    let mut cluster = Cluster::start(&bed, 0);
    bed.write("inputs/text", "a\n");
    add_worker_without(&mut cluster, "inputs");
    cluster.wait_for_workers(1);
    cluster.add_worker("");
    cluster.wait_for_workers(2);
    for _ in 0..3 {
        cluster.wasmgrid("submit @top_words --input inputs/text").succeeds();
    }
    assert_eq!(cluster.workers()[0]["state"], "quarantined");
}

#[test]
fn a_task_that_keeps_killing_its_process_fails_only_its_job() {
    let bed = Bed::new();
    let mut cluster = Cluster::start(&bed, 0);
    cluster.add_worker("--slots 2");
    let mut bystander = cluster.spawn("submit @test_faults -- naps 30 100");
    bystander.wait_to_print("nap ");
    let (innocent, mut killer) =
        (cluster.workers[0].children(), cluster.spawn("submit @test_faults -- loop"));
    wait_until("the job to give up", || {
        std::thread::sleep(Duration::from_millis(300));
        cluster.workers[0]
            .children()
            .into_iter()
            .filter(|pid| !innocent.contains(pid))
            .for_each(|pid| signal(pid, libc::SIGKILL));
        killer.has_ended()
    });
    killer.wait().fails_with(&["the job's process died", "SIGKILL"]);
    bystander.wait().succeeds();
}

#[test]
fn different_versions_say_what_to_upgrade() {
    let bed = Bed::new();
    let cluster = Cluster::start(&bed, 0);
    let bearer = format!("Authorization: Bearer {TOKEN}");
    assert!(
        cluster
            .http("GET /api/link", &[&bearer, "wasmgrid-protocol: 0"])
            .ends_with("upgrade this wasmgrid")
    );
    assert!(
        cluster
            .http("GET /api/jobs", &[&bearer, "wasmgrid-protocol: 999"])
            .ends_with("upgrade the coordinator")
    );
    drop(cluster);

    let with_wit = |version: &[u8; 5]| {
        let mut component = std::fs::read(job("many_tasks")).unwrap();
        for at in Vec::from_iter(memchr::memmem::find_iter(&component, "grid/engine@0.1.0")) {
            component[at + 12..at + 17].copy_from_slice(version);
        }
        bed.write("other.wasm", component);
        bed.run("other.wasm -- 3")
    };
    assert_eq!(with_wit(b"0.1.7").json(), 3);
    with_wit(b"0.9.0").fails_with(&["version 0.9.0 of the WIT", "upgrade"]);

    let (name, mut segment) = bed.files("store/log").pop_first().unwrap();
    segment[4] = 99;
    let end = segment.len() - 4;
    let checksum = crc32fast::hash(&segment[..end]);
    segment[end..].copy_from_slice(&checksum.to_le_bytes());
    bed.write(&format!("store/log/{name}"), segment);
    bed.wasmgrid("coordinator --store store --listen 127.0.0.1:0")
        .fails_with(&["format version 99", "upgrade wasmgrid"]);
}

#[test]
fn gc_deletes_what_is_older_than_its_retention() {
    let bed = Bed::new();
    bed.write("in", "a\nb\n");
    let cluster = Cluster::start(&bed, 1);
    cluster.wasmgrid("submit @test_model --input in -- snapshots").succeeds();
    cluster.wasmgrid("submit @test_faults -- panic_late").fails_with(&["boom"]);
    assert!(!bed.is_clean(), "the failed task's input is kept");
    assert!(
        cluster
            .wasmgrid("gc")
            .succeeds()
            .stdout
            .starts_with("deleted 0 jobs, 0 snapshots and 0 components")
    );
    let running = cluster.spawn("submit @test_faults --id j -- naps 20 100");
    cluster.wait_for_tasks("j", 1);
    assert!(
        cluster
            .wasmgrid("gc --keep 0s")
            .succeeds()
            .stdout
            .starts_with("deleted 2 jobs, 2 snapshots and 1 components")
    );
    running.wait().succeeds();
    assert!(bed.is_clean() && bed.files("store/snapshots").is_empty());
    bed.wasmgrid("gc --store in").fails_with(&["in"]);
}

/// Memory is for `WASMGRID_JOBS_IN_A_ROW=1000` to show. Open files must be flat in any run.
#[test]
fn many_small_jobs_leave_no_open_files_behind() {
    let bed = Bed::new();
    bed.write("in", prose(1, 100));
    let cluster = Cluster::start(&bed, 2);
    let usage = |process: &Process| {
        let resident = std::fs::read_to_string(format!("/proc/{}/statm", process.pid())).unwrap();
        let files = std::fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().count();
        (files, resident.split(' ').nth(1).unwrap().parse::<u64>().unwrap() / 256)
    };
    let all = || [&cluster.coordinator, &cluster.workers[0], &cluster.workers[1]].map(usage);
    let before = all();
    for batch in 0..setting("WASMGRID_JOBS_IN_A_ROW", 40) / 20 {
        let jobs = Vec::from_iter((0..20).map(|i| {
            cluster.spawn(&format!("submit @wordcount --input in --output out{i} --overwrite"))
        }));
        jobs.into_iter().for_each(|job| _ = job.wait().succeeds());
        println!("after {} jobs, (files, MiB): {:?}", 20 * (batch + 1), all());
    }
    // The first child of a worker opens the files with which it waits for all.
    wait_until("files to close", || {
        all().iter().zip(before).all(|(now, before)| now.0 <= before.0 + 3)
    });
    wait_until("the log to shrink", || bed.files("store/log").len() <= 3);
}
