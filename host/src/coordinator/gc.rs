//! Deletes snapshots, components and history that have not been used for a while.

use crate::spec::JobSpec;
use crate::storage::{StorageError, Store};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// Without a coordinator to ask, a job that has written nothing for this long counts as dead.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

/// What was deleted.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Collected {
    /// The jobs whose history went.
    pub jobs: Vec<String>,
    /// The number of snapshots.
    pub snapshots: u64,
    /// The number of components.
    pub components: u64,
    /// The size of it all.
    pub bytes: u64,
}

/// The size and age of each entry of a directory of the store.
async fn entries(
    store: &Store,
    directory: &str,
    now: SystemTime,
) -> Result<BTreeMap<String, (u64, Duration)>, StorageError> {
    let mut entries = BTreeMap::new();
    for object in store.list(directory).await? {
        let name = object.name.split('/').nth(1).unwrap_or_default().to_string();
        let (size, age) = entries.entry(name).or_insert((0, Duration::MAX));
        *size += object.size;
        *age = now.duration_since(object.modified).unwrap_or_default().min(*age);
    }
    entries.remove("");
    Ok(entries)
}

/// `active` is the jobs that are running, if that is known.
pub async fn collect_garbage(
    store: &Store,
    retention: Duration,
    active: Option<&[Arc<JobSpec>]>,
) -> Result<Collected, StorageError> {
    // What is written after the active jobs were listed is never old enough.
    let (mut collected, now) = (Collected::default(), SystemTime::now());
    let is_active = |job: &str| active.into_iter().flatten().any(|spec| spec.id.to_string() == job);
    let mut history = entries(store, "history", now).await?;
    for (job, (size, _)) in
        history.extract_if(.., |job, (_, age)| *age > retention && !is_active(job))
    {
        collected.bytes += size;
        collected.jobs.push(job);
    }
    for job in &collected.jobs {
        store.delete_all(&format!("history/{job}")).await?;
    }
    let mut has_running_job = false;
    for (job, (size, age)) in entries(store, "jobs", now).await? {
        // A `run` may share the store, and no coordinator knows of that.
        if collected.jobs.contains(&job)
            || !is_active(&job) && !history.contains_key(&job) && age > ABANDONED.max(retention)
        {
            store.delete_all(&format!("jobs/{job}")).await?;
            collected.bytes += size;
        } else {
            has_running_job |= !history.contains_key(&job) && !is_active(&job);
        }
    }
    for (key, (size, _)) in
        entries(store, "snapshots", now).await?.into_iter().filter(|(_, (_, age))| *age > retention)
    {
        // First, so that no job finds a manifest whose runs are going.
        store.delete(&[format!("snapshots/{key}/manifest")]).await?;
        store.delete_all(&format!("snapshots/{key}")).await?;
        (collected.snapshots, collected.bytes) = (collected.snapshots + 1, collected.bytes + size);
    }
    for (name, (size, age)) in entries(store, "components", now).await? {
        let path = format!("components/{name}");
        let is_used =
            active.into_iter().flatten().any(|spec| Store::component_path(spec.component) == path);
        if age > retention && !is_used && !has_running_job {
            store.delete(&[path]).await?;
            (collected.components, collected.bytes) =
                (collected.components + 1, collected.bytes + size);
        }
    }
    Ok(collected)
}
