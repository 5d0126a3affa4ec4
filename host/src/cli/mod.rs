//! The command line. Failures become prose here, and nowhere else.

mod admin;
mod build;
mod follow;
mod job;
mod new;
mod progress;
mod query;
mod rerun;
mod run;
mod run_lock;
mod serve;
mod submit;
mod text;

use crate::access::Token;
use crate::api::{Client, ClientError};
use crate::failure::{Cause, Failure};
use crate::worker::JobProcess;
use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  wasmgrid new hello && wasmgrid run hello --input hello/data --output counts
  wasmgrid coordinator --store s3://bucket/grid --listen 0.0.0.0:7420
  wasmgrid worker --coordinator https://host:7420
  wasmgrid submit job.wasm --coordinator https://host:7420 --input s3://bucket/in --output s3://bucket/out

Exit codes: 0 success; 1 failure; 2 bad usage; 3 the coordinator cannot be reached; 4 cancelled.";

/// A compute grid for WebAssembly components.
#[derive(Parser)]
#[command(name = "wasmgrid", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Makes a word-count job with sample data, ready to run
    New(new::New),
    /// Builds a job's component, and prints its path
    Build(build::Build),
    /// Runs a job on this machine
    Run(run::Run),
    /// Starts the coordinator of a grid
    Coordinator(serve::CoordinatorOptions),
    /// Adds this machine to a grid
    Worker(serve::WorkerOptions),
    /// Runs a job on a grid
    Submit(submit::Submit),
    /// Lists jobs
    Jobs(query::Listing),
    /// Shows a job's stages, costs and failure
    Status(query::About),
    /// Waits for a job to end, and exits as `submit` would
    Wait(submit::Wait),
    /// Prints a job's log
    Logs(query::Logs),
    /// Stops a job, leaving its outputs as they were
    Cancel(query::About),
    /// Lists workers
    Workers(query::Listing),
    /// Makes, lists and revokes named tokens
    Token(admin::TokenOptions),
    /// Runs the task that failed a job again, on this machine
    Rerun(rerun::Rerun),
    /// Deletes old snapshots, components and history
    Gc(admin::Gc),
    /// Prints a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(name = JobProcess::COMMAND, hide = true)]
    JobProcess,
}

/// How to reach a grid. The token is `WASMGRID_TOKEN`, or the one that a coordinator made here.
#[derive(Args)]
struct Remote {
    /// The coordinator's address
    #[arg(long, env = "WASMGRID_COORDINATOR", value_name = "URL", default_value = serve::DEFAULT_ADDRESS, global = true)]
    coordinator: String,
}

fn connect(address: &str) -> Result<Client> {
    Ok(Client::new(address, Token::find()?)?)
}

impl Remote {
    fn client(&self) -> Result<Client> {
        connect(&self.coordinator)
    }
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    crate::access::crypto();
    let Err(error) = dispatch(Cli::parse().command) else { return ExitCode::SUCCESS };
    // Whoever reads our output has had enough.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {}", text::harmless(&error.to_string()));
    match (error.downcast_ref::<ClientError>(), error.downcast_ref::<Failure>()) {
        (Some(ClientError::Unreachable(..)), _) => ExitCode::from(3),
        (_, Some(failure)) if failure.cause == Cause::Cancelled => ExitCode::from(4),
        _ => ExitCode::FAILURE,
    }
}

fn dispatch(command: Command) -> Result<()> {
    let is_server = matches!(command, Command::Coordinator(_) | Command::Worker(_));
    let level = if is_server { tracing::Level::INFO } else { tracing::Level::ERROR };
    let own_only = tracing_subscriber::filter::Targets::new().with_target("wasmgrid", level);
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).finish();
    tracing::subscriber::set_global_default(tracing_subscriber::layer::SubscriberExt::with(
        logger, own_only,
    ))?;
    // One thread passes a message on without waking another, which matters for small tasks.
    let mut runtime = match command {
        Command::JobProcess => return Ok(crate::runner::serve()?),
        Command::Coordinator(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::New(options) => options.execute(),
            Command::Build(options) => options.execute(),
            Command::Run(options) => options.execute().await,
            Command::Coordinator(options) => options.execute().await,
            Command::Worker(options) => options.execute().await,
            Command::Submit(options) => options.execute().await,
            Command::Jobs(options) => options.jobs().await,
            Command::Status(options) => options.status().await,
            Command::Wait(options) => options.execute().await,
            Command::Logs(options) => options.execute().await,
            Command::Cancel(options) => options.cancel().await,
            Command::Workers(options) => options.workers().await,
            Command::Token(options) => options.execute().await,
            Command::Rerun(options) => options.execute().await,
            Command::Gc(options) => options.execute().await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "wasmgrid", &mut script);
                text::print(String::from_utf8(script)?.trim_end())
            }
            Command::JobProcess => unreachable!("it has its own runtime"),
        }
    });
    runtime.shutdown_background();
    result
}

/// Waits for Ctrl-C or SIGTERM. The handlers are in place once this returns its future.
fn termination() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut first, mut second) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut first, mut second) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
    Ok(async move {
        tokio::select! {
            _ = first.recv() => {}
            _ = second.recv() => {}
        }
    })
}

/// Calls `wind_down` on the first request to end, and exits on the second.
fn on_termination(wind_down: impl FnOnce() + Send + 'static) -> Result<()> {
    let first = termination()?;
    tokio::spawn(async move {
        first.await;
        let second = termination();
        wind_down();
        if let Ok(second) = second {
            second.await;
            std::process::exit(130);
        }
    });
    Ok(())
}
