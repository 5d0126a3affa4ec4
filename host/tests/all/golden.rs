//! Files that released versions have stored, which must open for ever. Never change those in
//! `tests/golden`: give the format a new version, and add files beside them.

use crate::harness::*;
use wasmgrid::coordinator::{PostMortem, Segment};
use wasmgrid::encoding::Sealed;
use wasmgrid::scheduler::Snapshot;

pub fn files() -> Files {
    Bed::new().files(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/v1"))
}

fn bed_with(prefix: &str, make: fn() -> Bed) -> Bed {
    let bed = make();
    files()
        .iter()
        .filter(|(name, _)| name.starts_with(prefix))
        .for_each(|(name, bytes)| _ = bed.write(name, bytes));
    bed
}

/// Postcard is positional, so a changed type either fails to decode or encodes differently.
#[test]
fn the_log_manifests_and_failed_tasks_keep_their_layout() {
    fn check<T: Sealed>() {
        let own =
            Vec::from_iter(files().into_iter().filter(|(_, bytes)| bytes.starts_with(&T::MAGIC)));
        assert!(!own.is_empty());
        own.iter().for_each(|(name, bytes)| {
            assert!(T::unseal(bytes).unwrap().seal() == *bytes, "{name}")
        });
    }
    check::<Segment>();
    check::<Snapshot>();
    check::<PostMortem>();
}

#[test]
fn a_store_opens_with_its_unfinished_job_its_history_and_its_tokens() {
    let bed = bed_with("store/", Bed::on_minio);
    let cluster = Cluster::start_with(&bed, 0, "--tls");
    let token = String::from_utf8(files().remove("view-token").unwrap()).unwrap();
    let status = |job: &str| cluster.with_token(&token, &format!("status {job} --json")).json();
    let unfinished = status("unfinished");
    assert!(
        unfinished["job"]["state"] == "waiting"
            && unfinished["job"]["tasks_done"].as_u64() > Some(10),
        "{unfinished}"
    );
    assert_eq!(status("failed")["failure"]["message"], "cannot handle boom");
    assert!(cluster.wasmgrid("logs failed").succeeds().stdout.contains("about to fail"));
    assert_eq!(
        cluster.wasmgrid("wait snapshots").succeeds().stdout,
        "[\"a/2\", \"b/2\"] Some(2)\n"
    );
}

#[test]
fn saved_records_open() {
    assert_eq!(
        bed_with("records/", Bed::new).run("@test_files --input records -- read_records").json(),
        999_000
    );
}

#[test]
fn an_interrupted_commit_is_finished() {
    let bed = bed_with("interrupted/", Bed::new);
    let lapsed = std::time::SystemTime::UNIX_EPOCH;
    std::fs::File::open(bed.path("interrupted/_wasmgrid/claims/1"))
        .unwrap()
        .set_modified(lapsed)
        .unwrap();
    bed.run("@test_files --output interrupted -- save 1 x").fails_with(&["is not empty"]);
    assert_eq!(bed.output("interrupted"), "new0\nnew1\n");
}
