//! Operators, caches, snapshots and shared values, in the real sandbox. Most scenarios check their
//! own results in `guests/src/bin/test_model.rs`.

use crate::harness::*;

fn scenario(line: &str) -> Outcome {
    Bed::new().run(&format!("@test_model {line}")).succeeds()
}

#[test]
fn random_pipelines_agree_with_plain_collections_on_any_number_of_slots() {
    let (bed, mut spilled) = (Bed::new(), 0);
    for seed in 0..setting("WASMGRID_PIPELINES", 28) {
        let [one, four] = [1, 4].map(|slots| {
            // A store each, or the second run would reuse the first's snapshots.
            let line = format!("run @test_pipelines --memory 12MiB --slots {slots} --store s{slots} --output o{slots} --overwrite -- {seed}");
            bed.wasmgrid(&line).succeeds()
        });
        assert!(one.stdout == four.stdout && bed.files("o1") == bed.files("o4"), "seed {seed}");
        spilled += usize::from(one.stderr.contains("\n  spilled "));
    }
    assert!(spilled >= 5, "only {spilled} pipelines spilled");
}

#[test]
fn empty_datasets_and_partitions_work_everywhere() {
    let bed = Bed::new();
    bed.run("@test_model --output out -- empty").succeeds();
    assert_eq!(bed.output("out"), "");
    assert_eq!(bed.run("@test_files --input out -- count").json(), 0);
}

#[test]
fn one_key_with_ten_times_the_memory_is_grouped_and_joined() {
    assert!(scenario("--memory 12MiB -- one_key 1300000").stderr.contains("spilled"));
}

#[test]
fn sorted_constant_and_tiny_inputs_sort_into_even_partitions() {
    scenario("-- even");
}

#[test]
fn no_two_tasks_draw_the_same_numbers() {
    scenario("--slots 3 -- entropy");
}

#[test]
fn each_partition_counts_once_in_an_accumulator_also_when_a_snapshot_is_reused() {
    let bed = Bed::new();
    for _ in 0..2 {
        assert!(
            bed.run("@test_model -- accumulators").succeeds().stderr.contains("\n  mapped: 1005\n")
        );
    }
    assert_eq!(
        bed.files("store/snapshots").keys().filter(|name| name.ends_with("/used")).count(),
        1
    );
}

#[test]
fn long_chains_of_maps_and_joins_stay_linear() {
    scenario("-- deep");
}

#[test]
fn counts_and_indices_pass_32_bits() {
    scenario("-- wide_counts");
}

#[test]
fn keys_mean_what_their_traits_say() {
    scenario("-- keys");
}

#[test]
fn a_snapshot_is_reused_exactly_when_nothing_has_changed() {
    for bed in Bed::both() {
        let run = |job: &str, arguments: &str, expected: &str| {
            let outcome =
                bed.run(&format!("{job} --input %in -- snapshots {arguments}")).succeeds();
            assert_eq!(outcome.stdout, format!("{expected} Some(2)\n"));
            (outcome.logged("computing the first"), outcome.logged("computing the second"))
        };
        // The sort reads its input twice: to sample it, and to shuffle it.
        let (computed, reused) = ((2, 2), (0, 0));
        bed.write("in", "b\na\n");
        assert_eq!(run("@test_model", "", r#"["a/2", "b/2"]"#), computed);
        assert_eq!(run("@test_model", "", r#"["a/2", "b/2"]"#), reused);
        assert_eq!(run("@test_model", "other", r#"["a/2", "b/2"]"#), computed);
        // A custom section makes it another component.
        std::fs::write(
            bed.path("changed.wasm"),
            [std::fs::read(job("test_model")).unwrap(), vec![0, 2, 1, b'x']].concat(),
        )
        .unwrap();
        assert_eq!(run("changed.wasm", "", r#"["a/2", "b/2"]"#), computed);
        bed.write("in", "c\na\n");
        assert_eq!(run("@test_model", "", r#"["a/2", "c/2"]"#), computed);

        for (name, mut bytes) in
            bed.files("store/snapshots").into_iter().filter(|(_, bytes)| bytes.len() > 100)
        {
            if !name.ends_with("manifest") {
                bytes[50] ^= 1;
                bed.write(&format!("store/snapshots/{name}"), bytes);
            }
        }
        if bed.minio.is_none() {
            assert_eq!(
                run("@test_model", "", r#"["a/2", "c/2"]"#),
                (0, 2),
                "a damaged snapshot is rebuilt"
            );
        }
        assert_eq!(run("@test_model", "", r#"["a/2", "c/2"]"#), reused);
    }
}

#[test]
fn types_that_postcard_cannot_carry_are_refused_by_name_and_work_as_json() {
    let bed = Bed::new();
    for name in ["Sparse", "Flat", "Untagged", "OneSided", "Value"] {
        bed.run(&format!("@test_model -- codec {name}"))
            .fails_with(&[&format!("::{name}`"), "`Json(...)`"]);
    }
    bed.run("@test_model -- codec Json").succeeds();
}

#[test]
fn broadcasts_reach_every_task_and_are_computed_once() {
    assert_eq!(scenario("--slots 3 --memory 128MiB -- shared").logged("computing"), 1);
}

#[test]
fn iterate_keeps_replicas_caches_prints_and_accumulators_in_step() {
    let (bed, printed) = (Bed::new(), "before\nround 0\nround 1\nround 2\nafter 30\n");
    assert_eq!(bed.run("@test_model -- iterate 30 100000").succeeds().stdout, printed);
    assert_eq!(
        Cluster::start(&bed, 2)
            .wasmgrid("submit @test_model -- iterate 30 100000")
            .succeeds()
            .stdout,
        printed
    );
}

#[test]
fn caches_and_shuffles_are_reused_until_they_are_let_go() {
    let bed = Bed::new();
    let cluster = Cluster::start(&bed, 2);
    let mut job = cluster.spawn("submit @test_model -- reuse");
    job.wait_to_print("dropped");
    wait_until("the shuffle to be deleted", || bed.is_clean());
    assert!(!job.has_ended(), "it went only with the job");
    let outcome = job.wait().succeeds();
    let runs =
        ["cached", "shuffled", "taken"].map(|name| outcome.logged(&format!("computing {name}")));
    assert_eq!(runs, [8, 4, 1]);
    assert!((1..400).contains(&outcome.logged("looking")), "a lookup reads one partition of 256");
}

#[test]
fn a_cache_larger_than_its_room_goes_on_to_disk() {
    let bed = Bed::new();
    bed.write(
        "points",
        (0..150_000)
            .map(|i| format!("{}\n", [(i * 7919 % 1000).to_string().as_str(); 16].join(",")))
            .collect::<String>(),
    );
    bed.run("@kmeans --input points --output expected --memory 32MiB").succeeds();
    let mut cluster = Cluster::start(&bed, 0);
    // A quarter of this holds less than the 19 MB of points.
    cluster.add_worker("--slots 1 --total-memory 48MiB");
    cluster.wasmgrid("submit @kmeans --id k --input points --output out --memory 32MiB").succeeds();
    assert_eq!(bed.files("out"), bed.files("expected"));
    let totals = &cluster.status("k")["totals"];
    assert!(totals["cache_hits"].as_u64().unwrap() > 15 * totals["cache_misses"].as_u64().unwrap());
}

#[test]
fn bad_records_fail_the_job_unless_a_budget_pays_for_them() {
    let bed = Bed::new();
    bed.write("in", "3\nx\n1\n\n2\n4\n5\n6\n7\n8\n");
    let run =
        |budget: &str| bed.run(&format!("@test_model --input in --output out -- budget {budget}"));
    run("").fails_with(&["invalid digit", "try_map at ", "in, line 2"]);
    run("1").fails_with(&["error budget of 1", "line 4"]);
    run("0.1").fails_with(&["error budget of 10%", "2 of 10 records"]);
    assert!(!bed.path("out").exists());
    let summary = run("2").succeeds().stderr;
    assert!(
        summary.contains("2 of 10 records") && summary.contains("in, line 2: invalid digit"),
        "{summary}"
    );
    assert_eq!(bed.output("out"), "1\n2\n3\n4\n5\n6\n7\n8\n");
}

#[test]
fn a_wide_shuffle_is_regrouped_into_few_requests() {
    for (writers, readers) in [(150, 150), (20, 2500)] {
        let summary = scenario(&format!("-- wide_shuffle {writers} {readers} 200000")).stderr;
        let requests = summary
            .split(" store requests")
            .next()
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .replace(',', "");
        assert!(requests.parse::<u32>().unwrap() < writers * readers / 8, "{summary}");
    }
}

#[test]
fn saved_records_are_read_back_only_as_their_own_type() {
    let bed = Bed::new();
    bed.run("@test_files --output saved -- save_records").succeeds();
    assert_eq!(bed.run("@test_files --input saved -- read_records").json(), 999_000);
    let both =
        ["(u64, Place { x: f64, tags: Vec<String> })", "(u64, Place { y: f64", "saved/part-0"];
    bed.run("@test_files --input saved -- read_other_records").fails_with(&both);
    let whole = bed.files("saved").remove("part-00003.records").unwrap();
    bed.write("saved/part-00003.records", &whole[..whole.len() - 16]);
    bed.run("@test_files --input saved -- read_records")
        .fails_with(&["cut short", "part-00003.records"]);
}
