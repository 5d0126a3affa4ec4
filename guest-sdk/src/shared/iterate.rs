//! Loops whose cost does not grow with the rounds already done.

use crate::engine::host;
use crate::tallies::accumulator;
use crate::tasks;
use crate::{Job, Record, Result};
use std::ops::ControlFlow::{self, Break, Continue};
use wasmgrid_core::codec;

impl Job {
    /// Applies `round` to a state until it gives `Break`, and returns the last state.
    ///
    /// In a plain loop, each task first replays every earlier round. Here it starts from the last
    /// state, so use this for many rounds or large answers. Datasets declared before the loop keep
    /// their caches; those declared in a round end with it. Only the state and accumulators outlive
    /// a round: what it changes through a `Cell` or `Mutex` is forgotten.
    ///
    /// ```
    /// # use wasmgrid_sdk::prelude::*;
    /// # let job = wasmgrid_sdk::testing::job();
    /// let numbers = job.range(1..5).cache();
    /// let total = job.iterate(1, |total| {
    ///     let total = numbers.map(move |x| x * total).sum();
    ///     Ok(if total < 1000 { Continue(total) } else { Break(total) })
    /// });
    /// assert_eq!(total.unwrap(), 1000);
    /// ```
    pub fn iterate<S: Record>(
        &self,
        state: S,
        round: impl Fn(S) -> Result<ControlFlow<S, S>>,
    ) -> Result<S> {
        // Otherwise each round would hand over again what `main` added before the loop.
        accumulator::end_round();
        tasks::flush_prints();
        let (number, saved) = host::enter_loop();
        let mut last =
            saved.map_or_else(|| (false, accumulator::end_round(), state), codec::from_block);
        loop {
            let (is_done, next_id, state) = last;
            accumulator::begin_round(next_id);
            if is_done {
                return Ok(state);
            }
            let step = round(state)?;
            let is_done = step.is_break();
            let (Break(next) | Continue(next)) = step;
            let block = codec::to_block(&(is_done, accumulator::end_round(), next));
            tasks::flush_prints();
            host::end_round(number, &block);
            // Only the in-memory grid gets here.
            last = codec::from_block(block);
        }
    }
}
