//! The grid's own store, and what lies where in it.
//!
//! ```text
//! identity                  tells workers that they see the coordinator's store
//! components/<hash>.wasm
//! jobs/<id>/                runs, deleted when the job ends
//! snapshots/<key>/          runs, and a manifest
//! history/<id>/             what is kept of a finished job
//! log/                      the coordinator's log
//! access/                   tokens and the TLS key
//! ```

use super::own_runs::{OwnRun, OwnRuns};
use super::{Directory, Patience, StorageError};
use crate::ids::{Digest, JobId, random_hex};
use crate::location::Location;
use bytes::Bytes;
use parking_lot::Mutex;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

type Result<T> = std::result::Result<T, StorageError>;

/// The store of a grid.
#[derive(Clone)]
pub struct Store {
    directory: Directory,
    own_runs: Option<Arc<Mutex<OwnRuns>>>,
}

impl std::ops::Deref for Store {
    type Target = Directory;

    fn deref(&self) -> &Directory {
        &self.directory
    }
}

impl Store {
    /// Makes no request, and creates nothing.
    pub async fn open(location: &Location, patience: Patience) -> Result<Self> {
        Ok(Self { directory: Directory::open(location, patience).await?, own_runs: None })
    }

    /// Keeps up to `room` bytes of the runs that it writes, unless the kernel's cache does that.
    pub fn keeping_own_runs(self, room: u64) -> Self {
        Self { own_runs: (!self.is_local()).then(|| Arc::new(OwnRuns::new(room).into())), ..self }
    }

    /// Whether it is a directory.
    pub fn is_local(&self) -> bool {
        self.location().as_local().is_some()
    }

    /// What tells this store from all others, if it has been used.
    pub async fn identity(&self) -> Result<Option<String>> {
        Ok(self.get("identity").await?.map(|bytes| String::from_utf8_lossy(&bytes).into()))
    }

    /// The store's identity, which is made if it has none.
    pub async fn initialize(&self) -> Result<String> {
        loop {
            if let Some(identity) = self.identity().await? {
                return Ok(identity);
            }
            self.create("identity", random_hex::<16>().into(), true).await?;
        }
    }

    /// Makes a directory of a local store that other users cannot enter.
    pub fn restrict(&self, directory: &str) -> Result<()> {
        let location = self.location().join(directory);
        location
            .as_local()
            .map_or(Ok(()), |path| crate::machine::create_private(path).map(drop))
            .map_err(super::failed("create", &location))
    }

    /// The path of a component.
    pub fn component_path(hash: Digest) -> String {
        format!("components/{hash}.wasm")
    }

    /// The directory of a job's runs.
    pub fn job_directory(job: &JobId) -> String {
        format!("jobs/{job}")
    }

    /// The directory of what is kept of a finished job.
    pub fn history_directory(job: &JobId) -> String {
        format!("history/{job}")
    }

    /// The directory of a snapshot.
    pub fn snapshot_directory(key: Digest) -> String {
        format!("snapshots/{key}")
    }

    /// The path of a snapshot's manifest.
    pub fn manifest_path(key: Digest) -> String {
        format!("{}/manifest", Self::snapshot_directory(key))
    }

    /// Stores a component, or renews its age if it has been there a while.
    pub async fn put_component(&self, hash: Digest, component: Bytes) -> Result<()> {
        let path = Self::component_path(hash);
        let is_recent = |age: std::time::Duration| age.as_secs() < 3600;
        match self.head(&path).await? {
            Some(found)
                if found.size == component.len() as u64
                    && found.modified.elapsed().is_ok_and(is_recent) =>
            {
                Ok(())
            }
            _ => self.put(&path, component, true).await,
        }
    }

    /// A component, if it is there and intact.
    pub async fn get_component(&self, hash: Digest) -> Result<Option<Bytes>> {
        Ok(self.get(&Self::component_path(hash)).await?.filter(|bytes| Digest::of(bytes) == hash))
    }

    /// Writes a run from its chunks.
    pub async fn put_run(&self, path: Arc<str>, chunks: Vec<Bytes>, durable: bool) -> Result<()> {
        if let Some(own_runs) = &self.own_runs {
            own_runs.lock().add(path.clone(), OwnRun::new(&chunks));
        }
        self.put(&path, object_store::PutPayload::from_iter(chunks), durable).await
    }

    /// A range of a run that this process wrote, if it still has that.
    pub fn own_run(&self, path: &str, range: Range<u64>) -> Option<Bytes> {
        let run = self.own_runs.as_ref()?.lock().get(path)?;
        run.read(range)
    }

    /// Ranges of runs, each `None` if its run is missing or too short.
    ///
    /// Files are read in turn by one thread: handing each to a thread costs more than reading it.
    pub async fn get_runs(
        &self,
        ranges: Vec<(Arc<str>, Range<u64>)>,
    ) -> Result<Vec<Option<Bytes>>> {
        if !self.is_local() {
            let requests =
                ranges.iter().map(|(path, range)| self.get_range(path, range.clone(), None));
            return futures::future::try_join_all(requests).await;
        }
        let root = self.location().clone();
        let read = move |(path, range): (Arc<str>, _)| {
            let location = root.join(&path);
            read_range(location.as_local().expect("it is local"), range)
                .map_err(super::failed("read", &location))
        };
        super::blocking(move || ranges.into_iter().map(read).collect()).await
    }
}

fn read_range(path: &std::path::Path, range: Range<u64>) -> io::Result<Option<Bytes>> {
    let mut file = match std::fs::File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.seek(SeekFrom::Start(range.start))?;
    match file.read_exact(&mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(bytes.into())),
    }
}
