//! The `map-reduce` worlds, and the projects of each language.

use crate::harness::*;
use std::net::TcpListener;

const EXAMPLES: [&str; 4] = ["wordcount_python", "wordcount_js", "wordcount_c", "wordcount_wit"];
/// What the languages' own ideas of white space and line ends differ on.
const AWKWARD: &str =
    "\u{feff}a\u{a0}b\tc\x0cd\x0be\r\n\n \u{2028}f\u{85}g\x1ch\ri 𝄞 \u{feff}j\0k __proto__";

#[test]
fn every_language_gives_the_counts_of_the_sdk() {
    let mut saved = std::collections::BTreeMap::new();
    for bed in Bed::both() {
        bed.write("in/a.txt", prose(7, 20_000));
        bed.write("in/b.txt", AWKWARD);
        bed.write("in/empty.txt", "");
        bed.run("@wordcount --input %in --output %sdk").succeeds();
        let cluster = bed.minio.is_some().then(|| Cluster::start(&bed, 2));
        for name in EXAMPLES {
            let line = format!("@{name} --input %in --output %{name}");
            cluster
                .as_ref()
                .map_or_else(
                    || bed.run(&line),
                    |cluster| cluster.wasmgrid(&format!("submit {line}")),
                )
                .succeeds();
            assert!(bed.sorted_output(name) == bed.sorted_output("sdk"), "{name}");
            assert!(*saved.entry(name).or_insert(bed.files(name)) == bed.files(name), "{name}");
        }
        assert!(bed.is_clean());
    }
}

#[test]
fn spills_and_keys_larger_than_a_batch_change_nothing() {
    let bed = Bed::new();
    let (long, hot) = ("x".repeat(300_000), "hot ".repeat(1000) + "\n");
    let text = format!("{long} {long}\n{}{}{long}\n", prose(8, 10_000), hot.repeat(1500));
    bed.write("in", &text);
    for name in EXAMPLES {
        let summary = bed
            .run(&format!("@{name} --input in --output {name} --memory 16MiB"))
            .succeeds()
            .stderr;
        assert!(bed.sorted_output(name) == word_counts(&text), "{name}");
        // The others combine the hot key's values before the shuffle.
        assert!(name != "wordcount_wit" || summary.contains("\n  spilled "), "{summary}");
    }
}

#[test]
fn values_keep_the_order_of_the_input_through_combining_and_spilling() {
    let (bed, mut rng) = (Bed::new(), fastrand::Rng::with_seed(3));
    let mut counts = std::collections::BTreeMap::<String, u32>::new();
    for file in 0..3 {
        let lines = (0..400_000).map(|_| {
            let key = format!("k{}", rng.u32(..1_000_000) >> (rng.u32(..3) * 10));
            let count = counts.entry(key.clone()).or_default();
            *count += 1;
            format!("{key} {count}\r\n")
        });
        bed.write(&format!("in{}/{file}", file / 2), lines.collect::<String>());
    }
    let line = "@test_batches --input in0 --input in1 --memory 16MiB --output";
    bed.run(&format!("{line} one --slots 1")).succeeds();
    bed.run(&format!("{line} many --slots 3")).succeeds();
    let expected = Vec::from_iter(counts.iter().map(|(key, count)| format!("{key}\t1-{count}")));
    assert!(bed.sorted_output("one") == expected);
    assert!(bed.files("one") == bed.files("many"));
}

#[test]
fn a_wrong_component_or_batch_is_refused_by_name() {
    let bed = Bed::new();
    bed.write("in", "a 1\na 2\n");
    let renamed = |from: &str, to: &str| {
        let mut bytes = std::fs::read(job("wordcount_wit")).unwrap();
        for at in Vec::from_iter(memchr::memmem::find_iter(&bytes, from)) {
            bytes[at..][..to.len()].copy_from_slice(to.as_bytes());
        }
        bed.write(&format!("{to}.wasm"), bytes)
    };
    let cluster = Cluster::start(&bed, 0);
    let submit = |component: String| {
        cluster.wasmgrid(&format!("submit {component} --input in --output out"))
    };
    submit(renamed("reduce", "reduct")).fails_with(&["does not export `reduce`"]);
    submit(renamed("counts", "totals"))
        .fails_with(&["export `reduce` must be `func(groups, bool)", "totals"]);
    assert_eq!(cluster.wasmgrid("jobs --json").json(), serde_json::json!([]));

    for (line, part) in [
        ("--output out -- lengths", "do not add up"),
        ("--output out -- count", "0 values for 2 keys"),
        ("--output out -- combine", "0 values for 1 keys"),
        ("--output out -- index", "nowhere"),
        ("", "exactly 1 --output"),
    ] {
        bed.run(&format!("@test_batches --input in {line}")).fails_with(&[part]);
    }
    assert!(!bed.path("out").exists());
}

fn path() -> String {
    format!("{}:{}", tool(""), env!("PATH"))
}

/// A new project named `job`, with the test's own functions in place of the word count.
struct Project(Bed);

impl Project {
    fn new(language: &str, file: &str) -> Self {
        let bed = Bed::new();
        bed.wasmgrid(&format!("new job --lang {language}")).succeeds();
        let own = format!("{}/tests/guests/{language}/{file}", env!("CARGO_MANIFEST_DIR"));
        std::fs::copy(own, bed.path("job").join(file)).unwrap();
        bed.write("in", "fox a\nboom b\nfox é\nfox c\n");
        Self(bed)
    }

    fn run(&self, arguments: &str) -> Outcome {
        self.run_as("job", arguments)
    }

    fn run_as(&self, job: &str, arguments: &str) -> Outcome {
        let mut command = self.0.command(&format!(
            "run {job} --store store --input in --output out --overwrite -- {arguments}"
        ));
        Process::start(command.env("PATH", path())).wait()
    }

    fn names_what_to_install(&self, advice: &str) {
        Process::start(self.0.command("build job").env("PATH", "")).wait().fails_with(&[advice]);
    }

    /// Runs it with the port of a listener, which it must not reach.
    fn try_to_escape(&self, job: &str) -> Outcome {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let outcome =
            self.run_as(job, &format!("escape {}", listener.local_addr().unwrap().port()));
        assert!(listener.accept().is_err());
        outcome
    }

    fn joins_values_and_names_its_failures(&self, exception: &str, file: &str) {
        self.run("join").succeeds();
        assert_eq!(self.0.output("out"), "boom\tB\nfox\tA,É,C\n");
        let message = format!("{exception}: cannot handle boom");
        self.run("fail_in_map").fails_with(&[&message, file, "check", "in, line 2"]);
        self.run("fail_in_finish").fails_with(&[&message, file, "check", "the key \"boom\""]);
        self.run("bad_key").fails_with(&["the key 7 is not a string", "in, line 1"]);
    }
}

#[test]
fn a_python_project() {
    let project = Project::new("python", "job.py");
    let bed = &project.0;
    project.names_what_to_install("pip install componentize-py");

    bed.write("shouting.py", "shout = str.upper\n");
    bed.write(
        "shouting-1.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: shouting\nVersion: 1\n",
    );
    bed.write(
        "shouting-1.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    bed.write("shouting-1.dist-info/RECORD", "");
    let zip =
        bed.words("-m zipfile -c shouting-1-py3-none-any.whl shouting.py shouting-1.dist-info");
    Process::start(bed.program(&tool("python")).args(zip)).wait().succeeds();
    bed.write("job/requirements.txt", "--no-index\n../shouting-1-py3-none-any.whl\n");

    project.joins_values_and_names_its_failures("ValueError", "job.py");
    project.try_to_escape("job").succeeds();
    assert_eq!(bed.output("out"), format!("refused\t{}\n", ["X"; 16].join(",")));
}

#[test]
fn a_javascript_project() {
    let project = Project::new("js", "job.js");
    project.names_what_to_install("npm install");
    project.0.write(
        "job/node_modules/shouting/package.json",
        r#"{"type": "module", "main": "index.js"}"#,
    );
    project.0.write(
        "job/node_modules/shouting/index.js",
        "export const shout = (text) => text.toUpperCase();",
    );

    project.joins_values_and_names_its_failures("RangeError", ".js");
    project.run("bad_value").fails_with(&["must be plain JSON"]);
    project.try_to_escape("job").fails_with(&["not a function"]);

    // jco's default engine has `fetch`, and so imports `wasi:http`.
    let line = "componentize glue.js --wit wit --world-name map-combine-reduce --bundle --bundle-config target/bundle.mjs --disable fetch-event --out ../http.wasm";
    let mut jco = project.0.program(&tool("jco"));
    jco.args(line.split(' ')).current_dir(project.0.path("job")).env("PATH", path());
    Process::start(&mut jco).wait().succeeds();
    project.try_to_escape("http.wasm").fails_with(&["jobs have no network"]);
}

#[test]
fn a_c_project() {
    let project = Project::new("c", "job.c");
    project.names_what_to_install("apt-get install clang");
    project.run("count").succeeds();
    assert_eq!(project.0.output("out"), "in\t4\n");
    project.run("fail_in_map").fails_with(&[
        "cannot handle boom",
        "in map at job.c:",
        "in, line 2",
    ]);
    project.run("abort").fails_with(&["crash"]);
    project.run("line_feed").fails_with(&["has a line feed", r#""a\nb""#]);
}
