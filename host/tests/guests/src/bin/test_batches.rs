//! Checks what the `map-combine-reduce` world promises, or breaks its rules as the first argument
//! says. It maps lines of a key and a rising number, and saves each key's first and last.

#[allow(clippy::too_many_arguments, reason = "the canonical ABI flattens a record")]
mod bindings {
    wit_bindgen::generate!({ world: "map-combine-reduce", path: "../../../wit" });
}

use bindings::wasmgrid::grid::batches::{Column, Failure, Groups, Pairs};
use bindings::wasmgrid::grid::context::arguments;
use std::sync::Mutex;

struct Batches;

/// The key and the value so far of a group that continues.
static UNFINISHED: Mutex<Option<(String, String)>> = Mutex::new(None);

fn join(items: impl IntoIterator<Item = impl AsRef<str>>) -> Column {
    let mut column = Column { bytes: Vec::new(), lengths: Vec::new() };
    for item in items {
        column.bytes.extend(item.as_ref().bytes());
        column.lengths.push(item.as_ref().len() as u32);
    }
    column
}

fn split(column: &Column) -> impl Iterator<Item = &str> {
    let mut rest = &column.bytes[..];
    column
        .lengths
        .iter()
        .map(move |&len| str::from_utf8(rest.split_off(..len as usize).unwrap()).unwrap())
}

/// Joins two ranges of numbers, which must meet.
fn merge(earlier: String, later: String) -> String {
    let [(first, end), (start, last)] =
        [&earlier, &later].map(|range| range.split_once('-').unwrap());
    assert_eq!(end.parse::<u64>().unwrap() + 1, start.parse::<u64>().unwrap());
    format!("{first}-{last}")
}

fn fold(groups: &Groups) -> Vec<String> {
    let mut values = split(&groups.values).map(String::from);
    groups
        .counts
        .iter()
        .map(|&count| values.by_ref().take(count as usize).reduce(merge).unwrap())
        .collect()
}

impl bindings::Guest for Batches {
    fn map(lines: String) -> Result<Pairs, Failure> {
        assert!(!lines.contains('\r') && (lines.is_empty() || lines.ends_with('\n')));
        let pairs = || lines.lines().map(|line| line.split_once(' ').unwrap());
        let (mut keys, mut values) =
            (join(pairs().map(|(key, _)| key)), join(pairs().map(|(_, n)| format!("{n}-{n}"))));
        match arguments().first().map(String::as_str) {
            Some("lengths") => keys.lengths[0] = u32::MAX,
            Some("count") => values = join([""; 0]),
            Some("index") => {
                return Err(Failure { message: "nowhere".into(), index: Some(u32::MAX) });
            }
            _ => {}
        }
        Ok(Pairs { keys, values })
    }

    fn combine(groups: Groups) -> Result<Column, Failure> {
        Ok(join(fold(&groups).iter().skip(usize::from(arguments() == ["combine"]))))
    }

    fn reduce(groups: Groups, continues: bool) -> Result<Pairs, Failure> {
        let (mut keys, mut totals) = (Vec::from_iter(split(&groups.keys)), fold(&groups));
        assert!(keys.is_sorted_by(|a, b| a < b));
        let mut unfinished = UNFINISHED.lock().unwrap();
        if let Some((key, earlier)) = unfinished.take() {
            assert_eq!(key, keys[0]);
            totals[0] = merge(earlier, totals[0].clone());
        }
        if continues {
            *unfinished = keys.pop().map(String::from).zip(totals.pop());
        }
        Ok(Pairs { keys: join(keys), values: join(totals) })
    }
}

#[cfg(target_arch = "wasm32")]
bindings::export!(Batches with_types_in bindings);

fn main() {
    use bindings::Guest;
    let _ = (Batches::map, Batches::combine, Batches::reduce);
}
