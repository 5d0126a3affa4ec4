//! Makes staged part files the contents of an output.
//!
//! The steps: record the intent, delete `_SUCCESS`, publish the new parts, delete the old ones,
//! write `_SUCCESS`, delete the intent. Once the intent is there the commit only goes forward, by
//! whoever next holds the claim, and every step can be repeated. So wherever it is cut off,
//! `_SUCCESS` means one whole generation.

use super::staging::UploadNote;
use super::{Directory, OutputError, StorageError, blocking, failed};
use crate::encoding::Sealed;
use crate::ids::JobId;
use crate::location::Location;
use crate::task::SavedOutput;
use crate::task::StagedPart;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::multipart::PartId;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io;
use std::path::Path;

/// The directory, in an output, of all that is not yet part of it.
pub(super) const WORK: &str = "_wasmgrid";
pub(super) const INTENT: &str = "_wasmgrid/intent";
pub(super) const SUCCESS: &str = "_SUCCESS";
const CONCURRENT_REQUESTS: usize = 32;

pub(super) fn staging_directory(job: &JobId) -> String {
    format!("{WORK}/staging/{job}")
}

#[derive(Serialize, Deserialize)]
struct Intent {
    parts: Vec<StagedPart>,
    /// Earlier part files that go.
    replaced: Vec<String>,
    /// Earlier part files that stay, with their sizes.
    kept: Vec<(String, u64)>,
}

impl Sealed for Intent {
    const MAGIC: [u8; 4] = *b"WGin";
    const VERSION: u16 = 1;
}

/// The directory of a part file, which is empty at the top; `None` for any other file.
fn partition_of(name: &str) -> Option<&str> {
    let (directory, file) = name.rsplit_once('/').unwrap_or(("", name));
    let is_part = file
        .strip_prefix("part-")
        .and_then(|rest| rest.get(..5))
        .is_some_and(|n| n.bytes().all(|b| b.is_ascii_digit()));
    let is_partition = directory.is_empty() || directory.contains('=') && !directory.contains('/');
    (is_part && is_partition).then_some(directory)
}

pub(super) async fn commit(output: &Directory, saved: &SavedOutput) -> Result<(), OutputError> {
    let names: BTreeSet<&str> = saved.parts.iter().map(|part| &*part.name).collect();
    let written: BTreeSet<&str> = names.iter().filter_map(|name| partition_of(name)).collect();
    let mut intent = Intent { parts: saved.parts.clone(), replaced: Vec::new(), kept: Vec::new() };
    let mut destroys = false;
    for object in output.list("").await? {
        let Some(partition) = partition_of(&object.name) else { continue };
        destroys = true;
        if names.contains(&*object.name) {
            continue;
        }
        match saved.is_partitioned && !partition.is_empty() && !written.contains(partition) {
            true => intent.kept.push((object.name, object.size)),
            false => intent.replaced.push(object.name),
        }
    }
    // Before old data is touched, the new must be sure to be found after a power cut.
    if let (true, Some(root), Some(part)) =
        (destroys, output.location().as_local(), saved.parts.first())
    {
        let staging = root.join(&part.staged);
        let directories: Vec<_> = staging.ancestors().skip(1).take(2).map(Path::to_owned).collect();
        blocking(move || directories.iter().try_for_each(|path| sync_directory(path)))
            .await
            .map_err(failed("sync", output.location()))?;
    }
    output.put(INTENT, intent.seal(), destroys).await?;
    intent.carry_out(output).await.map_err(|error| match error {
        OutputError::Storage(error) => OutputError::Interrupted(error),
        other => other,
    })
}

/// Finishes a commit that was cut off, if there is one.
pub(super) async fn roll_forward(output: &Directory) -> Result<(), OutputError> {
    match output.head(INTENT).await? {
        // An intent that was not synced was to destroy nothing, and a power cut may empty it.
        Some(object) if object.size == 0 => Ok(output.delete(&[INTENT]).await?),
        Some(_) if let Some(intent) = output.get_sealed::<Intent>(INTENT).await? => {
            intent.carry_out(output).await
        }
        _ => Ok(()),
    }
}

impl Intent {
    async fn carry_out(self, output: &Directory) -> Result<(), OutputError> {
        let mut files: Vec<_> = self
            .parts
            .iter()
            .map(|part| (&part.name, part.size))
            .chain(self.kept.iter().map(|(name, size)| (name, *size)))
            .collect();
        files.sort();
        let files: Vec<_> = files
            .into_iter()
            .map(|(name, size)| serde_json::json!({ "name": name, "size": size }))
            .collect();
        let success = format!("{:#}\n", serde_json::json!({ "version": 1, "files": files }));

        let published = match output.location().clone() {
            Location::Local(root) => blocking(move || self.publish_in(&root)).await,
            _ => self.publish_to(output).await,
        };
        if let Err(OutputError::PartGone(_)) = published {
            // Nothing can finish this commit, and it must not block the output for ever.
            output.delete(&[INTENT]).await?;
        }
        published?;
        output.put(SUCCESS, success, true).await?;
        Ok(output.delete(&[INTENT]).await?)
    }

    fn publish_in(self, root: &Path) -> Result<(), OutputError> {
        let error = |verb, path: &Path, error| {
            OutputError::from(failed::<io::Error>(verb, &Location::Local(path.into()))(error))
        };
        let remove = |path: &Path| match std::fs::remove_file(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
            result => result.map(|()| true).map_err(|cause| error("delete", path, cause)),
        };
        let sync = |path: &Path| sync_directory(path).map_err(|cause| error("sync", path, cause));
        let has_size =
            |name: &str, size| root.join(name).metadata().is_ok_and(|meta| meta.len() == size);
        if let Some(part) = self
            .parts
            .iter()
            .find(|part| !has_size(&part.staged, part.size) && !has_size(&part.name, part.size))
        {
            return Err(OutputError::PartGone(Location::Local(root.join(&part.name))));
        }
        if remove(&root.join(SUCCESS))? {
            sync(root)?;
        }
        let mut touched =
            BTreeSet::from_iter([root].into_iter().chain(root.parent()).map(Path::to_owned));
        for part in &self.parts {
            let (from, to) = (root.join(&part.staged), root.join(&part.name));
            let directory = to.parent().expect("it is below the root");
            if touched.insert(directory.into()) {
                std::fs::create_dir_all(directory)
                    .map_err(|cause| error("create", directory, cause))?;
            }
            if from.exists() {
                std::fs::rename(&from, &to).map_err(|cause| error("publish", &to, cause))?;
            }
        }
        for path in self.replaced.iter().map(|name| root.join(name)) {
            remove(&path)?;
            let directory = path.parent().expect("it is below the root");
            if directory == root || std::fs::remove_dir(directory).is_err() {
                touched.insert(directory.into());
            }
        }
        // The parent may be one that we can enter but not read.
        touched.iter().filter(|path| path.exists()).try_for_each(|path| {
            sync(path).or_else(|e| if path.starts_with(root) { Err(e) } else { Ok(()) })
        })
    }

    async fn publish_to(self, output: &Directory) -> Result<(), OutputError> {
        output.delete(&[SUCCESS]).await?;
        let completions = stream::iter(self.parts).map(|part| complete_upload(output, part));
        completions.buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
        Ok(output.delete(&self.replaced).await?)
    }
}

async fn complete_upload(output: &Directory, part: StagedPart) -> Result<(), OutputError> {
    let gone = || OutputError::PartGone(output.location().join(&part.name));
    let (Some(cloud), Some((id, parts))) = (&output.cloud, &part.upload) else {
        return Err(gone());
    };
    let parts = parts.iter().map(|id| PartId { content_id: id.clone() }).collect();
    let completed = cloud.complete_multipart(&output.path(&part.name)?, id, parts).await;
    // An upload that is not found has been completed before, if its object is there.
    match output.optional("publish", &part.name, completed)? {
        None if output.head(&part.name).await?.is_none_or(|object| object.size != part.size) => {
            Err(gone())
        }
        _ => Ok(()),
    }
}

/// Deletes the staged files below `prefix`, and aborts their uploads.
pub(super) async fn clear_staging(output: &Directory, prefix: &str) -> Result<(), StorageError> {
    if let Some(cloud) = &output.cloud {
        let aborts = stream::iter(output.list(prefix).await?).map(|object| async move {
            let Some(UploadNote { name, id }) = output.get_sealed(&object.name).await? else {
                return Ok(());
            };
            let aborted = cloud.abort_multipart(&output.path(&name)?, &id).await;
            output.optional("abort the upload of", &name, aborted).map(drop)
        });
        aborts.buffer_unordered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
    }
    output.delete_all(prefix).await
}

/// Windows cannot open a directory, and its renames are journaled.
fn sync_directory(path: &Path) -> io::Result<()> {
    if cfg!(unix) { std::fs::File::open(path)?.sync_all() } else { Ok(()) }
}
