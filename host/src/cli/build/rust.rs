//! A crate, built by cargo.

use super::tool;
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "wasm32-wasip2";
/// SIMD, a stack as deep as a native program's, and more inlining, since a call costs more in Wasm.
const RUST_FLAGS: [&str; 3] = [
    "-Ctarget-feature=+simd128",
    "-Clink-arg=-zstack-size=8388608",
    "-Cllvm-args=-inlinehint-threshold=1500",
];

pub fn build(directory: &Path, bin: Option<&str>) -> Result<PathBuf> {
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
