//! Seeded comparisons with the standard library, on budgets small enough to spill.

use crate::combine::{self, Combine};
use crate::join::{self, Keep};
use crate::sort::{self, Bounds, ByKey};
use crate::spill::SpillFile;
use crate::{Budget, Str, codec, group, hash, rows};
use fastrand::Rng;
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

thread_local!(static SPILLED_BLOCKS: Cell<usize> = const { Cell::new(0) });

#[derive(Default)]
struct MemoryFile(Mutex<Vec<Vec<u8>>>);

impl SpillFile for MemoryFile {
    fn append(&self, block: &[u8]) {
        SPILLED_BLOCKS.set(SPILLED_BLOCKS.get() + 1);
        self.0.lock().unwrap().push(block.to_vec());
    }

    fn read(&self, index: u32) -> Vec<u8> {
        self.0.lock().unwrap()[index as usize].clone()
    }
}

fn text(rng: &mut Rng, longest: usize) -> String {
    let alphabet = ['a', 'b', '\0', 'é', '語', ' ', '\t', '\n', '\x0b', '\x0c', '\r', '\u{a0}'];
    let letters = rng.usize(1..=alphabet.len());
    (0..rng.usize(..=longest)).map(|_| alphabet[rng.usize(..letters)]).collect()
}

/// Runs `check` on skewed pairs whose values are their positions, and insists that it spilled.
fn with_pairs(check: impl Fn(&mut Rng, Vec<(Str, u32)>, Budget)) {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let bytes = if seed % 4 == 0 { 1 << 30 } else { rng.usize(20_000..200_000) };
        let len = rng.u32(..30_000);
        let pairs = pairs(&mut rng, len);
        check(&mut rng, pairs, Budget::new(bytes, || Arc::new(MemoryFile::default())));
    }
    assert!(SPILLED_BLOCKS.get() > 100);
}

fn pairs(rng: &mut Rng, len: u32) -> Vec<(Str, u32)> {
    let (keys, hot) = (rng.u32(1..20_000), rng.f32());
    let mut key = || if rng.f32() < hot { 0 } else { rng.u32(..keys) };
    let spell = |key: u32| format!("{key:0width$}", width = key as usize % 30).into();
    (0..len).map(|position| (spell(key()), position)).collect()
}

fn grouped(pairs: &[(Str, u32)]) -> BTreeMap<Str, Vec<u32>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pairs.iter().for_each(|(key, value)| groups.entry(key.clone()).or_default().push(*value));
    groups
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

#[test]
fn strings_behave_as_std_strings() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let longest = [8, 20, 200][rng.usize(..3)];
        let (a, b) = (text(&mut rng, longest), text(&mut rng, longest));
        let (x, y) = (Str::from(a.as_str()), Str::cut(&format!("-{b}{a}"), 1..1 + b.len()));
        assert_eq!((x.as_str(), y.as_str()), (a.as_str(), b.as_str()));
        assert_eq!((x.cmp(&y), x == y), (a.cmp(&b), a == b));
        assert_eq!(hash::hash_of(&x) == hash::hash_of(&y), a == b);
        assert_eq!(codec::from_block::<Str>(codec::to_block(&x)), x);
        let words: Vec<Str> = x.into_words().collect();
        assert_eq!(words, a.split_ascii_whitespace().map(Str::from).collect::<Vec<_>>());
    }
}

#[test]
fn regular_keys_spread_evenly() {
    for step in [1, 2, 256, 1 << 16, 1 << 32, 1 << 44] {
        let mut counts = [0; 64];
        (0..64_000u64).for_each(|i| counts[hash::partition_of(&(i * step), 64) as usize] += 1);
        assert!(counts.iter().all(|count| (850..1150).contains(count)), "{step}: {counts:?}");
    }
}

/// Not commutative, so any change of order shows.
#[derive(Clone)]
struct Concatenate;

impl Combine<u32> for Concatenate {
    type Total = Vec<u32>;

    fn start(&self, value: u32) -> Vec<u32> {
        vec![value]
    }

    fn add(&self, mut total: Vec<u32>, value: u32) -> Vec<u32> {
        total.push(value);
        total
    }

    fn merge(&self, earlier: Vec<u32>, later: Vec<u32>) -> Vec<u32> {
        [earlier, later].concat()
    }
}

#[test]
fn combining_folds_each_key_in_order() {
    with_pairs(|_, pairs, budget| {
        let expected = Vec::from_iter(grouped(&pairs));
        let direct = combine::combine(pairs.iter().cloned(), &Concatenate, budget);
        assert_eq!(sorted(direct), expected);
        let mut partial = Vec::new();
        combine::combine_partly(pairs.into_iter(), &Concatenate, budget, |pairs| {
            partial.append(pairs)
        });
        assert_eq!(
            sorted(combine::merge_totals(partial.into_iter(), &Concatenate, budget)),
            expected
        );
    });
}

#[test]
fn keys_with_the_same_hash_stay_apart() {
    #[derive(PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
    struct Clashing(u32);

    impl std::hash::Hash for Clashing {
        fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
            state.write_u32(self.0 % 7);
        }
    }

    let budget = Budget::new(1 << 30, || Arc::new(MemoryFile::default()));
    let totals = combine::combine((0..2000).map(|i| (Clashing(i % 1000), i)), &Concatenate, budget);
    assert!(sorted(totals).into_iter().eq((0..1000).map(|i| (Clashing(i), vec![i, i + 1000]))));
}

#[test]
fn marks_are_found_however_dense() {
    let (mut rng, mut marks) = (Rng::with_seed(1), crate::simd::Marks::default());
    for _ in 0..2000 {
        let text = text(&mut rng, 300).into_bytes();
        marks.find::<2, _>(&text, [b'a', 0]);
        let expected = (0..).zip(&text).filter(|(_, byte)| matches!(byte, b'a' | 0));
        assert_eq!(*marks, Vec::from_iter(expected.map(|(at, _)| at)));
    }
}

#[test]
fn grouping_keeps_each_key_in_order() {
    with_pairs(|_, pairs, budget| {
        let groups = sorted(group::group(pairs.iter().cloned(), budget).map(|(key, values)| {
            let falling = values.clone().sorted_by(|value| Reverse(*value), budget).into_vec();
            assert!(falling.into_iter().rev().eq(values.iter()));
            (key, values.into_vec())
        }));
        assert_eq!(groups, Vec::from_iter(grouped(&pairs)));
    });
}

#[test]
fn joins_agree_with_nested_loops() {
    with_pairs(|rng, right, budget| {
        let left = pairs(rng, 20);
        let keep = Keep { left: rng.bool(), right: rng.bool() };
        let (by_left, by_right) = (grouped(&left), grouped(&right));
        let mut expected = Vec::new();
        for (key, v) in &left {
            match by_right.get(key) {
                Some(ws) => expected.extend(ws.iter().map(|w| (key.clone(), (Some(*v), Some(*w))))),
                None => expected.extend(keep.left.then(|| (key.clone(), (Some(*v), None)))),
            }
        }
        let alone = right.iter().filter(|(key, _)| keep.right && !by_left.contains_key(key));
        expected.extend(alone.map(|(key, w)| (key.clone(), (None, Some(*w)))));
        let joined = join::join(|| left.into_iter(), right.into_iter(), keep, budget);
        assert_eq!(sorted(joined), sorted(expected));
    });
}

#[test]
fn sorting_is_stable_and_follows_ord_where_prefixes_mislead() {
    with_pairs(|_, mut pairs, budget| {
        let reversed = pairs.iter().map(|(key, value)| (Reverse(key.clone()), *value));
        let misled = sort::sort(reversed, ByKey { descending: false }, budget);
        let misled: Vec<_> = misled.map(|(key, value)| (key.0, value)).collect();
        let falling: Vec<_> =
            sort::sort(pairs.iter().cloned(), ByKey { descending: true }, budget).collect();
        pairs.sort_by(|a, b| b.0.cmp(&a.0));
        assert_eq!((&misled, &falling), (&pairs, &pairs));
    });
}

#[test]
fn bounds_locate_keys_where_prefixes_mislead() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let keys = sorted((0..rng.usize(..20)).map(|_| (rng.bool(), Reverse(rng.i8(-5..5)))));
        let key = (rng.bool(), Reverse(rng.i8(-6..6)));
        let expected = keys.partition_point(|k| *k < key)..keys.partition_point(|k| *k <= key);
        assert_eq!(Bounds::new(keys, false).locate(&key), expected);
    }
}

#[test]
fn a_byte_that_is_not_text_is_found_anywhere_in_a_string() {
    for len in 1..150 {
        for at in 0..len {
            let mut bytes = vec![b'a'; len];
            let decode = |bytes: &Vec<u8>| {
                postcard::from_bytes::<crate::Str>(&postcard::to_stdvec(bytes).unwrap())
            };
            assert_eq!(decode(&bytes).unwrap().as_bytes(), bytes);
            bytes[at] = 0xff;
            assert!(decode(&bytes).is_err(), "{at} of {len}");
        }
    }
}

#[test]
fn rows_come_back_whichever_columns_stay_apart() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Row {
        first: Str,
        number: u64,
        last: Option<String>,
    }
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (skipped, count, is_apart) =
            (rng.usize(..3), rng.usize(1..20), [rng.bool(), rng.bool()]);
        let cells =
            [(); 2].map(|()| Vec::from_iter((0..skipped + count + 2).map(|_| text(&mut rng, 20))));
        let texts = cells.each_ref().map(|cells| cells.concat());
        let offsets = cells.each_ref().map(|cells| {
            Vec::from_iter((0..=cells.len()).map(|end| cells[..end].concat().len() as i32))
        });
        let columns =
            Vec::from_iter((0..2).filter(|&side| is_apart[side]).map(|side| rows::TextColumn {
                field: 2 * side,
                text: texts[side].as_bytes(),
                offsets: &offsets[side][skipped..],
            }));
        let (mut rest, mut expected) = (Vec::new(), Vec::new());
        for (first, last) in cells[0].iter().zip(&cells[1]).skip(skipped).take(count) {
            if rng.u8(..5) == 0 {
                codec::append_value(&mut rest, &Err::<(), _>(first));
                expected.push(Err(first.clone()));
                continue;
            }
            let row =
                Row { first: first.as_str().into(), number: rng.u64(..), last: Some(last.clone()) };
            rest.push(0);
            (!is_apart[0]).then(|| codec::append_value(&mut rest, &row.first));
            codec::append_value(&mut rest, &row.number);
            (!is_apart[1]).then(|| codec::append_value(&mut rest, &row.last));
            expected.push(Ok(row));
        }
        assert_eq!(
            Vec::from_iter(rows::Rows::new(rows::to_block(&columns, &rest, count))),
            expected
        );
    }
}
