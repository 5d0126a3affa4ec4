//! `wasmgrid rerun`: plays coordinator to one job process, for one task.

use super::admin::StoreChoice;
use super::text;
use crate::coordinator::PostMortem;
use crate::ids::{JobId, TaskId};
use crate::location::Location;
use crate::machine;
use crate::protocol::{Assignment, FromRunner, ToRunner};
use crate::storage::Store;
use crate::task::Target;
use crate::worker::JobProcess;
use anyhow::{Context, Result, ensure};
use clap::Args;

#[derive(Args)]
#[command(
    after_help = "It reads the job's inputs and store, and writes nothing.\n\nExample:\n  wasmgrid rerun wordcount-1f0c9a33e2 1.7"
)]
pub struct Rerun {
    /// The failed job's id
    id: JobId,
    /// The task that the failure names, such as 1.7
    task: TaskId,
    #[command(flatten)]
    choice: StoreChoice,
}

impl Rerun {
    pub async fn execute(self) -> Result<()> {
        let store: Store = self.choice.open().await?;
        let place: &Location = store.location();
        let kept = store.get_sealed(&PostMortem::path(&self.id)).await?;
        let PostMortem { spec, floats, journal, mut task } =
            kept.with_context(|| format!("{place} has no failed task of a job {}", self.id))?;
        ensure!(task.id == self.task, "the task that is kept of {} is {}", self.id, task.id);
        task.target = Target::Nowhere;

        let (ended, mut endings) = tokio::sync::mpsc::unbounded_channel();
        let died = ended.clone();
        let process = JobProcess::start(
            Assignment {
                spec,
                floats,
                store: place.clone(),
                machine: machine::describe(Some(1), None),
            },
            move |message| match message {
                FromRunner::Log(_, printed) => {
                    eprint!("{}", text::harmless(&String::from_utf8_lossy(&printed)))
                }
                FromRunner::Finished(_, result) => _ = ended.send(result.err()),
                _ => {}
            },
            move |failure| _ = died.send(failure),
        );
        process.send(ToRunner::Journal(0, journal));
        process.send(ToRunner::Run(Box::new(task)));
        match endings.recv().await.flatten() {
            Some(failure) => Err(failure.into()),
            None => text::print(format_args!("task {} succeeded this time", self.task)),
        }
    }
}
