//! `wasmgrid coordinator` and `wasmgrid worker`.

use super::run::open_store;
use super::{Remote, on_termination, termination, text};
use crate::access::{ServerIdentity, Token, Tokens};
use crate::api::{self, App, ClientError};
use crate::coordinator::Coordinator;
use crate::location::Location;
use crate::worker::{Parting, Worker};
use crate::{machine, ui};
use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use clap::Args;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
/// How long a worker tries to make its first contact, which is enough for a coordinator that was
/// started at the same moment.
const FIRST_CONTACT: Duration = Duration::from_secs(15);

#[derive(Args)]
#[command(
    after_help = "Its token is WASMGRID_TOKEN, or is made on first start. It prints its URL when it is ready.\n\n\
    Example:\n  wasmgrid coordinator --store s3://bucket/grid --listen 0.0.0.0:7420"
)]
pub struct CoordinatorOptions {
    /// A directory or s3:// URL that every worker can reach
    #[arg(long, value_name = "URL")]
    store: Location,
    /// Where to listen. Any address but loopback gets TLS
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Speaks TLS on loopback too
    #[arg(long)]
    tls: bool,
    /// Speaks plain HTTP on any address, behind a proxy that adds TLS
    #[arg(long, conflicts_with_all = ["tls", "tls_cert"])]
    no_tls: bool,
    /// Your own certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl CoordinatorOptions {
    pub async fn execute(self) -> Result<()> {
        // First, so that a mistaken second start does not depose a working coordinator.
        let listener = TcpListener::bind(&self.listen)
            .await
            .map_err(|error| anyhow!("cannot listen on {}: {error}", self.listen))?;
        let (address, (root, is_new)) = (listener.local_addr()?, Token::find_or_create()?);
        if is_new {
            tracing::info!(
                "made a token in {}: set WASMGRID_TOKEN to it on other machines",
                Token::file().display()
            );
        }
        let store = open_store(&self.store).await?;
        let identity = match self.tls_cert.zip(self.tls_key) {
            Some((chain, key)) => Some(ServerIdentity::from_files(&chain, &key)?),
            None if self.tls || !self.no_tls && !address.ip().is_loopback() => {
                Some(ServerIdentity::generated(&store, &root).await?)
            }
            None => None,
        };
        let (tls, pin) = identity.map(|identity| (identity.config, identity.pin)).unzip();
        let coordinator = Coordinator::durable(store.clone()).await?;
        let app = App {
            coordinator: coordinator.clone(),
            tokens: Arc::new(Tokens::load(&store, root, pin.flatten()).await?),
            is_secure: tls.is_some(),
        };
        let terminated = termination()?;
        text::print(format_args!("{}://{address}", if tls.is_some() { "https" } else { "http" }))?;
        tokio::select! {
            served = api::serve(listener, tls, api::router().merge(ui::router()).with_state(app)) => Ok(served?),
            error = coordinator.deposed() => Err(anyhow!("{error}")),
            // All that matters is in the log, so the next start goes on from here.
            () = terminated => Ok(()),
        }
    }
}

#[derive(Args)]
#[command(
    after_help = "On SIGTERM or Ctrl-C it finishes its tasks and leaves.\n\nExample:\n  wasmgrid worker --coordinator https://host:7420"
)]
pub struct WorkerOptions {
    #[command(flatten)]
    remote: Remote,
    /// How many tasks run at once [default: the cores that it may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    slots: Option<u32>,
    /// The memory for all its tasks [default: all that it may use]
    #[arg(long, value_name = "SIZE")]
    total_memory: Option<ByteSize>,
    /// What the grid calls it [default: host:pid]
    #[arg(long)]
    name: Option<String>,
    /// Exits if the coordinator is away for this long [default: 15s at the start, then never]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    reconnect_for: Option<Duration>,
}

impl WorkerOptions {
    pub async fn execute(self) -> Result<()> {
        let (client, mut machine) = (
            self.remote.client()?,
            machine::describe(self.slots, self.total_memory.map(|size| size.0)),
        );
        machine.name = self.name.unwrap_or(machine.name);
        let (mut worker, drain) = (Worker::new(machine), CancellationToken::new());
        let signal = drain.clone();
        on_termination(move || signal.cancel())?;
        let (mut patience, mut away_since) =
            (self.reconnect_for.unwrap_or(FIRST_CONTACT), Instant::now());
        while let Some(link) = drain.run_until_cancelled(client.link()).await {
            match link {
                Ok(link) => {
                    tracing::info!("connected to {}", self.remote.coordinator);
                    match worker.serve(link, &drain).await {
                        Ok(Parting::Drained) => break,
                        Ok(Parting::Lost) => tracing::warn!("lost the coordinator"),
                        // A store that has answered before will again.
                        Err(crate::worker::WorkerError::Storage(error))
                            if patience == Duration::MAX =>
                        {
                            tracing::warn!("{error}")
                        }
                        Err(error) => return Err(error.into()),
                    }
                    (patience, away_since) =
                        (self.reconnect_for.unwrap_or(Duration::MAX), Instant::now());
                }
                Err(ClientError::Unreachable(..)) if away_since.elapsed() < patience => {}
                Err(error) => return Err(error.into()),
            }
            // At random, so that a large grid does not come back all at once.
            tokio::time::sleep(
                (away_since.elapsed() / 8)
                    .clamp(Duration::from_millis(100), Duration::from_secs(1))
                    .mul_f64(0.5 + fastrand::f64()),
            )
            .await;
        }
        Ok(())
    }
}
