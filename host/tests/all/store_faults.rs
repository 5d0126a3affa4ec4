//! A store that fails, lies and loses things.

use crate::grid::Reference;
use crate::harness::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

const STAGES: &str = "submit @test_faults --id j --output %out -- stages 0 1500";

#[test]
fn refusals_stalls_broken_connections_and_an_outage_change_nothing() {
    let mut bed = Bed::on_minio();
    let (reference, proxy) = (Reference::stages(&bed), Proxy::insert(&mut bed));
    let cluster = Cluster::start(&bed, 2);
    let mut job = cluster.spawn(STAGES);
    job.wait_to_print("submitted");
    let (mut rng, mut stalls) = (fastrand::Rng::with_seed(1), 0);
    let mut flaky = move |head: &str| match (rng.u8(..40), head.contains("\nrange: ")) {
        (0..2, _) => Fault::Refuse,
        (2..4, _) => Fault::Drop,
        (4, true) => Fault::CutShort,
        (5, true) if (stalls += 1, stalls <= 2).1 => Fault::Stall,
        _ => Fault::None,
    };
    let (outage, mut began) = (Duration::from_secs(setting("WASMGRID_OUTAGE_SECONDS", 3)), None);
    proxy.set(move |head| {
        began = began.or(head.contains("?uploads").then(Instant::now));
        if began.is_some_and(|began| began.elapsed() < outage) { Fault::Drop } else { flaky(head) }
    });
    reference.check(&bed, job);
}

#[test]
fn a_create_that_lands_but_reports_an_error_or_the_reverse_is_read_back() {
    for fault in [Fault::LandAndFail, Fault::FalseConflict] {
        let mut bed = Bed::on_minio();
        let (reference, proxy, faults) =
            (Reference::stages(&bed), Proxy::insert(&mut bed), Arc::new(AtomicU32::new(0)));
        let (counted, mut seen) = (faults.clone(), std::collections::HashSet::new());
        proxy.set(move |head| {
            let is_first_create = head.contains("if-none-match: *")
                && seen.insert(head.lines().next().map(String::from));
            if is_first_create {
                (counted.fetch_add(1, Ordering::SeqCst), fault).1
            } else {
                Fault::None
            }
        });
        let cluster = Cluster::start(&bed, 1);
        reference.check(&bed, cluster.spawn(STAGES));
        assert!(faults.load(Ordering::SeqCst) > 4);
    }
}

#[test]
fn a_worker_stores_its_runs_but_does_not_fetch_them_back() {
    let mut bed = Bed::on_minio();
    let (reference, proxy) = (Reference::stages(&bed), Proxy::insert(&mut bed));
    let requests = Arc::new([AtomicU32::new(0), AtomicU32::new(0)]);
    let counted = requests.clone();
    proxy.set(move |head| {
        let is_run = head.lines().next().is_some_and(|line| line.contains("/store/jobs/"));
        for (method, count) in ["PUT", "GET"].into_iter().zip(counted.iter()) {
            count.fetch_add((is_run && head.starts_with(method)).into(), Ordering::SeqCst);
        }
        Fault::None
    });
    let cluster = Cluster::start(&bed, 1);
    reference.check(&bed, cluster.spawn(STAGES));
    let [puts, gets] = requests.each_ref().map(|count| count.load(Ordering::SeqCst));
    assert!(puts > 0 && gets == 0, "{puts} runs written, and {gets} ranges fetched");
}

#[test]
fn damaged_and_missing_runs_are_rebuilt() {
    for bed in Bed::both() {
        let (reference, cluster) = (Reference::stages(&bed), Cluster::start(&bed, 2));
        let mut job = cluster.spawn(STAGES);
        job.wait_to_print("120000 ");
        for (index, (name, mut bytes)) in bed.files("store/jobs").into_iter().enumerate() {
            let (name, middle) = (format!("store/jobs/{name}"), bytes.len() / 2);
            // In many partitions, since the worker that wrote a run may read its own copy.
            bytes.iter_mut().skip(100).step_by(997).for_each(|byte| *byte ^= 1);
            match index % 5 {
                0 => bed.delete(&name),
                1 => _ = bed.write(&name, &bytes),
                2 => _ = bed.write(&name, &bytes[..middle]),
                3 => _ = bed.write(&name, ""),
                _ => {}
            }
        }
        let log = reference.check(&bed, job).stderr;
        assert!(
            log.contains("a block is damaged") && log.contains("missing or cut short"),
            "{log}"
        );
    }
}

#[test]
fn records_are_neither_lost_nor_doubled_when_a_rebuilt_task_deals_them_differently() {
    let bed = Bed::new();
    let mut job = bed.start("run @test_faults --store store --slots 1 -- impure");
    wait_until("two readers", || job.stderr().matches("reading").count() >= 2);
    let first = bed.files("store/jobs").into_keys().find(|name| name.contains("/1.")).unwrap();
    bed.delete(&format!("store/jobs/{first}"));
    job.wait_to_print("rebuilding task 1.");
    assert!(job.wait().succeeds().logged("reading") > 7, "the finished readers ran again");
}
