//! Actions, which run a dataset and give `main` a value, and the primitives behind them.
//!
//! An action's tasks run while `main` waits in it, so its closures may borrow.

mod digest;
mod fetch;
mod reduce;
mod sketch;
mod stats;

pub use stats::{Histogram, Stats};

use crate::dataset::Chained;
use crate::engine::{self, Site, host, wit};
use crate::tallies::accumulator::{Operator, Scope};
use crate::tasks::{self, Work};
use crate::{Dataset, Pipe, Record};
use std::ops::Range;
use wasmgrid_core::codec::{self, Decoder};

fn answer_with<T: Record>(records: impl Iterator<Item = T>) {
    codec::Encoder::default().write_all(records, |block| host::write(0, block));
}

impl<T: 'static, P: Pipe<T>> Dataset<T, P> {
    fn act_on(
        &self,
        site: Site,
        partitions: Range<u32>,
        sink: wit::Sink,
        task: impl Fn(Chained<T, P>, Scope),
        merge: &dyn Fn(Scope),
    ) -> u32 {
        let span = wit::Span { first: partitions.start, count: partitions.end - partitions.start };
        let (records, operator) = (self.records(), Operator::new());
        let work = Work {
            act: &|partitions| task(records(partitions.clone()), operator.open(partitions.start)),
            merge: &|| merge(operator.open(u32::MAX)),
        };
        let action = wit::Action { node: self.facts.node.id, partitions: span, sink };
        tasks::run(&action, site, work, span.count < self.partitions())
    }

    /// Runs `task` on all the records, a few partitions at a time. Returns the answer's number.
    pub(crate) fn act(
        &self,
        site: Site,
        sink: wit::Sink,
        task: impl Fn(Chained<T, P>, Scope),
    ) -> u32 {
        self.act_on(site, 0..self.partitions(), sink, task, &|_| {})
    }

    /// What `select` makes of the records of some partitions.
    pub(crate) fn collect_from<U: Record, I: Iterator<Item = U>>(
        &self,
        site: Site,
        partitions: Range<u32>,
        select: impl Fn(Chained<T, P>) -> I,
    ) -> Vec<U> {
        let task = |records, _| answer_with(select(records));
        let answer = self.act_on(site, partitions, wit::Sink::Collect, task, &|_| {});
        Decoder::new(engine::answer(answer)).collect()
    }

    /// Has each task sum up its records, and merges the summaries in partition order.
    pub(crate) fn summarize<A: Record>(
        &self,
        site: Site,
        task: impl Fn(Chained<T, P>, Scope) -> Option<A>,
        merge: impl Fn(A, A) -> A,
    ) -> Option<A> {
        let merge_in_task = |scope: Scope| {
            scope.enter();
            answer_with(
                Decoder::new(engine::read(wit::Source::Partials)).reduce(&merge).into_iter(),
            );
        };
        let task = |records, scope| answer_with(task(records, scope).into_iter());
        let answer =
            self.act_on(site, 0..self.partitions(), wit::Sink::Merge, task, &merge_in_task);
        // Summaries of a few bytes come unmerged, which saves the last task's round trip.
        Decoder::new(engine::answer(answer)).reduce(&merge)
    }

    /// Folds each task's records into `zero()`, and merges the results.
    pub(crate) fn aggregate_at<A: Record>(
        &self,
        site: Site,
        zero: impl Fn() -> A,
        add: impl Fn(&mut A, T),
        merge: impl Fn(A, A) -> A,
    ) -> A {
        let task = |records: Chained<T, P>, scope: Scope| {
            let mut total = zero();
            records.for_each(|record| {
                scope.enter();
                add(&mut total, record);
            });
            Some(total)
        };
        self.summarize(site, task, merge).expect("a dataset has a partition")
    }
}

impl<T: Record, P: Pipe<T>> Dataset<T, P> {
    /// Sends every record to `sink`, encoded.
    pub(crate) fn encode_to(&self, site: Site, sink: wit::Sink) -> u32 {
        self.act(site, sink, |records, _| answer_with(records))
    }
}
