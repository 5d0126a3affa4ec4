//! The end of a job: commit, record, clean up, and only then tell its user.
//!
//! Each step can be repeated, so a restarted coordinator simply takes them all again.

use super::log::Record;
use super::record::{Heading, JobRecord, PostMortem};
use super::{Coordinator, Core};
use crate::encoding::Sealed;
use crate::failure::{Cause, Failure};
use crate::ids::JobId;
use crate::location::Location;
use crate::scheduler::Outcome;
use crate::status::{JobSummary, State};
use crate::storage::{Claim, OutputError, StorageError, Store};
use crate::task::SavedOutput;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How many finished jobs are kept in memory in full, if they are small, and how many are listed.
const RECENT: usize = 8;
const RECENT_BYTES: u64 = 16 << 20;
pub(super) const LISTED: usize = 500;

impl Coordinator {
    pub(super) async fn end(self: Arc<Self>, id: JobId, outcome: Outcome) {
        let (submission, claims, chores) = {
            let mut core = self.core.lock();
            let job = core.job(&id);
            job.is_committing = matches!(outcome, Outcome::Succeeded(_));
            job.ending.cancel();
            (job.submission.clone(), job.claims.clone(), job.chores.clone())
        };
        chores.close();
        chores.wait().await;
        let earlier = match &self.log {
            // A coordinator that has been replaced gets no further.
            Some(log) => {
                tokio::join!(log.flush(), JobRecord::load(&self.store, &id)).1.ok().flatten()
            }
            None => None,
        };
        let is_recorded = earlier.is_some();
        let failure = match outcome {
            Outcome::Succeeded(saved) if !is_recorded => {
                commit(&saved, &claims, &submission.spec.outputs).await.err().map(Failure::job)
            }
            Outcome::Succeeded(_) => None,
            Outcome::Failed(failure) => Some(failure),
        };
        let post_mortem = failure.as_ref().and_then(|failure| self.post_mortem(&id, failure));
        let record = Arc::new(earlier.unwrap_or_else(|| self.record(&id, failure)));

        // `run` keeps only what `rerun` needs.
        let mut problems = Vec::new();
        if !is_recorded && (self.log.is_some() || post_mortem.is_some()) {
            if let Some(post_mortem) = &post_mortem {
                problems.extend(
                    self.store
                        .put(&PostMortem::path(&id), post_mortem.seal(), true)
                        .await
                        .err()
                        .map(OutputError::from),
                );
            }
            problems.extend(record.save(&self.store).await.err().map(OutputError::from));
        }
        let releases = futures::future::join_all(claims.iter().flatten().map(Claim::release));
        let (released, cleared) =
            tokio::join!(releases, clear_runs(&self.store, &id, post_mortem.as_ref()));
        problems.extend(
            released
                .into_iter()
                .filter_map(Result::err)
                .chain(cleared.err().map(OutputError::from)),
        );
        problems.iter().for_each(|problem| tracing::error!("after {id}: {problem}"));
        tracing::info!("{id} {}", record.heading.summary().state);

        self.log.iter().for_each(|log| log.append(Record::Finished(id.clone())));
        let mut core = self.core.lock();
        core.scheduler.remove(&id);
        core.finished_totals += record.heading.status.totals;
        core.list_finished(record.heading.summary().clone());
        core.remember(record);
        core.jobs.remove(&id).inspect(|job| job.ended.cancel());
    }

    fn post_mortem(&self, id: &JobId, failure: &Failure) -> Option<PostMortem> {
        let (mut core, task) = (self.core.lock(), failure.task.as_ref()?.0);
        let spec = core.job(id).submission.spec.clone();
        let (progress, task) = core.scheduler.post_mortem(id, task)?;
        Some(PostMortem {
            spec,
            floats: progress.floats()?.clone(),
            journal: progress.journal().clone(),
            task,
        })
    }

    fn record(&self, id: &JobId, failure: Option<Failure>) -> JobRecord {
        let core = &mut *self.core.lock();
        let summary = core.job(id).summary();
        let mut status =
            core.scheduler.status(self.started.elapsed(), summary).expect("the job is active");
        status.job.state = match &failure {
            None => State::Succeeded,
            Some(failure) if failure.cause == Cause::Cancelled => State::Cancelled,
            Some(_) => State::Failed,
        };
        status.failure = failure;
        let (timeline, job) = (core.scheduler.timeline(id).unwrap_or_default(), core.job(id));
        let heading = Heading {
            status,
            request: job.submission.request,
            outputs: job.submission.spec.outputs.clone(),
            epoch: self.epoch,
        };
        JobRecord { heading, transcript: std::mem::take(&mut job.transcript), timeline }
    }

    /// Removes what a worker that was cut off may have written for a job that has since ended.
    pub(super) async fn sweep(self: Arc<Self>, id: JobId) {
        let ended = self.core.lock().jobs.get(&id).map(|job| job.ended.clone());
        if let Some(ended) = ended {
            ended.cancelled().await;
        }
        let sweep = async {
            let Some(heading) = Heading::load(&self.store, &id).await? else { return Ok(()) };
            for output in &heading.outputs {
                Claim::sweep(output, &id).await?;
            }
            clear_runs(
                &self.store,
                &id,
                self.store.get_sealed(&PostMortem::path(&id)).await?.as_ref(),
            )
            .await
        };
        if let Err(error) = sweep.await {
            tracing::warn!("after {id}: {error}");
        }
    }
}

async fn commit(
    saved: &BTreeMap<u32, SavedOutput>,
    claims: &[Option<Claim>],
    outputs: &[Location],
) -> Result<(), OutputError> {
    let claim = |output: u32| {
        claims[output as usize]
            .as_ref()
            .ok_or_else(|| OutputError::Lost(outputs[output as usize].clone()))
    };
    // None is touched unless all are still ours.
    for &output in saved.keys().skip(1) {
        claim(output)?.renew().await?;
    }
    for (&output, saved) in saved {
        claim(output)?.commit(saved).await?;
    }
    Ok(())
}

/// Deletes a job's runs, apart from those that its failed task needs.
async fn clear_runs(
    store: &Store,
    id: &JobId,
    post_mortem: Option<&PostMortem>,
) -> Result<(), StorageError> {
    let (directory, kept) =
        (Store::job_directory(id), post_mortem.map(PostMortem::objects).unwrap_or_default());
    if kept.is_empty() {
        return store.delete_all(&directory).await;
    }
    let names = store.list(&directory).await?.into_iter().map(|object| object.name);
    store.delete(&Vec::from_iter(names.filter(|name| !kept.contains(name.as_str())))).await
}

impl Core {
    pub(super) fn list_finished(&mut self, summary: JobSummary) {
        self.finished.retain(|known| known.id != summary.id);
        let at = self.finished.partition_point(|known| known.submitted_ms > summary.submitted_ms);
        self.finished.insert(at, summary);
        self.finished.truncate(LISTED);
    }

    pub(super) fn remember(&mut self, record: Arc<JobRecord>) {
        self.recent.retain(|older| older.transcript.size() < RECENT_BYTES);
        self.recent.push_front(record);
        self.recent.truncate(RECENT);
    }
}
