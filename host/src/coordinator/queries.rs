//! What clients ask about jobs and workers.

use super::ending::LISTED;
use super::record::{Cursor, Heading, JobRecord, LogLine, Update};
use super::{Collected, Coordinator};
use crate::ids::JobId;
use crate::status::{JobStatus, JobSummary, State, TaskTime, WorkerStatus};
use crate::storage::{StorageError, Store};
use crate::task::Metrics;
use futures::{StreamExt, stream};
use std::sync::Arc;
use std::time::Duration;

type Result<T> = std::result::Result<T, StorageError>;

impl Coordinator {
    /// Active jobs, and the latest finished ones, the newest first.
    pub fn jobs(&self) -> Vec<JobSummary> {
        let core = self.core.lock();
        let active = core.jobs.iter().map(|(id, job)| {
            let (tasks_done, _, is_waiting) = core.scheduler.brief(id).unwrap_or_default();
            let summary = JobSummary { tasks_done, ..job.summary() };
            JobSummary { state: if is_waiting { State::Waiting } else { summary.state }, ..summary }
        });
        let mut jobs: Vec<_> = active.chain(core.finished.iter().cloned()).collect();
        jobs.sort_by_key(|job| std::cmp::Reverse(job.submitted_ms));
        jobs
    }

    /// The connected workers.
    pub fn workers(&self) -> Vec<WorkerStatus> {
        self.core.lock().scheduler.workers()
    }

    /// The tasks that wait for a slot, and the cost of all tasks since this coordinator started.
    pub fn load(&self) -> (u64, Metrics) {
        let core = self.core.lock();
        let mut totals = core.finished_totals;
        core.jobs
            .keys()
            .filter_map(|id| core.scheduler.brief(id))
            .for_each(|(_, own, _)| totals += own);
        (core.scheduler.backlog(), totals)
    }

    fn active_status(&self, core: &super::Core, id: &JobId) -> Option<JobStatus> {
        core.scheduler.status(self.started.elapsed(), core.jobs.get(id)?.summary())
    }

    async fn finished(&self, id: &JobId) -> Result<Option<Arc<JobRecord>>> {
        if let Some(record) =
            self.core.lock().recent.iter().find(|record| record.heading.summary().id == *id)
        {
            return Ok(Some(record.clone()));
        }
        let record = JobRecord::load(&self.store, id).await?.map(Arc::new);
        Ok(record.inspect(|record| self.core.lock().remember(record.clone())))
    }

    /// How a job is doing, if there is such a job.
    pub async fn status(&self, id: &JobId) -> Result<Option<JobStatus>> {
        let active = self.active_status(&self.core.lock(), id);
        if active.is_some() {
            Ok(active)
        } else {
            Ok(self.finished(id).await?.map(|record| record.heading.status.clone()))
        }
    }

    /// When and where a job's tasks ran.
    pub async fn timeline(&self, id: &JobId) -> Result<Option<Vec<TaskTime>>> {
        let active = self.core.lock().scheduler.timeline(id);
        if active.is_some() {
            Ok(active)
        } else {
            Ok(self.finished(id).await?.map(|record| record.timeline.clone()))
        }
    }

    /// The end of a job's log.
    pub async fn log_tail(&self, id: &JobId) -> Result<Vec<LogLine>> {
        let active = self.core.lock().jobs.get(id).map(|job| job.transcript.tail());
        match active {
            Some(tail) => Ok(tail),
            None => Ok(self
                .finished(id)
                .await?
                .map(|record| record.transcript.tail())
                .unwrap_or_default()),
        }
    }

    /// A job's status and the text after `cursor`, once the job has ended or `wait` has passed.
    pub async fn follow(
        &self,
        id: &JobId,
        cursor: Cursor,
        wait: Duration,
    ) -> Result<Option<Update>> {
        let ended = self.core.lock().jobs.get(id).map(|job| job.ended.clone());
        if let Some(ended) = ended {
            let _ = tokio::time::timeout(wait, ended.cancelled()).await;
        }
        {
            let core = self.core.lock();
            if let Some((job, status)) = core.jobs.get(id).zip(self.active_status(&core, id)) {
                return Ok(Some(job.transcript.since(cursor, self.epoch, status)));
            }
        }
        let record = self.finished(id).await?;
        Ok(record.map(|record| {
            record.transcript.since(cursor, record.heading.epoch, record.heading.status.clone())
        }))
    }

    /// Lists the jobs that earlier coordinators finished.
    pub(super) async fn load_history(self: Arc<Self>) {
        let mut headings = self.store.list("history").await.unwrap_or_default();
        headings.retain(|object| object.name.ends_with("/status.json"));
        headings.sort_by_key(|object| std::cmp::Reverse(object.modified));
        let ids: Vec<JobId> = headings
            .iter()
            .take(LISTED)
            .filter_map(|object| object.name.split('/').nth(1)?.parse().ok())
            .collect();
        let load = |id, store: Store| async move { Heading::load(&store, &id).await };
        let mut loaded =
            stream::iter(ids).map(|id| load(id, self.store.clone())).buffer_unordered(16);
        while let Some(heading) = loaded.next().await {
            if let Ok(Some(heading)) = heading {
                let mut core = self.core.lock();
                if !core.jobs.contains_key(&heading.summary().id) {
                    core.list_finished(heading.status.job);
                }
            }
        }
    }

    /// Deletes what has not been used for `retention`, and is not needed by an active job.
    pub async fn collect_garbage(&self, retention: Duration) -> Result<Collected> {
        let active =
            Vec::from_iter(self.core.lock().jobs.values().map(|job| job.submission.spec.clone()));
        let collected = super::collect_garbage(&self.store, retention, Some(&active)).await?;
        let mut core = self.core.lock();
        core.finished.retain(|job| !collected.jobs.contains(&job.id.to_string()));
        core.recent.clear();
        Ok(collected)
    }
}
