//! Lets the next `run` finish or clear what a killed one has left.
//!
//! Each `run` keeps a file locked that says where it writes. The system frees the lock however the
//! process ends, so a file that can be locked is that of a dead run.

use crate::encoding::Sealed;
use crate::ids::JobId;
use crate::location::Location;
use crate::machine;
use crate::storage::{Claim, Holder, Patience, Store};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Serialize, Deserialize)]
struct Places {
    holder: Holder,
    store: Location,
    outputs: Vec<Location>,
}

impl Sealed for Places {
    const MAGIC: [u8; 4] = *b"WGrl";
    const VERSION: u16 = 1;
}

/// Deletes its file when it is dropped.
pub struct RunLock {
    path: PathBuf,
    _locked: File,
}

fn directory() -> PathBuf {
    machine::cache_directory().join("runs")
}

impl RunLock {
    pub fn path(job: &JobId) -> PathBuf {
        directory().join(job.to_string())
    }

    pub fn hold(holder: Holder, store: &Location, outputs: Vec<Location>) -> Result<Self> {
        let path = Self::path(&holder.job);
        let create = || -> std::io::Result<File> {
            // Locked before it has its name, lest another run take it for dead.
            let mut file = tempfile::NamedTempFile::new_in(machine::create_private(&directory())?)?;
            file.as_file().lock()?;
            file.write_all(&Places { holder, store: store.clone(), outputs }.seal())?;
            Ok(file.persist(&path)?)
        };
        let locked = create()
            .with_context(|| format!("cannot create {}: set WASMGRID_CACHE_DIR", path.display()))?;
        Ok(Self { path, _locked: locked })
    }

    /// Cleans up after dead runs, as far as that needs no bucket but those that this run uses.
    pub async fn clear_dead(store: &Location, outputs: &[Location]) {
        let bucket = |place: &Location| {
            std::iter::successors(Some(place.clone()), |place| Some(place.split_last()?.0)).last()
        };
        let is_at_hand = |place: &Location| {
            place.as_local().is_some()
                || outputs.iter().chain([store]).any(|own| bucket(own) == bucket(place))
        };
        for entry in std::fs::read_dir(directory()).into_iter().flatten().flatten() {
            let is_dead = File::open(entry.path()).is_ok_and(|file| file.try_lock_shared().is_ok());
            if is_dead && let Err(error) = clear(&entry.path(), is_at_hand).await {
                eprintln!("warning: cannot clean up after an earlier run: {error}");
            }
        }
    }
}

async fn clear(path: &Path, is_at_hand: impl Fn(&Location) -> bool) -> Result<()> {
    let Some(Places { holder, store, outputs }) =
        std::fs::read(path).ok().and_then(|bytes| Places::unseal(&bytes).ok())
    else {
        return Ok(());
    };
    for output in outputs.iter().filter(|output| is_at_hand(output)) {
        match Claim::find(output, &holder).await? {
            Some(claim) => claim.release().await?,
            None => Claim::tidy(output, false).await,
        }
    }
    if is_at_hand(&store) {
        Store::open(&store, Patience::Brief)
            .await?
            .delete_all(&Store::job_directory(&holder.job))
            .await?;
    }
    if outputs.iter().chain([&store]).all(is_at_hand) {
        let _ = std::fs::remove_file(path);
    }
    Ok(())
}

impl Drop for RunLock {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
