//! `wasmgrid token` and `wasmgrid gc`.

use super::{Remote, connect, run, text};
use crate::access::{Principal, Role};
use crate::coordinator::{Collected, collect_garbage};
use crate::location::Location;
use crate::storage::{Patience, Store};
use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand, ValueEnum};
use std::time::Duration;

#[derive(Args)]
#[command(
    after_help = "Example:\n  wasmgrid token create reports --role submit --input s3://logs --output s3://reports"
)]
pub struct TokenOptions {
    #[command(flatten)]
    remote: Remote,
    #[command(subcommand)]
    action: Action,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum RoleName {
    /// Everything
    Admin,
    /// Submits jobs within stated places, and sees and cancels its own
    Submit,
    /// Joins as a worker
    Worker,
    /// Sees all jobs, workers and metrics
    View,
}

#[derive(Subcommand)]
enum Action {
    /// Makes a token and prints it. It cannot be shown again
    Create {
        name: String,
        #[arg(long)]
        role: RoleName,
        /// Where a submit token's jobs may read (repeatable)
        #[arg(long = "input", value_name = "URL")]
        inputs: Vec<Location>,
        /// Where they may write (repeatable)
        #[arg(long = "output", value_name = "URL")]
        outputs: Vec<Location>,
    },
    /// Lists the valid tokens, as JSON
    List,
    /// Makes a token worthless, and disconnects its workers
    Revoke { name: String },
}

impl TokenOptions {
    pub async fn execute(self) -> Result<()> {
        let client = self.remote.client()?;
        match self.action {
            Action::Create { name, role, inputs, outputs } => {
                ensure!(
                    role == RoleName::Submit || inputs.len() + outputs.len() == 0,
                    "only a submit token is limited to places"
                );
                let role = match role {
                    RoleName::Admin => Role::Admin,
                    RoleName::Submit => Role::Submit { inputs, outputs },
                    RoleName::Worker => Role::Worker,
                    RoleName::View => Role::View,
                };
                text::print(client.post::<String>("tokens", &Principal { name, role }).await?)
            }
            Action::List => text::print_json(&client.get::<Vec<Principal>>("tokens").await?),
            Action::Revoke { name } => {
                let name = percent_encoding::utf8_percent_encode(
                    &name,
                    percent_encoding::NON_ALPHANUMERIC,
                );
                Ok(client.delete(&format!("tokens/{name}")).await?)
            }
        }
    }
}

/// Which store a command is about.
#[derive(Args)]
pub struct StoreChoice {
    /// The store [default: the coordinator's if one is named, or else that of `run`]
    #[arg(long, value_name = "URL")]
    store: Option<Location>,
    /// The coordinator's address
    #[arg(long, env = "WASMGRID_COORDINATOR", value_name = "URL")]
    coordinator: Option<String>,
}

impl StoreChoice {
    pub async fn open(&self) -> Result<Store> {
        let location = match (&self.store, &self.coordinator) {
            (Some(store), _) => store.clone(),
            (None, Some(address)) => connect(address)?.get("store").await?,
            (None, None) => run::default_store()?,
        };
        Ok(Store::open(&location.resolved(), Patience::Brief).await?)
    }
}

#[derive(Args)]
pub struct Gc {
    #[command(flatten)]
    choice: StoreChoice,
    /// Keeps what has been used within this time
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "7d")]
    keep: Duration,
}

impl Gc {
    pub async fn execute(self) -> Result<()> {
        let Collected { jobs, snapshots, components, bytes } = match &self.choice {
            StoreChoice { store: None, coordinator: Some(address) } => {
                connect(address)?.post("gc", &self.keep).await?
            }
            choice => {
                let store = choice.open().await?;
                // Any other directory could have a `jobs` or a `history` of its own.
                ensure!(
                    choice.store.is_none() || store.identity().await?.is_some(),
                    "{} is not a wasmgrid store",
                    store.location()
                );
                collect_garbage(&store, self.keep, None).await?
            }
        };
        text::print(format_args!(
            "deleted {} jobs, {snapshots} snapshots and {components} components: {}",
            jobs.len(),
            ByteSize(bytes)
        ))
    }
}
