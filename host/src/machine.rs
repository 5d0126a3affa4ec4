//! This machine: what it has, and where wasmgrid keeps things on it.

use crate::spec::Machine;
use std::io;
use std::path::{Path, PathBuf};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The cores and memory that this process may use, which a cgroup may limit.
pub fn describe(slots: Option<u32>, memory: Option<u64>) -> Machine {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let name = format!("{}:{}", System::host_name().unwrap_or_default(), std::process::id());
    Machine {
        name,
        cpu: std::env::consts::ARCH.into(),
        cores,
        slots: slots.unwrap_or(cores),
        memory: memory.unwrap_or_else(available_memory),
    }
}

fn available_memory() -> u64 {
    let Ok(mut system) = System::new() else { return u64::MAX };
    let own = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing(),
    );
    let limit = system
        .process(own)
        .and_then(|process| process.cgroup_limits())
        .map(|limits| limits.total_memory);
    limit.unwrap_or(u64::MAX).min(system.total_memory())
}

fn own_directory(variable: &str, default: Option<PathBuf>) -> PathBuf {
    let default = || default.unwrap_or_else(std::env::temp_dir).join("wasmgrid");
    let path = std::env::var_os(variable)
        .filter(|path| !path.is_empty())
        .map_or_else(default, PathBuf::from);
    std::path::absolute(&path).unwrap_or(path)
}

/// Compiled code, spill files, and the default store of `run`.
pub fn cache_directory() -> PathBuf {
    own_directory("WASMGRID_CACHE_DIR", dirs::cache_dir())
}

/// The token that a coordinator made here.
pub fn config_directory() -> PathBuf {
    own_directory("WASMGRID_CONFIG_DIR", dirs::config_dir())
}

/// Makes a directory that only this user can enter.
pub fn create_private(path: &Path) -> io::Result<&Path> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).map(|()| path)
}
