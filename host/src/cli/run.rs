//! `wasmgrid run`: a coordinator and a worker in one process, joined by a channel.

use super::job::JobOptions;
use super::run_lock::RunLock;
use super::{follow, on_termination};
use crate::access::{Principal, Token, Tokens};
use crate::coordinator::Coordinator;
use crate::link::Link;
use crate::location::Location;
use crate::spec::Machine;
use crate::storage::{Patience, Store};
use crate::worker::Worker;
use crate::{api, machine, ui};
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

#[derive(Args)]
#[command(
    after_help = "Example:\n  wasmgrid run wordcount.wasm --input 'books/*.txt' --output counts"
)]
pub struct Run {
    #[command(flatten)]
    job: JobOptions,
    /// Where shuffles and snapshots go [default: in the user's cache]
    #[arg(long, value_name = "URL")]
    store: Option<Location>,
    /// How many tasks run at once [default: the cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    slots: Option<u32>,
    /// Serves the job's web page on loopback, and goes on doing so until Ctrl-C
    #[arg(long)]
    ui: bool,
}

pub fn default_store() -> Result<Location> {
    let cache = machine::cache_directory();
    machine::create_private(&cache)
        .with_context(|| format!("cannot create {}: set WASMGRID_CACHE_DIR", cache.display()))?;
    Ok(Location::Local(cache.join("store")))
}

/// Opens a store, after a first contact that fails quickly if its address is wrong.
pub async fn open_store(location: &Location) -> Result<Store> {
    let location = location.resolved();
    Store::open(&location, Patience::Brief).await?.initialize().await?;
    Ok(Store::open(&location, Patience::Long).await?)
}

impl Run {
    pub async fn execute(self) -> Result<()> {
        let (quiet, machine) = (self.job.quiet, machine::describe(self.slots, None));
        let (request, component) = self.job.load(None)?;
        let (id, needed) = (request.id.clone(), ByteSize(Machine::footprint(request.memory)));
        ensure!(
            machine.slots_for(request.memory) > 0,
            "this --memory needs {needed}, and the machine has {}",
            ByteSize(machine.memory)
        );
        let store = open_store(&self.store.clone().map_or_else(default_store, Ok)?).await?;
        let coordinator = Coordinator::local(store.clone(), RunLock::path(&id)).await?;
        let outputs: Vec<_> = request.outputs.iter().map(Location::resolved).collect();
        RunLock::clear_dead(store.location(), &outputs).await;
        let _lock = RunLock::hold(coordinator.holder(&id), store.location(), outputs)?;

        let (near, far) = Link::pair();
        tokio::spawn(coordinator.clone().attach(near));
        let worker = tokio::spawn(async move {
            Worker::new(machine).serve(far, &CancellationToken::new()).await
        });
        store.put_component(request.component, component).await?;
        let interrupted = CancellationToken::new();
        let signal = interrupted.clone();
        on_termination(move || signal.cancel())?;
        coordinator.submit(request, &Principal::root()).await?;

        if self.ui {
            eprintln!("watch it at {}", serve_pages(&coordinator).await?);
        }

        let (signal, own, job) = (interrupted.clone(), coordinator.clone(), id.clone());
        tokio::spawn(async move {
            signal.cancelled().await;
            own.cancel(&job, "the job was interrupted");
        });

        let ask = async |cursor, wait| {
            coordinator.follow(&id, cursor, wait).await?.context("the job has vanished")
        };
        let store_option = self.store.map_or(String::new(), |store| format!(" --store {store}"));
        let result = tokio::select! {
            result = follow::to_end(ask, quiet, &store_option) => result,
            parting = worker => Err(parting?.err().context("the worker has stopped")?.into()),
        };
        if self.ui && !interrupted.is_cancelled() {
            eprintln!("the job has ended, and its page is served until Ctrl-C");
            interrupted.cancelled().await;
        }
        result
    }
}

/// Returns a link that signs its user in.
async fn serve_pages(coordinator: &Arc<Coordinator>) -> Result<String> {
    let (listener, token) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await?, Token::generate());
    let link = format!("http://{}/sign-in?token={}", listener.local_addr()?, token.secret());
    let tokens = Arc::new(Tokens::only(coordinator.store(), token));
    let app = api::App { coordinator: coordinator.clone(), tokens, is_secure: false };
    tokio::spawn(api::serve(listener, None, ui::router().with_state(app)));
    Ok(link)
}
