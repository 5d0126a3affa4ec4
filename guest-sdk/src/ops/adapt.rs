//! The closures that narrow operators are made of.
//!
//! A closure's type includes the generics of the function that makes it. Made in a method of
//! `Dataset<T, P>`, each would repeat all of `P`, and compile time would double with every operator
//! of a chain. These functions do not know `P`.

use super::narrow::Scoped;
use super::sample::{PartitionRng, partition_rng};
use crate::dataset::Part;
use crate::tallies::accumulator::Scope;
use rand::RngExt;
use std::rc::Rc;

/// Gives each partition's call of `adapt` a share of `state`.
pub fn with<S, I, O>(state: S, adapt: impl Fn(Rc<S>, Part, I) -> O) -> impl Fn(Part, I) -> O {
    let state = Rc::new(state);
    move |part, records| adapt(state.clone(), part, records)
}

/// `f`, adding to accumulators on behalf of its operator.
#[inline(always)]
fn scoped<T, U>(f: Rc<impl Fn(T) -> U>, scope: Scope) -> impl Fn(T) -> U {
    #[inline(always)]
    move |record| {
        scope.enter();
        f(record)
    }
}

pub fn map<T, U>(
    f: Rc<impl Fn(T) -> U>,
    part: Part,
    records: impl Iterator<Item = T>,
) -> impl Iterator<Item = U> {
    records.map(scoped(f, part.scope))
}

pub fn filter_map<T, U>(
    f: Rc<impl Fn(T) -> Option<U>>,
    part: Part,
    records: impl Iterator<Item = T>,
) -> impl Iterator<Item = U> {
    records.filter_map(scoped(f, part.scope))
}

pub fn flat_map<T, I: IntoIterator>(
    f: Rc<impl Fn(T) -> I>,
    part: Part,
    records: impl Iterator<Item = T>,
) -> impl Iterator<Item = I::Item> {
    fn each<T, I: IntoIterator>(
        f: impl Fn(T) -> I,
        scope: Scope,
    ) -> impl Fn(T) -> Scoped<I::IntoIter> {
        move |record| Scoped(scope, f(record).into_iter())
    }
    records.flat_map(each(scoped(f, part.scope), part.scope))
}

pub fn map_with_rng<T, U, F: Fn(T, &mut PartitionRng) -> U>(
    seeded: Rc<(u64, F)>,
    part: Part,
    records: impl Iterator<Item = T>,
) -> impl Iterator<Item = U> {
    fn each<T, U, F: Fn(T, &mut PartitionRng) -> U>(
        seeded: Rc<(u64, F)>,
        part: Part,
    ) -> impl FnMut(T) -> U {
        let mut rng = partition_rng(seeded.0, part.index);
        move |record| {
            part.scope.enter();
            (seeded.1)(record, &mut rng)
        }
    }
    records.map(each(seeded, part))
}

pub fn keeping<T>(keep: impl Fn(&T) -> bool) -> impl Fn(T) -> Option<T> {
    move |record| keep(&record).then_some(record)
}

pub fn keeping_by_lot<T>(
    keep: impl Fn(&T, f64) -> bool,
) -> impl Fn(T, &mut PartitionRng) -> Option<T> {
    move |record, rng| keep(&record, rng.random()).then_some(record)
}

pub fn below<T>(fraction: f64) -> impl Fn(&T, f64) -> bool {
    move |_, lot| lot < fraction
}

pub fn inspecting<T>(f: impl Fn(&T)) -> impl Fn(T) -> T {
    move |record| {
        f(&record);
        record
    }
}

pub fn keying<K, T>(key: impl Fn(&T) -> K) -> impl Fn(T) -> (K, T) {
    move |record| (key(&record), record)
}

pub fn key<K, V>((key, _): (K, V)) -> K {
    key
}

pub fn value<K, V>((_, value): (K, V)) -> V {
    value
}

pub fn on_value<K, V, U>(f: impl Fn(V) -> U) -> impl Fn((K, V)) -> (K, U) {
    move |(key, value)| (key, f(value))
}
