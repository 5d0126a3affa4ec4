//! `wasmgrid jobs`, `status`, `logs`, `cancel` and `workers`.

use super::follow::{self, Tagger};
use super::{Remote, text};
use crate::coordinator::Cursor;
use crate::ids::JobId;
use crate::status::{JobStatus, JobSummary, StageStatus, WorkerStatus, duration};
use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use std::io::Write;
use std::time::Duration;

#[derive(Args)]
pub struct Listing {
    #[command(flatten)]
    remote: Remote,
    /// Prints JSON
    #[arg(long)]
    json: bool,
}

impl Listing {
    pub async fn jobs(self) -> Result<()> {
        let jobs: Vec<JobSummary> = self.remote.client()?.get("jobs").await?;
        if self.json {
            return text::print_json(&jobs);
        }
        let row = |job: &JobSummary| {
            [
                job.id.to_string(),
                job.name.clone(),
                job.owner.clone(),
                job.state.to_string(),
                job.submitted(),
                duration(job.elapsed_ms * 1000),
                job.tasks_done.to_string(),
            ]
        };
        text::print(text::table(
            ["ID", "NAME", "OWNER", "STATE", "SUBMITTED", "TIME", "TASKS"],
            jobs.iter().map(row),
        ))
    }

    pub async fn workers(self) -> Result<()> {
        let workers: Vec<WorkerStatus> = self.remote.client()?.get("workers").await?;
        if self.json {
            return text::print_json(&workers);
        }
        let row = |WorkerStatus { machine, running, tasks_done, state }| {
            let counts = [machine.cores, machine.slots, running].map(|count| count.to_string());
            let [cores, slots, running] = counts;
            [
                machine.name,
                state,
                machine.cpu,
                cores,
                ByteSize(machine.memory).to_string(),
                slots,
                running,
                tasks_done.to_string(),
            ]
        };
        text::print(text::table(
            ["NAME", "STATE", "CPU", "CORES", "MEMORY", "SLOTS", "RUNNING", "DONE"],
            workers.into_iter().map(row),
        ))
    }
}

#[derive(Args)]
pub struct About {
    /// The job's id
    id: JobId,
    #[command(flatten)]
    listing: Listing,
}

impl About {
    pub async fn status(self) -> Result<()> {
        let status: JobStatus =
            self.listing.remote.client()?.get(&format!("jobs/{}", self.id)).await?;
        if self.listing.json {
            return text::print_json(&status);
        }
        text::print(text::summary(&status))?;
        status
            .waiting_for
            .iter()
            .try_for_each(|what| text::print(format_args!("  waiting for {what}")))?;
        if !status.stages.is_empty() {
            let heading = StageStatus::COLUMNS.map(str::to_uppercase);
            text::print(format_args!(
                "\n{}",
                text::table(
                    heading.each_ref().map(String::as_str),
                    status.stages.iter().map(StageStatus::cells)
                )
            ))?;
        }
        status.failure.iter().try_for_each(|failure| {
            text::print(format_args!("\nerror: {}", text::harmless(&failure.to_string())))
        })
    }

    /// Returns once the job has ended, which it may have done by itself.
    pub async fn cancel(self) -> Result<()> {
        let client = self.listing.remote.client()?;
        client.post::<()>(&format!("jobs/{}/cancel", self.id), &()).await?;
        let status =
            follow::updates(follow::asking(&client, &self.id, Duration::ZERO, true), |_, _| Ok(()))
                .await?;
        if self.listing.json {
            text::print_json(&status)
        } else {
            text::print(format_args!("{} {}", self.id, status.job.state))
        }
    }
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    about: About,
    /// Goes on printing until the job ends
    #[arg(long, short)]
    follow: bool,
}

impl Logs {
    pub async fn execute(self) -> Result<()> {
        let About { id, listing } = self.about;
        let (client, mut tagger) = (listing.remote.client()?, Tagger::default());
        let mut show = |update: crate::coordinator::Update, is_last| {
            let lines = tagger.lines(update.lines, is_last);
            match listing.json {
                true => lines.iter().try_for_each(|line| text::print(serde_json::to_string(line)?)),
                false => Ok(std::io::stdout().write_all(follow::tagged(&lines).as_bytes())?),
            }
        };
        if self.follow {
            return follow::updates(follow::asking(&client, &id, Duration::MAX, false), show)
                .await
                .map(drop);
        }
        let mut cursor = Some(Cursor::default());
        while let Some(at) = cursor {
            let update = client.follow(&id, at, Duration::ZERO).await?;
            cursor = update.has_more.then_some(update.next);
            show(update, cursor.is_none())?;
        }
        Ok(())
    }
}
