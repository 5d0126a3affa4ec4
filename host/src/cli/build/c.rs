//! C, built by the WASI SDK's clang or by the system's.

use super::project::Project;
use super::tool;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

const TO_INSTALL: &str = "set WASI_SDK_PATH to an unpacked wasi-sdk, or install Rust and run `apt-get install clang lld wasi-libc libclang-rt-dev-wasm32`";
const LINKER: &str = "wasm-component-ld";

pub fn build(Project { directory, component, .. }: &Project) -> Result<()> {
    let (clang, linker) = match std::env::var_os("WASI_SDK_PATH").map(PathBuf::from) {
        Some(sdk) => (sdk.join("bin/clang"), sdk.join("bin").join(LINKER)),
        None => {
            // Rust brings the linker, beside its own libraries.
            let libraries = tool(
                directory,
                Command::new("rustc").args(["--print", "target-libdir"]),
                TO_INSTALL,
            )?;
            ("clang".into(), Path::new(libraries.trim()).with_file_name("bin").join(LINKER))
        }
    };
    let clang = || {
        let mut command = Command::new(&clang);
        command.arg("--target=wasm32-wasi");
        command
    };
    for part in ["-print-file-name=libc.a", "-print-libgcc-file-name"] {
        let path = tool(directory, clang().arg(part), TO_INSTALL)?;
        ensure!(
            Path::new(path.trim()).is_file(),
            "clang has no {} for WebAssembly: {TO_INSTALL}",
            path.trim()
        );
    }
    let mut sources =
        Vec::from_iter(directory.read_dir()?.flatten().map(|entry| entry.file_name()));
    sources.retain(|name| Path::new(name).extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    let mut build = clang();
    build.args([
        "-std=gnu2x",
        "-O3",
        "-flto",
        "-msimd128",
        "-mbulk-memory",
        "-Wall",
        "-mexec-model=reactor",
    ]);
    build.arg(format!("-fuse-ld={}", linker.display())).args(["-Wl,--component-type,wit"]);
    build
        .args(["-Wl,-z,stack-size=8388608,--stack-first,--strip-debug"])
        .args(sources)
        .arg("-o")
        .arg(component);
    tool(directory, &mut build, TO_INSTALL).map(drop)
}
