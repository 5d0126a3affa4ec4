//! Exact totals that closures add to.
//!
//! A partition may be computed many times: by a retry, a second action, a sort's sampling or the
//! rebuilding of a cache. So what is added is kept apart for each operator and partition, and the
//! coordinator keeps one tally for each. Fused closures run interleaved, which is why each enters
//! its [`Scope`] before it runs.

use crate::engine::{self, host, wit};
use crate::{Job, Record};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::rc::Rc;
use wasmgrid_core::codec;

thread_local! {
    static NEXT_ID: Cell<u32> = const { Cell::new(0) };
    static CURRENT: Cell<Scope> = const { Cell::new(Scope::MAIN) };
    /// The operator and partition of each scope of the current task.
    static SCOPES: RefCell<Vec<(u32, u32)>> = const { RefCell::new(Vec::new()) };
    static ACCUMULATORS: RefCell<Vec<Rc<dyn AnyAccumulator>>> = const { RefCell::new(Vec::new()) };
}

/// The identity of one operator in the job.
#[derive(Clone, Copy)]
pub(crate) struct Operator(u32);

impl Operator {
    pub fn new() -> Self {
        Self(NEXT_ID.replace(NEXT_ID.get() + 1))
    }

    /// Starts one evaluation of a partition.
    pub fn open(self, partition: u32) -> Scope {
        SCOPES.with_borrow_mut(|scopes| {
            scopes.push((self.0, partition));
            Scope(scopes.len() as u32)
        })
    }
}

/// One evaluation of one partition by one operator.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scope(u32);

impl Scope {
    const MAIN: Self = Self(0);

    #[inline(always)]
    pub fn enter(self) {
        CURRENT.set(self);
    }
}

/// A named total that any closure can add to, and that `main` can read.
///
/// Each partition of each dataset counts once, however often it is computed. The final value is
/// shown in the job's summary.
///
/// ```
/// # let job = wasmgrid_sdk::testing::job();
/// let odd = job.sum_accumulator("odd numbers");
/// let numbers = job.range(0..10).inspect(move |x| odd.add(x % 2));
/// numbers.count();
/// numbers.sort().collect();
/// assert_eq!(odd.value(&job), Some(5));
/// ```
pub struct Accumulator<T> {
    index: usize,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Copy for Accumulator<T> {}

impl<T> Clone for Accumulator<T> {
    fn clone(&self) -> Self {
        *self
    }
}

struct State<T> {
    id: u32,
    name: String,
    merge: Box<dyn Fn(T, T) -> T>,
    show: Box<dyn Fn(&T) -> Option<String>>,
    /// The number of updates and their total. `None` only while it is being merged.
    added: RefCell<BTreeMap<Scope, (u64, Option<T>)>>,
}

trait AnyAccumulator: Any {
    /// Hands the host what tasks have added or, if `from_main`, what `main` has.
    fn submit(&self, from_main: bool);
    fn report(&self);
}

impl<T: Record> State<T> {
    fn value(&self) -> Option<T> {
        self.submit(true);
        engine::answer(host::tallies(self.id)).map(codec::from_block).reduce(&self.merge)
    }
}

impl<T: Record> AnyAccumulator for State<T> {
    fn submit(&self, from_main: bool) {
        let mut added = self.added.borrow_mut();
        for (scope, (updates, value)) in
            added.extract_if(.., |scope, _| (*scope == Scope::MAIN) == from_main)
        {
            let (operator, partition) = match scope {
                Scope::MAIN => (Operator::new().0, 0),
                Scope(number) => SCOPES.with_borrow(|scopes| scopes[number as usize - 1]),
            };
            let value = codec::to_block(&value.expect("no merge is running"));
            host::add_tally(&wit::Tally {
                accumulator: self.id,
                operator,
                partition,
                updates,
                value,
            });
        }
    }

    fn report(&self) {
        if let Some(text) = self.value().as_ref().and_then(&self.show) {
            host::report(&self.name, &text);
        }
    }
}

impl<T: Record> Accumulator<T> {
    pub(crate) fn new(
        name: String,
        merge: impl Fn(T, T) -> T + 'static,
        show: impl Fn(&T) -> Option<String> + 'static,
    ) -> Self {
        let (id, added) = (Operator::new().0, RefCell::default());
        let state = State { id, name, merge: Box::new(merge), show: Box::new(show), added };
        ACCUMULATORS.with_borrow_mut(|all| {
            all.push(Rc::new(state));
            Self { index: all.len() - 1, value: PhantomData }
        })
    }

    fn state(self) -> Rc<State<T>> {
        let state: Rc<dyn Any> = ACCUMULATORS.with_borrow(|all| all[self.index].clone());
        state.downcast().expect("the accumulator belongs to this job")
    }

    /// Merges `value` into the total.
    #[inline]
    pub fn add(self, value: T) {
        self.add_as(CURRENT.get(), 1, value);
    }

    pub(crate) fn add_as(self, scope: Scope, updates: u64, value: T) {
        let state = self.state();
        let mut added = state.added.borrow_mut();
        let (count, total) = added.entry(scope).or_insert((0, None));
        *count += updates;
        *total = Some(match total.take() {
            Some(total) => (state.merge)(total, value),
            None => value,
        });
    }

    /// The total from all actions so far, or `None` if nothing has been added.
    pub fn value(self, _job: &Job) -> Option<T> {
        self.total()
    }

    pub(crate) fn total(self) -> Option<T> {
        self.state().value()
    }
}

impl Job {
    /// An accumulator that combines values with `merge`, which must be associative.
    ///
    /// ```
    /// # let job = wasmgrid_sdk::testing::job();
    /// let bits = job.accumulator("bits seen", |a: u64, b| a | b);
    /// job.parallelize([1, 4]).for_each(|x| bits.add(x));
    /// assert_eq!(bits.value(&job), Some(5));
    /// ```
    pub fn accumulator<T: Record + Debug>(
        &self,
        name: &str,
        merge: impl Fn(T, T) -> T + 'static,
    ) -> Accumulator<T> {
        Accumulator::new(name.into(), merge, |total| Some(format!("{total:?}")))
    }

    /// An accumulator that adds.
    pub fn sum_accumulator<T: Record + Debug + std::ops::Add<Output = T>>(
        &self,
        name: &str,
    ) -> Accumulator<T> {
        self.accumulator(name, T::add)
    }

    /// An accumulator that keeps the least value.
    pub fn min_accumulator<T: Record + Debug + PartialOrd>(&self, name: &str) -> Accumulator<T> {
        self.accumulator(name, |a, b| if b < a { b } else { a })
    }

    /// An accumulator that keeps the greatest value.
    pub fn max_accumulator<T: Record + Debug + PartialOrd>(&self, name: &str) -> Accumulator<T> {
        self.accumulator(name, |a, b| if b > a { b } else { a })
    }
}

fn for_all(action: impl Fn(&dyn AnyAccumulator)) {
    ACCUMULATORS.with_borrow(|all| all.iter().for_each(|state| action(&**state)));
}

pub(crate) fn end_task() {
    for_all(|state| state.submit(false));
    SCOPES.with_borrow_mut(Vec::clear);
    Scope::MAIN.enter();
}

pub(crate) fn report_all() {
    for_all(|state| state.report());
}

/// Hands over what `main` has added, and returns the counter that the next round must go on from.
pub(crate) fn end_round() -> u32 {
    for_all(|state| state.submit(true));
    NEXT_ID.get()
}

pub(crate) fn begin_round(next_id: u32) {
    NEXT_ID.set(next_id);
}

#[cfg(not(target_arch = "wasm32"))]
pub(crate) fn reset() {
    ACCUMULATORS.take();
    end_task();
}
