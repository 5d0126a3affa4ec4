//! Workers that are not the plain binary of this machine.

use crate::harness::*;
use std::os::unix::fs::PermissionsExt;

/// Puts `script` in place of a program that may be running.
fn replace(bed: &Bed, program: &str, script: &str) {
    bed.write("script", format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(bed.path("script"), std::fs::Permissions::from_mode(0o755)).unwrap();
    std::fs::rename(bed.path("script"), bed.path(program)).unwrap();
}

fn tasks_done(cluster: &Cluster, field: &str, value: &str) -> u64 {
    let worker = cluster.workers().into_iter().find(|worker| worker["machine"][field] == value);
    worker.unwrap()["tasks_done"].as_u64().unwrap()
}

#[test]
fn a_worker_outlives_an_upgrade_of_its_file() {
    let bed = Bed::new();
    let mut cluster = Cluster::start(&bed, 0);
    std::fs::hard_link(BINARY, bed.path("installed")).unwrap();
    let mut worker = bed.program(bed.path("installed").to_str().unwrap());
    cluster.workers.push(Process::start(worker.args(["worker", "--coordinator", &cluster.url])));
    cluster.wait_for_workers(1);
    replace(&bed, "installed", "exit 1");
    assert!(cluster.wasmgrid("submit @many_tasks -- 100").succeeds().stdout.ends_with("4950\n"));
}

fn add_arm_worker(cluster: &mut Cluster) {
    const QEMU: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";
    let (bed, binary) = (cluster.bed, in_target("aarch64-unknown-linux-gnu/emulated/wasmgrid"));
    std::fs::hard_link(&binary, bed.path("arm")).unwrap();
    let words = bed.words(&format!(
        "{QEMU} {} worker --slots 1 --coordinator {}",
        bed.url("arm"),
        cluster.url
    ));
    cluster.workers.push(Process::start(bed.program(&words[0]).args(&words[1..])));
    cluster.wait_for_workers(cluster.workers.len());
    // The worker starts its own file for each job, and the kernel cannot run that without qemu.
    replace(bed, "arm", &format!("exec {QEMU} {binary} \"$@\""));
}

#[test]
#[ignore = "it needs a cross build: run scripts/checks/arm"]
fn arm_and_x86_workers_save_the_same_bytes() {
    let (bed, mut rng) = (Bed::new(), fastrand::Rng::with_seed(9));
    for file in 0..8 {
        let point = |_| {
            Vec::from_iter((0..16).map(|_| format!("{:.6}", rng.f64() * 100.0))).join(",") + "\n"
        };
        // Emulated floats are slow, so it takes empty lines to make each file a task.
        let lines = String::from_iter((0..2000).map(point)) + &"\n".repeat(3 << 20);
        bed.write(&format!("points/{file}.csv"), lines);
    }
    let (kmeans, nans) = ("@kmeans --input points --output", "@test_model --output");
    bed.run(&format!("{kmeans} centres-x86 --portable-floats")).succeeds();
    bed.run(&format!("{nans} nans-x86 --portable-floats -- nans")).succeeds();
    bed.run(&format!("{nans} native-x86 -- nans")).succeeds();

    let mut cluster = Cluster::start(&bed, 0);
    add_arm_worker(&mut cluster);
    cluster.wasmgrid(&format!("submit {kmeans} centres-arm --portable-floats")).succeeds();
    cluster.wasmgrid(&format!("submit {nans} nans-arm --portable-floats -- nans")).succeeds();
    cluster.wasmgrid(&format!("submit {nans} native-arm -- nans")).succeeds();
    assert!(bed.files("centres-arm") == bed.files("centres-x86"));
    assert!(bed.files("nans-arm") == bed.files("nans-x86"));
    assert!(bed.files("native-arm") != bed.files("native-x86"), "the NaNs do not differ at all");

    // With no option: the coordinator sees that its workers are mixed.
    cluster.add_worker("--slots 1");
    cluster.wait_for_workers(2);
    let done = || ["aarch64", "x86_64"].map(|cpu| tasks_done(&cluster, "cpu", cpu));
    for (line, name) in [
        (format!("{kmeans} centres-mixed"), "centres"),
        (format!("{nans} nans-mixed -- nans"), "nans"),
    ] {
        let before = done();
        cluster.wasmgrid(&format!("submit {line}")).succeeds();
        let [arm, x86] = [0, 1].map(|index| done()[index] - before[index]);
        println!("{name}: {arm} tasks on aarch64, and {x86} on x86-64");
        assert!(bed.files(&format!("{name}-mixed")) == bed.files(&format!("{name}-x86")));
        assert!(arm > 0 && x86 > 0 && (name == "nans" || x86 > arm));
    }
}
