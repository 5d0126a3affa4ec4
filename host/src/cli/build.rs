//! `wasmgrid build`: runs a project's own toolchain with the flags that make a fast component.

use super::text;
use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const TARGET: &str = "wasm32-wasip2";
/// SIMD, and a stack as deep as a native program's.
const RUST_FLAGS: [&str; 2] = ["-Ctarget-feature=+simd128", "-Clink-arg=-zstack-size=8388608"];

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

/// Builds the project in `directory`, and returns the path of its component.
pub fn component(directory: &Path, bin: Option<&str>) -> Result<PathBuf> {
    match directory.join("Cargo.toml").is_file() {
        true => rust(directory, bin),
        false => {
            bail!("{} is not a job's directory: `wasmgrid new` makes one", directory.display())
        }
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

fn rust(directory: &Path, bin: Option<&str>) -> Result<PathBuf> {
    const RUSTUP: &str = "install Rust with rustup";
    let libraries = tool(
        directory,
        Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]),
        RUSTUP,
    )?;
    if !Path::new(libraries.trim()).is_dir() {
        tool(
            directory,
            Command::new("rustup").args(["target", "add", TARGET]),
            &format!("install Rust's {TARGET} target"),
        )?;
    }
    let own_flags = std::env::var("RUSTFLAGS").unwrap_or_default();
    let mut cargo = Command::new("cargo");
    cargo.args([
        "build",
        "--release",
        "--target",
        TARGET,
        "--message-format=json-render-diagnostics",
    ]);
    cargo.args([
        "--config",
        "profile.release.lto=true",
        "--config",
        "profile.release.codegen-units=1",
    ]);
    cargo.args(bin.into_iter().flat_map(|bin| ["--bin", bin]));
    cargo.env(
        "CARGO_ENCODED_RUSTFLAGS",
        Vec::from_iter(RUST_FLAGS.into_iter().chain(own_flags.split_whitespace())).join("\x1f"),
    );
    let messages = tool(directory, &mut cargo, RUSTUP)?;
    let messages =
        messages.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let files = messages.flat_map(|mut message| {
        serde_json::from_value::<Vec<PathBuf>>(message["filenames"].take()).unwrap_or_default()
    });
    // A dependency that is also a dynamic library leaves its file in `deps`.
    let is_own = |path: &PathBuf| {
        path.extension().is_some_and(|e| e == "wasm")
            && !path.parent().is_some_and(|parent| parent.ends_with("deps"))
    };
    match <[PathBuf; 1]>::try_from(Vec::from_iter(files.filter(is_own))) {
        Ok([component]) => Ok(component),
        Err(found) => bail!(
            "{} builds {} components: choose one with `wasmgrid build --bin NAME`",
            directory.display(),
            found.len()
        ),
    }
}
