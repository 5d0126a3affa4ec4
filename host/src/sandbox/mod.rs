//! Runs a component with a memory limit and no access to anything but its [`Guest`].

mod compile;
mod functions;
mod inspect;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod memory;
mod wasi;

pub use compile::compile;
pub use functions::{Functions, Returned};
pub use inspect::{ComponentError, inspect};
pub use wasi::{Console, Stream};
pub use wasmtime::component::Resource;
pub use wasmtime::{Error, Result};

use crate::contract::map_reduce::context;
use crate::contract::{self, Job};
use crate::failure::Failure;
use crate::ids::Digest;
use std::sync::Arc;
use std::time::Duration;
use wasmtime::component::{Component, HasSelf, InstancePre, Linker, ResourceTable};
use wasmtime::{ResourceLimiter, Store, Trap, WasmBacktrace};
use wasmtime_wasi::{I32Exit, WasiCtx};

/// Deep enough for thousands of chained operators.
const WASM_STACK: usize = 16 << 20;
/// A thread that runs a guest needs this much stack, or an overflow would abort the process.
pub const THREAD_STACK: usize = WASM_STACK + (8 << 20);
const BACKTRACE_FRAMES: usize = 8;

/// The host's side of an instance: all that the guest can learn or do.
///
/// A method ends the instance by returning a [`Failure`] or [`Stop`].
pub trait Guest: Send + 'static {
    /// Nanoseconds since 1970, which never fall.
    fn clock(&mut self) -> Result<u64>;
    /// Entropy.
    fn random(&mut self, len: usize) -> Result<Vec<u8>>;
    /// Waits.
    fn sleep(&mut self, duration: Duration) -> Result<()>;
    /// Allows or refuses the instance's memories and tables growing to this many bytes in all.
    fn grow(&mut self, total: u64) -> Result<()>;
}

/// Ends an instance that has nothing more to do.
#[derive(Debug, thiserror::Error)]
#[error("the instance was stopped")]
pub struct Stop;

/// How an instance ended.
#[derive(Debug)]
pub enum Ending {
    /// `run` returned without an error, or exited with status 0.
    Succeeded,
    /// By [`Stop`].
    Stopped,
    /// Any other way.
    Failed(Failure),
}

struct State<G> {
    guest: G,
    wasi: WasiCtx,
    table: ResourceTable,
    memory: u64,
}

/// What an instance starts with. It must be the same for the driver and every replica.
#[derive(Clone)]
pub struct Setup {
    /// The program's name and its arguments.
    pub args: Vec<String>,
    /// Seeds the order of the guest's hash maps.
    pub seed: Digest,
}

impl<G: Guest> State<G> {
    fn store(
        component: &Component,
        guest: G,
        setup: &Setup,
        console: Arc<dyn Console>,
    ) -> Store<Self> {
        let state = Self {
            guest,
            wasi: wasi::context(setup, console),
            table: ResourceTable::new(),
            memory: 0,
        };
        let mut store = Store::new(component.engine(), state);
        store.limiter(|state| state);
        // The guest's memory bounds what it can pass, and each call has its own limit.
        store.set_hostcall_fuel(512 << 20);
        store
    }

    /// One budget for all of an instance's memories and tables. A refusal is an error, since a
    /// guest that is merely told no would abort with no word of why.
    fn grow(&mut self, bytes: usize) -> Result<bool> {
        self.guest.grow(self.memory.saturating_add(bytes as u64))?;
        self.memory += bytes as u64;
        Ok(true)
    }
}

impl<G: Guest> ResourceLimiter for State<G> {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow(desired - current)
    }

    fn memory_grow_failed(&mut self, _: Error) -> Result<()> {
        Err(Failure::job(
            "out of memory: an instance can address 4 GiB, for `main` and a task together",
        )
        .into())
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
    }
}

/// A component of any world, linked and ready to instantiate.
pub struct Program<G: 'static> {
    component: Component,
    pre: InstancePre<State<G>>,
}

impl<G: Guest + contract::Host + context::Host> Program<G> {
    /// Gives the component its imports.
    pub fn link(component: Component) -> Result<Self, Failure> {
        let link = || {
            let mut linker: Linker<State<G>> = wasi::linker(&component)?;
            contract::add_to_linker::<_, HasSelf<G>>(&mut linker, |state| &mut state.guest)?;
            context::add_to_linker::<_, HasSelf<G>>(&mut linker, |state| &mut state.guest)?;
            linker.instantiate_pre(&component)
        };
        let pre = link().map_err(|error| {
            Failure::job(format!("the component's imports do not fit the WIT: {error:#}"))
        })?;
        Ok(Self { component, pre })
    }

    /// Runs a fresh instance on this thread until it ends. One that does not export `run` is given
    /// to `drive`.
    pub fn run(
        &self,
        guest: G,
        setup: &Setup,
        console: Arc<dyn Console>,
        drive: impl FnOnce(Functions<G>) -> Result<()>,
        ended: impl FnOnce(&mut G, Ending),
    ) -> G {
        let mut store = State::store(&self.component, guest, setup, console);
        let result = self.pre.instantiate(&mut store).and_then(|instance| {
            if instance.get_func(&mut store, "run").is_none() {
                return drive(Functions::new(&mut store, instance));
            }
            Ok(Job::new(&mut store, &instance)?.call_run(&mut store)?.map_err(Failure::job)?)
        });
        let ending = result.map_or_else(ending_of, |()| Ending::Succeeded);
        // Before the memory is unmapped, which can take milliseconds.
        ended(&mut store.data_mut().guest, ending);
        store.into_data().guest
    }
}

fn ending_of(error: Error) -> Ending {
    let mut failure = match (
        error.downcast_ref::<Failure>(),
        error.downcast_ref::<I32Exit>(),
        error.downcast_ref::<Trap>(),
    ) {
        _ if error.is::<Stop>() => return Ending::Stopped,
        (Some(failure), ..) => failure.clone(),
        (_, Some(I32Exit(0)), _) => return Ending::Succeeded,
        (_, Some(_), _) => Failure::job("the job exited with an error"),
        (.., Some(Trap::MemoryOutOfBounds)) => {
            Failure::job("the job overflowed its stack, or used a bad pointer")
        }
        (.., Some(trap)) => Failure::job(format!("the job was stopped by a {trap}")),
        _ => Failure::job(error.root_cause()),
    };
    if let Some(backtrace) = error
        .downcast_ref::<WasmBacktrace>()
        .filter(|_| failure.cause == crate::failure::Cause::Job)
    {
        failure.backtrace = own_frames(backtrace);
    }
    Ending::Failed(failure)
}

/// The innermost functions, without the machinery of panicking and of the SDK.
fn own_frames(backtrace: &WasmBacktrace) -> Vec<String> {
    const MACHINERY: [&str; 8] =
        ["std::", "core::", "alloc::", "wasmgrid_", "__", "rust_", "wit_", "wasmgrid:"];
    let names = backtrace.frames().iter().filter_map(|frame| frame.func_name());
    let names = names.map(|name| format!("{:#}", rustc_demangle::demangle(name)));
    let is_own = |name: &String| {
        !MACHINERY.iter().any(|prefix| name.trim_start_matches(['<', '&']).starts_with(prefix))
            && name != "run"
    };
    let mut frames: Vec<String> = names.filter(is_own).map(|name| format!("{name:.160}")).collect();
    frames.dedup();
    frames.truncate(BACKTRACE_FRAMES);
    frames
}
