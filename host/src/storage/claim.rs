//! One job at a time may write to an output.
//!
//! A claim is a numbered, create-only file under `_wasmgrid/`, which its holder rewrites now and
//! then. A job may take over a claim whose holder is known to be dead or has let it lapse. It does
//! so with the next number, and a holder that finds a higher number than its own has lost.

use super::commit::{self, WORK, staging_directory};
use super::{Directory, Patience, StorageError, blocking, failed};
use crate::encoding::Sealed;
use crate::ids::JobId;
use crate::location::Location;
use crate::task::SavedOutput;
use serde::{Deserialize, Serialize};
use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Why an output cannot be written.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum OutputError {
    #[error("the output {0} is not empty: pass --overwrite to replace its part files")]
    NotEmpty(Location),
    #[error("the output {0} is a file, and must be a directory")]
    IsFile(Location),
    #[error("the job {1} is writing to {0}; if it is dead, its claim lapses within two minutes")]
    Taken(Location, JobId),
    #[error("another job has taken over the output {0}")]
    Lost(Location),
    #[error("the staged file for {0} is gone")]
    PartGone(Location),
    #[error("{0}; the commit has begun, and the next job on this output will finish it")]
    Interrupted(StorageError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// Who claims an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// The job.
    pub job: JobId,
    /// The identity of the job's store, as ids are unique only there.
    pub store: String,
    /// For `run`, a file that its process keeps locked. On the same machine, that shows at once
    /// whether it is alive.
    pub lock: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct ClaimFile {
    holder: Holder,
    /// Whether the output's directory was made for this job, and must go if the job fails.
    made_directory: bool,
}

impl Sealed for ClaimFile {
    const MAGIC: [u8; 4] = *b"WGcl";
    const VERSION: u16 = 1;
}

impl Holder {
    fn is_dead(&self) -> bool {
        let lock = self.lock.as_ref().and_then(|path| std::fs::File::open(path).ok());
        lock.is_some_and(|file| file.try_lock_shared().is_ok())
    }
}

struct Known {
    number: u64,
    file: ClaimFile,
    is_live: bool,
}

fn claim_name(number: u64) -> String {
    format!("{WORK}/claims/{number}")
}

/// The claims on an output, the highest last.
async fn claims(output: &Directory) -> Result<Vec<Known>, StorageError> {
    let mut known = Vec::new();
    for object in output.list(&format!("{WORK}/claims")).await? {
        let Some(number) = object.name.rsplit('/').next().and_then(|name| name.parse().ok()) else {
            continue;
        };
        // A claim is not synced, so a power cut can leave an empty one. That holds nothing.
        let file = output.get(&object.name).await?.and_then(|bytes| ClaimFile::unseal(&bytes).ok());
        let Some(file) = file else {
            output.delete(&[object.name]).await?;
            continue;
        };
        let has_lapsed = object.modified.elapsed().is_ok_and(|age| age > Claim::LEASE);
        known.push(Known { number, is_live: !has_lapsed && !file.holder.is_dead(), file });
    }
    known.sort_by_key(|claim| claim.number);
    Ok(known)
}

/// A job's hold on an output.
pub struct Claim {
    output: Directory,
    number: u64,
    file: ClaimFile,
}

impl Claim {
    /// How long a claim lasts without being renewed.
    pub const LEASE: Duration = Duration::from_secs(120);

    /// Claims an output for a new job, first finishing or clearing what a dead one has left.
    pub async fn take(
        location: &Location,
        holder: Holder,
        overwrite: bool,
    ) -> Result<Self, OutputError> {
        let output = Directory::open(location, Patience::Brief).await?;
        let is_file = match location {
            Location::Local(path) => path.is_file(),
            _ => {
                location.split_last().is_some()
                    && output.head("").await?.is_some_and(|object| object.size > 0)
            }
        };
        if is_file {
            return Err(OutputError::IsFile(location.clone()));
        }
        let rival = |known: &[Known]| {
            let rival = known.iter().find(|claim| claim.is_live && claim.file.holder != holder);
            rival.map_or(Ok(()), |claim| {
                Err(OutputError::Taken(location.clone(), claim.file.holder.job.clone()))
            })
        };
        let (number, file, stale) = loop {
            let stale = claims(&output).await?;
            rival(&stale)?;
            let is_new = location.as_local().is_some_and(|path| !path.exists());
            let made_directory = is_new || stale.iter().any(|claim| claim.file.made_directory);
            let (number, file) = (
                stale.last().map_or(0, |claim| claim.number) + 1,
                ClaimFile { holder: holder.clone(), made_directory },
            );
            if output.create(&claim_name(number), file.seal(), false).await? {
                break (number, file, stale);
            }
        };
        // Two jobs that saw different claims can each create one. Then neither goes on.
        if let Err(error) = rival(&claims(&output).await?) {
            output.delete(&[claim_name(number)]).await?;
            return Err(error);
        }
        let claim = Self { output: Directory::open(location, Patience::Long).await?, number, file };
        commit::roll_forward(&claim.output).await?;
        commit::clear_staging(&claim.output, &format!("{WORK}/staging")).await?;
        claim
            .output
            .delete(&Vec::from_iter(stale.iter().map(|claim| claim_name(claim.number))))
            .await?;
        let is_content = |name: &str| {
            !name.is_empty() && !name.starts_with('.') && !name.starts_with(&format!("{WORK}/"))
        };
        if !overwrite
            && claim.output.list_some("", 1000).await?.iter().any(|object| is_content(&object.name))
        {
            claim.release().await?;
            return Err(OutputError::NotEmpty(location.clone()));
        }
        if let Location::Local(path) = location.join(&staging_directory(&holder.job)) {
            std::fs::create_dir_all(path).map_err(failed("write to", location))?;
        }
        Ok(claim)
    }

    /// The claim that `holder` has on an output, if it still has one.
    pub async fn find(location: &Location, holder: &Holder) -> Result<Option<Self>, StorageError> {
        let output = Directory::open(location, Patience::Long).await?;
        let own = claims(&output).await?.pop().filter(|claim| claim.file.holder == *holder);
        Ok(own.map(|Known { number, file, .. }| Self { output, number, file }))
    }

    /// Extends the lease, unless the claim has been lost.
    pub async fn renew(&self) -> Result<(), OutputError> {
        self.verify().await?;
        Ok(self.output.put(&claim_name(self.number), self.file.seal(), false).await?)
    }

    async fn verify(&self) -> Result<(), OutputError> {
        match claims(&self.output).await?.pop() {
            Some(highest) if highest.file.holder == self.file.holder => Ok(()),
            _ => Err(OutputError::Lost(self.output.location().clone())),
        }
    }

    /// Publishes the job's part files. Doing so again changes nothing.
    pub async fn commit(&self, saved: &SavedOutput) -> Result<(), OutputError> {
        self.renew().await?;
        commit::commit(&self.output, saved).await
    }

    /// Removes all traces of the job but what it has committed, finishing a commit that has begun.
    pub async fn release(&self) -> Result<(), OutputError> {
        match self.verify().await {
            Err(OutputError::Lost(_)) => return Ok(()),
            other => other?,
        }
        commit::roll_forward(&self.output).await?;
        commit::clear_staging(&self.output, &staging_directory(&self.file.holder.job)).await?;
        self.output.delete(&[claim_name(self.number)]).await?;
        Self::tidy(self.output.location(), self.file.made_directory).await;
        Ok(())
    }

    /// Removes empty work directories from a local output that nobody claims, and the temporary
    /// files of writes that were cut off. Those end in `#` and a number, and no listing shows them.
    pub async fn tidy(location: &Location, made_directory: bool) {
        let Location::Local(path) = location.clone() else { return };
        blocking(move || {
            let work = path.join(WORK);
            let files =
                |directory: &Path| std::fs::read_dir(directory).into_iter().flatten().flatten();
            let (temporary, claims): (Vec<_>, Vec<_>) = files(&work.join("claims"))
                .partition(|file| file.file_name().to_string_lossy().contains('#'));
            if !claims.is_empty() {
                return;
            }
            let of = |name: &'static str| {
                move |file: &DirEntry| {
                    file.file_name()
                        .to_string_lossy()
                        .split_once('#')
                        .is_some_and(|(own, _)| own == name)
                }
            };
            let own = files(&work)
                .filter(of("intent"))
                .chain(files(&path).filter(of(commit::SUCCESS)))
                .chain(temporary);
            own.for_each(|file| _ = std::fs::remove_file(file.path()));
            // Each goes only if it is empty, as another job may have claimed it by now.
            let empty = [work.join("staging"), work.join("claims"), work]
                .into_iter()
                .chain(made_directory.then_some(path));
            empty.for_each(|directory| _ = std::fs::remove_dir(directory));
        })
        .await;
    }

    /// Removes what a job's late attempts have staged since it ended.
    pub async fn sweep(location: &Location, job: &JobId) -> Result<(), StorageError> {
        commit::clear_staging(
            &Directory::open(location, Patience::Long).await?,
            &staging_directory(job),
        )
        .await
    }
}
