//! A MinIO server on loopback, with one bucket.

use super::{Files, Process, tool, wait_until};
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use std::net::{TcpListener, TcpStream};

pub const BUCKET: &str = "bucket";
pub const KEY: &str = "testkey";
pub const SECRET: &str = "testsecret";

pub struct Minio {
    pub endpoint: String,
    _process: Process,
    data: tempfile::TempDir,
    client: AmazonS3,
    runtime: tokio::runtime::Runtime,
}

impl Minio {
    pub fn start() -> Self {
        wasmgrid::access::crypto();
        let data = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        std::fs::create_dir(data.path().join(BUCKET)).unwrap();
        // MinIO refuses a port that is in use on any address, and cannot be told to choose one.
        let (process, address) = loop {
            let address =
                TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
            let mut command = std::process::Command::new(tool("minio"));
            command
                .args(["server", "--quiet", "--address", &address, "--certs-dir"])
                .arg(data.path().join(".certs"))
                .arg(data.path());
            command.envs([
                ("MINIO_ROOT_USER", KEY),
                ("MINIO_ROOT_PASSWORD", SECRET),
                ("MINIO_CI_CD", "1"),
            ]);
            let mut process = Process::start(
                command.envs(
                    ["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"]
                        .map(|name| (name, "off")),
                ),
            );
            wait_until("MinIO to listen", || {
                process.has_ended() || TcpStream::connect(&address).is_ok()
            });
            if !process.has_ended() {
                break (process, address);
            }
            assert!(process.stderr().contains("in use"), "{}", process.stderr());
        };
        let endpoint = format!("http://{address}");
        let client = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_allow_http(true)
            .with_bucket_name(BUCKET);
        let client = client.with_access_key_id(KEY).with_secret_access_key(SECRET).build().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        wait_until("MinIO's bucket", || runtime.block_on(client.list_with_delimiter(None)).is_ok());
        Self { endpoint, _process: process, data, client, runtime }
    }

    pub fn put(&self, name: &str, contents: &[u8]) {
        self.runtime
            .block_on(self.client.put(&Path::parse(name).unwrap(), contents.to_vec().into()))
            .unwrap();
    }

    pub fn delete(&self, name: &str) {
        self.runtime.block_on(self.client.delete(&Path::parse(name).unwrap())).unwrap();
    }

    pub fn files(&self, prefix: &str) -> Files {
        self.runtime.block_on(async {
            let mut files = Files::new();
            for meta in self
                .client
                .list(Some(&Path::parse(prefix).unwrap()))
                .try_collect::<Vec<_>>()
                .await
                .unwrap()
            {
                if let Ok(bytes) =
                    async { self.client.get(&meta.location).await?.bytes().await }.await
                {
                    files.insert(meta.location.as_ref()[prefix.len() + 1..].into(), bytes.into());
                }
            }
            files
        })
    }

    /// Uploads that have been neither completed nor aborted. Each has a metadata file.
    pub fn open_uploads(&self) -> usize {
        let entries = walkdir::WalkDir::new(self.data.path().join(".minio.sys/multipart"))
            .into_iter()
            .flatten();
        entries.filter(|entry| entry.file_name() == "xl.meta").count()
    }
}
