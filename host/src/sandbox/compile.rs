//! Compiles components, once for each machine.
//!
//! Native code is never taken from the shared store: whoever could write there could run anything
//! on every worker. The cache is in a directory that only this user can enter.

use crate::failure::{Cause, Failure};
use crate::ids::Digest;
use crate::machine;
use crate::spec::Floats;
use bytes::Bytes;
use std::hash::{Hash, Hasher};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};
use wasmtime::component::Component;
use wasmtime::{Config, Engine, ProfilingStrategy, WasmFeatures};

/// Compiled code that has not been used for this long is deleted.
const UNUSED_FOR: Duration = Duration::from_secs(14 * 24 * 3600);

fn engine(floats: &Floats) -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        .cranelift_nan_canonicalization(*floats == Floats::Portable)
        .relaxed_simd_deterministic(true)
        .wasm_features(WasmFeatures::THREADS | WasmFeatures::MEMORY64, false)
        .max_wasm_stack(super::WASM_STACK)
        .async_stack_size(super::THREAD_STACK)
        // Registering it costs more than a small job does, and guests do not unwind.
        .native_unwind_info(cfg!(windows));
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    config.with_host_memory(std::sync::Arc::new(super::memory::HugePages)).memory_init_cow(false);
    if std::env::var_os("WASMGRID_PERF_MAP").is_some() {
        config.profiler(ProfilingStrategy::PerfMap);
    }
    Engine::new(&config)
}

/// The component with this hash. `fetch` is called only if it has not been compiled here before.
pub fn compile(
    hash: Digest,
    floats: &Floats,
    fetch: impl FnOnce() -> Result<Bytes, Failure>,
) -> Result<Component, Failure> {
    let engine = engine(floats).map_err(|error| {
        Failure::new(Cause::Worker, format!("cannot start wasmtime: {error:#}"))
    })?;
    let mut settings = std::hash::DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    let directory = machine::cache_directory().join("compiled");
    let path = directory.join(format!("{hash}-{:x}", settings.finish()));
    if let Some(component) = load(&engine, &path) {
        return Ok(component);
    }
    // Other workers on this machine wait for the first. Without a cache the job still runs.
    let lock = machine::create_private(&directory)
        .and_then(|_| std::fs::File::create(path.with_extension("lock")));
    if let Some(component) =
        lock.as_ref().ok().and_then(|lock| lock.lock().ok()).and_then(|()| load(&engine, &path))
    {
        return Ok(component);
    }
    let compiled = Component::new(&engine, fetch()?)
        .map_err(|error| Failure::job(format!("the component is not valid: {error:#}")))?;
    let _ = save(&compiled, &directory, &path);
    Ok(compiled)
}

fn load(engine: &Engine, path: &Path) -> Option<Component> {
    let file = std::fs::File::open(path).ok()?;
    let meta = file.metadata().ok()?;
    #[cfg(unix)]
    // SAFETY: `geteuid` has no preconditions.
    if std::os::unix::fs::MetadataExt::uid(&meta) != unsafe { libc::geteuid() } {
        return None;
    }
    if meta.modified().ok()?.elapsed().is_ok_and(|age| age > UNUSED_FOR / 14) {
        let _ = file.set_modified(SystemTime::now());
    }
    // SAFETY: only `save`, run by this user, writes these files, and it never changes one in place.
    unsafe { Component::deserialize_file(engine, path) }.ok()
}

fn save(component: &Component, directory: &Path, path: &Path) -> wasmtime::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(&component.serialize()?)?;
    // A file that a power cut had left half written would be run as it is.
    file.as_file().sync_all()?;
    file.persist(path)?;
    for entry in std::fs::read_dir(directory)?.flatten() {
        if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > UNUSED_FOR) {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
