//! One task's way to the guest, the grid and the disk.
//!
//! The shared algorithms have no errors to return, since in a guest a failed host call ends the
//! instance. Here the first error is kept instead: every later step does nothing, so that all
//! sources run dry, and the task then ends with that error.

use crate::contract::{Host, HostReader, Source};
use crate::runner::blocks::{Block, Disk};
use crate::runner::session::Session;
use crate::sandbox::{Error, Functions, Resource, Result};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::sync::Arc;
use wasmgrid_core::spill::SpillFile;

/// What a task's spill files, which are made by a plain function, share with it.
#[derive(Default)]
struct Shared {
    error: Option<Error>,
    disk: Disk,
    spilled_bytes: u64,
}

thread_local! {
    static SHARED: RefCell<Shared> = RefCell::default();
}

/// Runs `step` unless an earlier one has failed.
fn unless_failed<T>(step: impl FnOnce() -> Result<T>) -> Option<T> {
    if SHARED.with_borrow(|shared| shared.error.is_some()) {
        return None;
    }
    step().map_err(|error| SHARED.with_borrow_mut(|shared| shared.error = Some(error))).ok()
}

pub struct Task<'a, 'b>(RefCell<&'a mut Functions<'b, Session>>);

impl<'a, 'b> Task<'a, 'b> {
    pub fn run(functions: &'a mut Functions<'b, Session>, work: impl FnOnce(&Self)) -> Result<()> {
        let task = Self(functions.into());
        work(&task);
        let Shared { error, spilled_bytes, .. } = SHARED.take();
        error.map_or(Ok(()), Err)?;
        task.0.into_inner().host().attempt()?.0.metrics.spilled_bytes += spilled_bytes;
        Ok(())
    }

    /// Gives `None` if this step, or an earlier one, has failed.
    pub fn step<T>(&self, step: impl FnOnce(&mut Functions<Session>) -> Result<T>) -> Option<T> {
        unless_failed(|| step(&mut self.0.borrow_mut()))
    }

    /// The blocks of a source.
    pub fn read(&self, source: Source) -> impl Iterator<Item = Vec<u8>> {
        let reader = self.step(|guest| Ok(HostReader::new(guest.host(), source)?.rep()));
        std::iter::from_fn(move || {
            let reader = reader?;
            let block = self.step(|guest| guest.host().read(Resource::new_borrow(reader)))?;
            if block.is_none() {
                self.step(|guest| HostReader::drop(guest.host(), Resource::new_own(reader)));
            }
            block
        })
    }

    pub fn write(&self, partition: u32, block: Vec<u8>) {
        self.step(|guest| guest.host().write(partition, block));
    }
}

#[derive(Default)]
struct Spill(Mutex<Vec<Block>>);

pub fn create_spill() -> Arc<dyn SpillFile> {
    Arc::<Spill>::default()
}

impl SpillFile for Spill {
    fn append(&self, block: &[u8]) {
        let append = |shared: &mut Shared| {
            shared.spilled_bytes += block.len() as u64;
            Ok(shared.disk.append(block)?)
        };
        self.0.lock().extend(unless_failed(|| SHARED.with_borrow_mut(append)));
    }

    fn read(&self, index: u32) -> Vec<u8> {
        let no_records = || 0u32.to_le_bytes().into();
        unless_failed(|| Ok(self.0.lock()[index as usize].read()?)).unwrap_or_else(no_records)
    }
}
