//! WASI that grants nothing: no files, no network, no environment. Clocks and entropy go through
//! the [`Guest`], and output goes to a [`Console`] that always has room.

use super::{Guest, Result, Setup, State};
use crate::failure::Failure;
use crate::limits;
use bytes::Bytes;
use std::sync::Arc;
use std::time::Duration;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, HasSelf, Linker, Resource, ResourceType};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::bindings::clocks::{monotonic_clock, wall_clock};
use wasmtime_wasi::p2::bindings::random::{insecure, random};
use wasmtime_wasi::p2::{DynPollable, OutputStream, Pollable, StreamResult};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

const WRITE_PERMIT: usize = 64 << 10;
const RANDOM_BYTES: u64 = 64 << 10;

/// Which of a guest's outputs was written to.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the usual names")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Where a guest's prints go.
pub trait Console: Send + Sync {
    /// Takes some text, or drops it.
    fn print(&self, stream: Stream, text: Bytes);
}

#[derive(Clone)]
struct Output(Stream, Arc<dyn Console>);

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[async_trait::async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl OutputStream for Output {
    fn write(&mut self, text: Bytes) -> StreamResult<()> {
        self.1.print(self.0, text);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_PERMIT)
    }
}

pub(super) fn context(setup: &Setup, console: Arc<dyn Console>) -> WasiCtx {
    WasiCtx::builder()
        .args(&setup.args)
        .stdout(Output(Stream::Stdout, console.clone()))
        .stderr(Output(Stream::Stderr, console))
        .insecure_random_seed(u128::from_le_bytes(setup.seed.0.as_chunks().0[0]))
        .allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false)
        .build()
}

pub(super) fn linker<G: Guest>(component: &Component) -> Result<Linker<State<G>>> {
    let mut linker = Linker::new(component.engine());
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    linker.allow_shadowing(true);
    monotonic_clock::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    wall_clock::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    random::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    insecure::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    deny_http(&mut linker, component)?;
    Ok(linker)
}

/// JavaScript's engine imports `wasi:http` whether or not a job uses it.
fn deny_http<G: Guest>(linker: &mut Linker<State<G>>, component: &Component) -> Result<()> {
    let (engine, mut resources) = (component.engine(), Vec::new());
    for (name, import) in component.component_type().imports(engine) {
        let ComponentItem::ComponentInstance(interface) = import.ty else { continue };
        let mut denied =
            name.starts_with("wasi:http/").then(|| linker.instance(name)).transpose()?;
        for (name, export) in interface.exports(engine) {
            match (export.ty, &mut denied) {
                // A resource is defined only where it first appears, which for streams is `wasi:io`.
                (ComponentItem::Resource(resource), denied) if !resources.contains(&resource) => {
                    resources.push(resource);
                    if let Some(denied) = denied {
                        denied.resource(name, ResourceType::host::<()>(), |_, _| Ok(()))?;
                    }
                }
                (ComponentItem::ComponentFunc(_), Some(denied)) => {
                    denied.func_new(name, |_, _, _, _| {
                        Err(Failure::job("the job used HTTP, and jobs have no network").into())
                    })?
                }
                _ => {}
            }
        }
    }
    Ok(())
}

impl<G: Guest> WasiView for State<G> {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl<G: Guest> monotonic_clock::Host for State<G> {
    fn now(&mut self) -> Result<u64> {
        self.guest.clock()
    }

    fn resolution(&mut self) -> Result<u64> {
        Ok(1)
    }

    fn subscribe_instant(&mut self, when: u64) -> Result<Resource<DynPollable>> {
        let now = self.guest.clock()?;
        self.subscribe_duration(when.saturating_sub(now))
    }

    /// Waits here and not in `poll`, so that a replica, which does not wait, polls to the same result.
    fn subscribe_duration(&mut self, nanos: u64) -> Result<Resource<DynPollable>> {
        self.guest.sleep(Duration::from_nanos(nanos))?;
        self.clocks().subscribe_duration(0)
    }
}

impl<G: Guest> wall_clock::Host for State<G> {
    fn now(&mut self) -> Result<wall_clock::Datetime> {
        let now = Duration::from_nanos(self.guest.clock()?);
        Ok(wall_clock::Datetime { seconds: now.as_secs(), nanoseconds: now.subsec_nanos() })
    }

    fn resolution(&mut self) -> Result<wall_clock::Datetime> {
        Ok(wall_clock::Datetime { seconds: 0, nanoseconds: 1 })
    }
}

impl<G: Guest> random::Host for State<G> {
    fn get_random_bytes(&mut self, len: u64) -> Result<Vec<u8>> {
        limits::check_size("one request for entropy", len, RANDOM_BYTES)?;
        self.guest.random(len as usize)
    }

    fn get_random_u64(&mut self) -> Result<u64> {
        Ok(self.guest.random(8)?.first_chunk().copied().map_or(0, u64::from_le_bytes))
    }
}

impl<G: Guest> insecure::Host for State<G> {
    fn get_insecure_random_bytes(&mut self, len: u64) -> Result<Vec<u8>> {
        random::Host::get_random_bytes(self, len)
    }

    fn get_insecure_random_u64(&mut self) -> Result<u64> {
        random::Host::get_random_u64(self)
    }
}
