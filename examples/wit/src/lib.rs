//! Counts words with the WIT alone, and no SDK. It is of the plain `map-reduce` world, so every
//! word crosses the shuffle.
#![cfg(target_arch = "wasm32")]
#![allow(missing_docs, clippy::too_many_arguments, reason = "of the generated bindings")]

use std::cell::Cell;
use wasmgrid::grid::batches::Column;

wit_bindgen::generate!({ world: "map-reduce", path: "../../wit" });

struct WordCount;

export!(WordCount);

thread_local! {
    /// The count so far of a key that continues in the next call.
    static UNFINISHED: Cell<u64> = const { Cell::new(0) };
}

impl Column {
    const EMPTY: Self = Self { bytes: Vec::new(), lengths: Vec::new() };

    fn push(&mut self, item: &[u8]) {
        self.bytes.extend_from_slice(item);
        self.lengths.push(item.len() as u32);
    }

    fn items(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.bytes[..];
        self.lengths.iter().map_while(move |&len| rest.split_off(..len as usize))
    }
}

impl Guest for WordCount {
    fn map(lines: String) -> Result<Pairs, Failure> {
        let (mut keys, mut values) = (Column::EMPTY, Column::EMPTY);
        for word in lines.split_ascii_whitespace() {
            keys.push(word.as_bytes());
            values.push(b"");
        }
        Ok(Pairs { keys, values })
    }

    fn reduce(groups: Groups, continues: bool) -> Result<Pairs, Failure> {
        let (mut keys, mut values) = (Column::EMPTY, Column::EMPTY);
        for (index, (word, &count)) in groups.keys.items().zip(&groups.counts).enumerate() {
            let count = UNFINISHED.take() + u64::from(count);
            if continues && index + 1 == groups.counts.len() {
                UNFINISHED.set(count);
            } else {
                keys.push(word);
                values.push(count.to_string().as_bytes());
            }
        }
        Ok(Pairs { keys, values })
    }
}
