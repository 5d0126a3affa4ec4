//! How a dataset's partitions are computed.
//!
//! Narrow operators wrap their parent's iterator, so the compiler fuses them into one loop.
//! [`Boxed`] hides such a chain behind a dynamic call that moves a whole batch.

use crate::engine;
use std::collections::VecDeque;
use std::rc::Rc;

/// The recipe for each partition of a dataset of `T`.
///
/// Name it only to accept any dataset: `fn f(words: &Dataset<Str, impl Pipe<Str>>)`.
pub trait Pipe<T>: Clone + 'static {
    #[doc(hidden)]
    type Records: Iterator<Item = T> + 'static;
    #[doc(hidden)]
    fn open(&self, partition: u32) -> Self::Records;
}

impl<T, I: Iterator<Item = T> + 'static, F: Fn(u32) -> I + Clone + 'static> Pipe<T> for F {
    type Records = I;

    #[inline]
    fn open(&self, partition: u32) -> I {
        self(partition)
    }
}

/// The pipe of a plain `Dataset<T>`.
pub struct Boxed<T>(Rc<dyn Fn(u32) -> Records<T>>);

impl<T: 'static> Boxed<T> {
    pub(crate) fn new(pipe: impl Pipe<T>) -> Self {
        match (&pipe as &dyn std::any::Any).downcast_ref::<Self>() {
            Some(boxed) => boxed.clone(),
            None => Self::choosing(move |partition| Records::new(pipe.open(partition))),
        }
    }

    /// A pipe whose partitions are those of other boxed pipes.
    pub(crate) fn choosing(open: impl Fn(u32) -> Records<T> + 'static) -> Self {
        Self(Rc::new(open))
    }
}

impl<T> Clone for Boxed<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: 'static> Pipe<T> for Boxed<T> {
    type Records = Records<T>;

    fn open(&self, partition: u32) -> Records<T> {
        (self.0)(partition)
    }
}

trait Batches<T> {
    /// Adds to an empty batch, and says whether there may be more.
    fn fill(&mut self, batch: &mut Vec<T>) -> bool;
}

impl<T, I: Iterator<Item = T>> Batches<T> for I {
    fn fill(&mut self, batch: &mut Vec<T>) -> bool {
        const BYTES: usize = 16 << 10;
        const HEAP: isize = 256 << 10;
        let limit = (BYTES / size_of::<T>().max(1)).clamp(1, 256);
        let heap = engine::heap_in_use();
        batch.clear();
        batch.reserve(limit);
        let (slots, mut len) = (&mut batch.spare_capacity_mut()[..limit], 0);
        // With `any`, a `flat_map` runs its inner loop without returning for each record.
        let is_full = self.any(|record| {
            slots[len].write(record);
            len += 1;
            len == limit
                || std::mem::needs_drop::<T>()
                    && engine::heap_in_use().wrapping_sub(heap) as isize > HEAP
        });
        // SAFETY: that many slots have been written. Unlike `push`, this
        // keeps the length in a register.
        unsafe { batch.set_len(len) };
        is_full
    }
}

/// The records of one partition.
pub struct Records<T> {
    source: Option<Box<dyn Batches<T>>>,
    batch: VecDeque<T>,
}

impl<T> Records<T> {
    pub(crate) fn new(records: impl Iterator<Item = T> + 'static) -> Self {
        Self { source: Some(Box::new(records)), batch: VecDeque::new() }
    }

    /// Fills the empty `batch`, or gives `None` at the end.
    #[inline(never)]
    fn refill(source: &mut Option<Box<dyn Batches<T>>>, batch: &mut Vec<T>) -> Option<()> {
        if !source.as_mut()?.fill(batch) {
            *source = None;
        }
        engine::forget_position();
        Some(())
    }
}

impl<T> Iterator for Records<T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        if self.batch.is_empty() {
            let mut batch = Vec::from(std::mem::take(&mut self.batch));
            Self::refill(&mut self.source, &mut batch)?;
            self.batch = batch.into();
        }
        self.batch.pop_front()
    }

    #[inline]
    fn fold<A, F: FnMut(A, T) -> A>(self, mut state: A, mut step: F) -> A {
        let (mut source, mut batch) = (self.source, Vec::from(self.batch));
        loop {
            for record in batch.drain(..) {
                state = step(state, record);
            }
            if Self::refill(&mut source, &mut batch).is_none() {
                return state;
            }
        }
    }
}
