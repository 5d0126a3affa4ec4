//! The options that `run` and `submit` share.

use super::build;
use crate::ids::{Digest, JobId};
use crate::limits;
use crate::location::Location;
use crate::sandbox;
use crate::spec::JobSpec;
use anyhow::{Result, anyhow};
use bytes::Bytes;
use bytesize::ByteSize;
use clap::Args;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Args)]
pub struct JobOptions {
    /// A .wasm component, or a directory to build one from
    job: PathBuf,
    /// A file, directory, glob or s3:// URL that the job may read (repeatable)
    #[arg(long = "input", short, value_name = "URL")]
    inputs: Vec<Location>,
    /// A directory or s3:// URL that the job may write (repeatable)
    #[arg(long = "output", short, value_name = "URL")]
    outputs: Vec<Location>,
    /// Replaces the part files that an output already has
    #[arg(long)]
    overwrite: bool,
    /// The memory of each task; what does not fit spills to disk
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory: ByteSize,
    /// Gives the same floating-point bits on every CPU family, at some cost in speed
    #[arg(long)]
    portable_floats: bool,
    /// Fails the job if it takes longer, such as 90s or 2h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Fails the job if its code runs this long without reading or writing anything
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "1h")]
    stall_timeout: Duration,
    /// Shows no progress and no summary
    #[arg(long, short)]
    pub quiet: bool,
    /// The job's own arguments
    #[arg(last = true)]
    args: Vec<String>,
}

fn read_component(path: &Path) -> Result<Bytes> {
    let read = || -> Result<Bytes> {
        limits::check_size("the component", path.metadata()?.len(), limits::COMPONENT_BYTES)?;
        let component = std::fs::read(path)?;
        sandbox::inspect(&component)?;
        Ok(component.into())
    };
    read().map_err(|error| anyhow!("cannot run {}: {error}", path.display()))
}

impl JobOptions {
    /// The request and its component, which is built first if need be.
    pub fn load(self, id: Option<JobId>) -> Result<(JobSpec<Location>, Bytes)> {
        let path = if self.job.is_dir() { build::component(&self.job, None)? } else { self.job };
        let (component, name) = (
            read_component(&path)?,
            path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        );
        let Self {
            inputs,
            outputs,
            overwrite,
            memory: ByteSize(memory),
            portable_floats,
            timeout,
            stall_timeout,
            args,
            ..
        } = self;
        let (id, hash) = (id.unwrap_or_else(|| JobId::generate(&name)), Digest::of(&component));
        Ok((
            JobSpec {
                id,
                name,
                component: hash,
                inputs,
                outputs,
                overwrite,
                memory,
                portable_floats,
                timeout,
                stall_timeout,
                args,
            },
            component,
        ))
    }
}
