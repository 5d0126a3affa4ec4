//! Pairs a few hundred at a time, so that each step of an operator can be a short loop of its own.

use crate::{Record, inspect};

/// Records in a batch.
pub const BATCH: usize = 256;
/// Memory that the records of a batch may own before it is cut short.
const BATCH_HEAP: usize = 128 << 10;

/// Gathers pairs into batches.
pub struct Batch<K, V> {
    /// At most [`BATCH`].
    pub pairs: Vec<(K, V)>,
    /// An estimate of the memory that the pairs own.
    pub heap: usize,
}

impl<K: Record, V: Record> Batch<K, V> {
    pub(crate) fn new() -> Self {
        Self { pairs: Vec::new(), heap: 0 }
    }

    /// Adds a pair, and says whether the batch is now full.
    #[inline(always)]
    pub fn push(&mut self, pair: (K, V)) -> bool {
        self.heap += inspect::heap_size(&pair.0) + inspect::heap_size(&pair.1);
        self.pairs.push(pair);
        self.pairs.len() == BATCH || self.heap >= BATCH_HEAP
    }
}

/// Hands every pair of `input` to `consume`. What that leaves in a batch is dropped.
#[inline(always)]
pub fn for_each_batch<K: Record, V: Record>(
    input: impl Iterator<Item = (K, V)>,
    consume: &mut dyn FnMut(&mut Batch<K, V>),
) {
    let mut batch = Batch::new();
    let mut hand_over = |len, heap| {
        // SAFETY: that many pairs have been written where the last call said.
        unsafe { batch.pairs.set_len(len) };
        batch.heap = heap;
        consume(&mut batch);
        batch.pairs.clear();
        batch.pairs.reserve(BATCH);
        (batch.pairs.as_mut_ptr(), 0, 0)
    };
    // Unlike the fields of the batch, the state of a fold can stay in registers.
    let (_, len, heap) = input.fold(
        hand_over(0, 0),
        #[inline(always)]
        |(pairs, len, heap), pair| {
            let heap = heap + inspect::heap_size(&pair.0) + inspect::heap_size(&pair.1);
            // SAFETY: there is room for a batch, and a full one has been handed over.
            unsafe { pairs.add(len).write(pair) };
            if len + 1 == BATCH || heap >= BATCH_HEAP {
                std::hint::cold_path();
                hand_over(len + 1, heap)
            } else {
                (pairs, len + 1, heap)
            }
        },
    );
    hand_over(len, heap);
}
