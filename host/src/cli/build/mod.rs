//! `wasmgrid build`: runs a project's own toolchain with the flags that make a fast component.

mod c;
mod interpreted;
mod project;
mod rust;

use super::text;
use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use project::Project;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(Args)]
pub struct Build {
    /// The job's directory
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// Which of a crate's binaries to build
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
}

impl Build {
    pub fn execute(self) -> Result<()> {
        text::print(component(&self.directory, self.bin.as_deref())?.display())
    }
}

/// The languages that `new` and `build` know.
#[derive(Clone, Copy, ValueEnum)]
pub enum Language {
    Rust,
    Python,
    Js,
    C,
}

impl Language {
    /// Its folder in `host/templates`, and the file that marks a project of it.
    pub fn layout(self) -> (&'static str, &'static str) {
        match self {
            Self::Rust => ("rust/", "Cargo.toml"),
            Self::Python => ("python/", "glue.py"),
            Self::Js => ("js/", "glue.js"),
            Self::C => ("c/", "glue.c"),
        }
    }
}

/// Builds the project in `directory`, and returns the path of its component.
pub fn component(directory: &Path, bin: Option<&str>) -> Result<PathBuf> {
    let is_used = |language: &&Language| directory.join(language.layout().1).is_file();
    match Language::value_variants().iter().find(is_used) {
        Some(Language::Rust) => rust::build(directory, bin),
        Some(Language::Python) => Project::new(directory)?.build_if_changed(interpreted::python),
        Some(Language::Js) => Project::new(directory)?.build_if_changed(interpreted::javascript),
        Some(Language::C) => Project::new(directory)?.build(c::build),
        None => bail!("{} is not a job's directory: `wasmgrid new` makes one", directory.display()),
    }
}

/// Runs a tool in `directory`, with its stderr on ours, and returns its stdout.
fn tool(directory: &Path, command: &mut Command, to_install: &str) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output =
        command.current_dir(directory).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| anyhow!("cannot run `{name}` ({error}): {to_install}"))?;
    ensure!(output.status.success(), "`{name}` failed in {}", directory.display());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
