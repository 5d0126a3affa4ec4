//! The exports of the `map-reduce` worlds.

use super::{Result, State};
use crate::contract::map_reduce::{Column, Failure, Groups, Pairs};
use wasmtime::Store;
use wasmtime::component::Instance;

/// What a function gives back, unless it traps.
pub type Returned<T> = std::result::Result<T, Failure>;

/// An instance whose functions the host calls.
pub struct Functions<'a, G: 'static> {
    store: &'a mut Store<State<G>>,
    instance: Instance,
    has_combine: bool,
}

#[allow(missing_docs, reason = "documented in the WIT")]
impl<'a, G: Send> Functions<'a, G> {
    pub(super) fn new(store: &'a mut Store<State<G>>, instance: Instance) -> Self {
        Self { has_combine: instance.get_func(&mut *store, "combine").is_some(), store, instance }
    }

    /// The host's side of the instance.
    pub fn host(&mut self) -> &mut G {
        &mut self.store.data_mut().guest
    }

    pub fn has_combine(&self) -> bool {
        self.has_combine
    }

    pub fn map(&mut self, lines: &str) -> Result<Returned<Pairs>> {
        self.call("map", (lines,))
    }

    pub fn combine(&mut self, groups: &Groups) -> Result<Returned<Column>> {
        self.call("combine", (groups,))
    }

    pub fn reduce(&mut self, groups: &Groups, continues: bool) -> Result<Returned<Pairs>> {
        self.call("reduce", (groups, continues))
    }

    fn call<P, R>(&mut self, name: &str, parameters: P) -> Result<R>
    where
        P: wasmtime::component::ComponentNamedList + wasmtime::component::Lower,
        R: wasmtime::component::Lift + 'static,
    {
        let function = self.instance.get_typed_func::<P, (R,)>(&mut *self.store, name)?;
        Ok(function.call(&mut *self.store, parameters)?.0)
    }
}
