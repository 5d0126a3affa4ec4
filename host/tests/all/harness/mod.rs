//! A scratch directory for each test, and the processes that run in it.

mod cluster;
mod isolated;
mod process;
mod proxy;
mod s3;

pub use cluster::Cluster;
pub use isolated::isolated;
pub use process::{Outcome, Process, signal};
pub use proxy::{Fault, Proxy};
pub use s3::{KEY, Minio, SECRET};

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const TOKEN: &str = "a-token-for-the-tests";
pub const BINARY: &str = env!("CARGO_BIN_EXE_wasmgrid");

/// Paths below a directory, and contents.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn in_target(path: &str) -> String {
    let path = Path::new(BINARY).ancestors().nth(2).unwrap().join(path);
    assert!(path.exists(), "{} is missing: run the tests with scripts/test", path.display());
    path.display().to_string()
}

/// The component of an example or a test guest.
pub fn job(name: &str) -> String {
    in_target(&format!("wasm32-wasip2/job/{name}.wasm"))
}

/// A program that `scripts/test` has installed.
pub fn tool(name: &str) -> String {
    in_target(&format!("tools/bin/{name}"))
}

/// A number from the environment, for runs longer than CI's.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(
            started.elapsed() < Duration::from_secs(setting("WASMGRID_PATIENCE", 120)),
            "timed out waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// One test's world. Relative paths in its commands lie in its directory.
pub struct Bed {
    directory: tempfile::TempDir,
    pub minio: Option<Arc<Minio>>,
    /// Where commands send S3 requests. With no MinIO it is a loopback port that refuses them.
    pub endpoint: String,
}

impl Bed {
    pub fn new() -> Self {
        Self {
            directory: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            minio: None,
            endpoint: "http://127.0.0.1:1".into(),
        }
    }

    /// A bed whose places are in a bucket.
    pub fn on_minio() -> Self {
        let minio = Minio::start();
        Self { endpoint: minio.endpoint.clone(), minio: Some(Arc::new(minio)), ..Self::new() }
    }

    pub fn both() -> impl Iterator<Item = Self> {
        [Self::new, Self::on_minio].into_iter().map(|make| make())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The URL of a place: in the bucket, or else in the directory.
    pub fn url(&self, name: &str) -> String {
        if self.minio.is_some() {
            format!("s3://{}/{name}", s3::BUCKET)
        } else {
            self.path(name).display().to_string()
        }
    }

    /// Writes a file to a place, and returns its URL.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        match &self.minio {
            Some(minio) => minio.put(name, contents.as_ref()),
            None => {
                std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
                std::fs::write(self.path(name), contents).unwrap();
            }
        }
        self.url(name)
    }

    pub fn delete(&self, name: &str) {
        match &self.minio {
            Some(minio) => minio.delete(name),
            None => std::fs::remove_file(self.path(name)).unwrap(),
        }
    }

    /// Every file below a place, hidden ones too.
    pub fn files(&self, name: &str) -> Files {
        if let Some(minio) = &self.minio {
            return minio.files(name);
        }
        let entries = walkdir::WalkDir::new(self.path(name))
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        let below = |path: &Path| path.strip_prefix(self.path(name)).unwrap().display().to_string();
        entries
            .filter_map(|entry| Some((below(entry.path()), std::fs::read(entry.path()).ok()?)))
            .collect()
    }

    /// The text of a committed output that has nothing else in it.
    #[track_caller]
    pub fn output(&self, name: &str) -> String {
        let mut files = self.files(name);
        let success: serde_json::Value =
            serde_json::from_slice(&files.remove("_SUCCESS").expect("_SUCCESS")).unwrap();
        let listed = files
            .iter()
            .map(|(name, bytes)| serde_json::json!({ "name": name, "size": bytes.len() }));
        assert_eq!(success["files"], serde_json::Value::from_iter(listed));
        String::from_utf8(files.into_values().flatten().collect()).unwrap()
    }

    #[track_caller]
    pub fn sorted_output(&self, name: &str) -> Vec<String> {
        let mut lines: Vec<String> = self.output(name).lines().map(String::from).collect();
        lines.sort();
        lines
    }

    /// Whether no job has left runs in the store, or uploads in the bucket.
    pub fn is_clean(&self) -> bool {
        self.files("store/jobs").is_empty()
            && self.minio.as_ref().is_none_or(|minio| minio.open_uploads() == 0)
    }

    /// A program with this bed's environment, and no way to any real credentials or service.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("AWS_") || name.starts_with("WASMGRID_"))
        {
            command.env_remove(name);
        }
        // Compiled code is shared, since each test would otherwise compile the same components.
        let (cache, compiled) =
            (self.path("cache"), Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled"));
        [&cache, &compiled].into_iter().for_each(|path| std::fs::create_dir_all(path).unwrap());
        let _ = std::os::unix::fs::symlink(compiled, cache.join("compiled"));
        command
            .current_dir(self.path(""))
            .env("WASMGRID_CACHE_DIR", cache)
            .env("WASMGRID_CONFIG_DIR", self.path("config"));
        command
            .env("AWS_CONFIG_FILE", self.path("aws-config"))
            .env("AWS_SHARED_CREDENTIALS_FILE", self.path("aws-credentials"));
        command
            .env("AWS_ENDPOINT_URL", &self.endpoint)
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("WASMGRID_TOKEN", TOKEN);
        command.env("AWS_ACCESS_KEY_ID", s3::KEY).env("AWS_SECRET_ACCESS_KEY", s3::SECRET);
        command
    }

    /// `wasmgrid` with the words of `line`. `@name` is a component, and `%name` a place.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(self.words(line));
        command
    }

    pub fn words(&self, line: &str) -> Vec<String> {
        let expand = |word: &str| match word.split_at(1) {
            ("@", name) => job(name),
            ("%", name) => self.url(name),
            _ => word.into(),
        };
        line.split_whitespace().map(expand).collect()
    }

    pub fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    pub fn wasmgrid(&self, line: &str) -> Outcome {
        self.start(line).wait()
    }

    /// `wasmgrid run`, with the store in this bed.
    pub fn run(&self, line: &str) -> Outcome {
        self.wasmgrid(&format!("run --store %store {line}"))
    }
}

/// Seeded lines of words, some far more frequent than others.
pub fn prose(seed: u64, lines: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut word = move || format!("w{}é ", rng.u32(1..=50_000) / rng.u32(1..=200));
    (0..lines).map(|_| (0..9).map(|_| word()).collect::<String>() + "\n").collect()
}

/// The lines that `wordcount` saves, sorted.
pub fn word_counts(text: &str) -> Vec<String> {
    let mut counts = BTreeMap::<_, u64>::new();
    text.split_ascii_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
    let mut lines: Vec<_> = counts.iter().map(|(word, count)| format!("{word}\t{count}")).collect();
    lines.sort();
    lines
}
