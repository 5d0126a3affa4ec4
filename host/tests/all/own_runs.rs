//! The copies that a job process keeps of its runs.

use bytes::Bytes;
use wasmgrid::storage::{OwnRun, OwnRuns};

#[test]
fn any_range_of_any_chunks_reads_as_of_the_whole() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let chunk = |rng: &mut fastrand::Rng| (0..rng.usize(..9)).map(|_| rng.u8(..)).collect();
        let chunks: Vec<Bytes> = (0..rng.usize(..6)).map(|_| chunk(&mut rng)).collect();
        let (whole, run) = (chunks.concat(), OwnRun::new(&chunks));
        let end = rng.usize(..whole.len() + 3);
        let start = rng.usize(..=end);
        assert_eq!(run.read(start as u64..end as u64).as_deref(), whole.get(start..end));
    }
}

#[test]
fn the_oldest_runs_make_way() {
    let mut runs = OwnRuns::new(10);
    for path in ["a", "b", "c"] {
        runs.add(path.into(), OwnRun::new(&[vec![0; 4].into()]));
    }
    assert_eq!(["a", "b", "c"].map(|path| runs.get(path).is_some()), [false, true, true]);
}
