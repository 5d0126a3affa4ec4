//! `wasmgrid submit` and `wasmgrid wait`.

use super::job::JobOptions;
use super::{Remote, follow, text};
use crate::ids::JobId;
use anyhow::Result;
use clap::Args;
use std::time::Duration;

#[derive(Args)]
struct Patience {
    /// How long to wait for a coordinator that has gone away to come back
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "10m")]
    reconnect_for: Duration,
}

#[derive(Args)]
#[command(
    after_help = "The job goes on if this command is interrupted. Paths must mean the same on every machine.\n\n\
    Example:\n  wasmgrid submit job.wasm --id nightly-0102 --input s3://logs/0102 --output s3://reports/0102"
)]
pub struct Submit {
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    remote: Remote,
    /// Names the job. Submitting the same job with this id again follows it, and does not rerun it
    #[arg(long)]
    id: Option<JobId>,
    /// Prints the job's id and returns at once
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    patience: Patience,
}

impl Submit {
    pub async fn execute(self) -> Result<()> {
        let (client, quiet) = (self.remote.client()?, self.job.quiet);
        let (request, component) = self.job.load(self.id)?;
        client.put_component(component).await?;
        client.post::<()>("jobs", &request).await?;
        if self.detach {
            return text::print(request.id);
        }
        if !quiet {
            eprintln!("submitted {}", request.id);
        }
        let option = format!(" --coordinator {}", self.remote.coordinator);
        follow::to_end(
            follow::asking(&client, &request.id, self.patience.reconnect_for, true),
            quiet,
            &option,
        )
        .await
    }
}

#[derive(Args)]
pub struct Wait {
    /// The job's id
    id: JobId,
    #[command(flatten)]
    remote: Remote,
    /// Prints the job's final status as JSON, in place of its output
    #[arg(long)]
    json: bool,
    /// Shows no progress and no summary
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    patience: Patience,
}

impl Wait {
    pub async fn execute(self) -> Result<()> {
        let client = self.remote.client()?;
        let ask = follow::asking(&client, &self.id, self.patience.reconnect_for, false);
        if !self.json {
            return follow::to_end(
                ask,
                self.quiet,
                &format!(" --coordinator {}", self.remote.coordinator),
            )
            .await;
        }
        let status = follow::updates(ask, |_, _| Ok(())).await?;
        text::print_json(&status)?;
        status.failure.map_or(Ok(()), |failure| Err(failure.into()))
    }
}
