//! Kills and freezes workers and the coordinator at random. `scripts/chaos` runs this many times.

use crate::examples::{edges, lines};
use crate::grid::Reference;
use crate::harness::*;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const JOBS: [&str; 3] =
    ["@sort --input text", "@pagerank --input edges", "@test_faults -- stages 20 0"];

/// Returns the faults that struck while the job ran.
fn run(seed: u64, bed: &Bed, reference: &Reference) -> u64 {
    let (mut rng, mut cluster) = (fastrand::Rng::with_seed(seed), Cluster::start(bed, 3));
    let mut job = cluster.spawn(&format!(
        "submit --id j{seed} --overwrite --output out {}",
        JOBS[seed as usize % 3]
    ));
    job.wait_to_print("submitted");
    let mut faults = 0;
    // Bounded, because a job rightly gives up on a task that is struck again and again.
    while faults < 4
        && (std::thread::sleep(Duration::from_millis(rng.u64(5..120))), !job.has_ended()).1
    {
        let (victim, nap) = (rng.usize(..3), Duration::from_millis(rng.u64(..600)));
        match rng.u8(..6) {
            0 | 1 => {
                cluster.workers.remove(victim);
                cluster.add_worker("--slots 1");
            }
            2 => cluster.restart_coordinator(),
            3 if faults > 0 => cluster.workers[victim].signal_children(libc::SIGKILL),
            choice => {
                let frozen =
                    if choice == 4 { &cluster.coordinator } else { &cluster.workers[victim] };
                frozen.freeze(true);
                std::thread::sleep(nap);
                frozen.freeze(false);
            }
        }
        faults += 1;
    }
    reference.check(bed, job);
    faults
}

#[test]
fn every_run_gives_the_bytes_of_one_without_faults() {
    let (runs, next, faults) =
        (setting("WASMGRID_CHAOS_RUNS", 6), AtomicU64::new(0), AtomicU64::new(0));
    let lane = || {
        let bed = Bed::new();
        bed.write("text", prose(1, 300_000));
        bed.write("edges", lines(edges(400_000, 60_000), |(from, to)| format!("{from} {to}")));
        let references = JOBS.map(|job| Reference::of(job, &bed));
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst))
            .take_while(|&seed| seed < runs)
        {
            println!("seed {seed}");
            faults.fetch_add(run(seed, &bed, &references[seed as usize % 3]), Ordering::SeqCst);
        }
    };
    std::thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(lane)));
    println!("{runs} runs, {faults:?} faults");
    assert!(faults.into_inner() >= runs, "the jobs ended before much went wrong");
}
