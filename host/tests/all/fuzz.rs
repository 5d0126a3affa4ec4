//! Feeds each decoder damaged copies of real data. None may panic. `WASMGRID_FUZZ_SECONDS` turns
//! the few thousand seeded cases into a timed run.

use crate::harness::setting;
use crate::simulation::{World, machine, spec};
use fastrand::Rng;
use std::time::{Duration, Instant};
use wasmgrid::coordinator::{PostMortem, Segment};
use wasmgrid::encoding::{Sealed, decode, encode};
use wasmgrid::ids::WorkerId;
use wasmgrid::protocol::{FromWorker, Step, ToWorker};
use wasmgrid::scheduler::{Change, Event, Progress, Scheduler, Snapshot};
use wasmgrid::shuffle::Frame;

fn damage(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        let end = (at + rng.usize(..9)).min(bytes.len());
        match rng.u8(..8) {
            0 => _ = bytes.drain(at..end),
            1 => _ = bytes.splice(at..at, bytes[at..end].to_vec()),
            // The largest numbers that postcard has.
            2 => {
                _ = bytes.splice(
                    at..(at + 1).min(end),
                    [&[0xff; 4][..], &[0xff; 9]][rng.usize(..2)].iter().copied().chain([1]),
                )
            }
            _ if at == bytes.len() => bytes.truncate(rng.usize(..=at)),
            3 | 4 => bytes[at] ^= 1 << rng.u8(..8),
            5 => bytes[at] = rng.u8(..),
            _ => bytes[at] = rng.u8(..12),
        }
    }
    bytes
}

/// Runs `case`, which says whether its bytes were accepted. Some must be, and some not.
fn fuzz(name: &str, case: impl Fn(&mut Rng) -> bool + std::panic::RefUnwindSafe) {
    let (until, mut outcomes) =
        (Instant::now() + Duration::from_secs(setting("WASMGRID_FUZZ_SECONDS", 0)), [0u64; 2]);
    for seed in (0..).take_while(|&seed| seed < 5000 || Instant::now() < until) {
        let accepted = std::panic::catch_unwind(|| case(&mut Rng::with_seed(seed)))
            .unwrap_or_else(|_| panic!("seed {seed}"));
        outcomes[usize::from(accepted)] += 1;
    }
    println!("{name}: {} refused, {} accepted", outcomes[0], outcomes[1]);
    assert!(outcomes.iter().all(|&count| count > 50));
}

#[test]
fn blocks() {
    let block = crate::harness::prose(1, 8).into_bytes();
    let stored = [lz4_flex::block::compress(&block), block.clone()];
    fuzz("blocks", |rng| {
        // Damage behind a right checksum reaches the decompressor, and any other must not.
        let stored = &stored[rng.usize(..2)];
        let inner = if rng.bool() { damage(rng, stored) } else { stored.clone() };
        let frame = [
            &Frame::header(
                0,
                &inner,
                if rng.u8(..9) == 0 { rng.u32(..) as usize } else { block.len() },
            )[..],
            &inner,
        ]
        .concat();
        let damaged = damage(rng, &frame);
        assert!(damaged.starts_with(&frame) || Frame::take(&mut damaged.into()).is_err());
        Frame::take(&mut frame.into()).and_then(Frame::block).is_ok()
    });
}

#[test]
fn messages() {
    let messages = Vec::from_iter((0..20).flat_map(|seed| World::sample(seed).messages.unwrap()));
    fuzz("messages", |rng| {
        let message = rng.choice(&messages).unwrap();
        let bytes = damage(rng, message);
        decode::<ToWorker>(&bytes).is_ok() | decode::<FromWorker>(&bytes).is_ok()
    });
}

/// Damages one change of a job's history that `pick` accepts, and lets a scheduler go on from it.
fn replay_damaged(
    name: &str,
    pick: fn(&Change) -> bool,
    also: impl Fn(&mut Rng) + std::panic::RefUnwindSafe,
) {
    let own_changes = |seed| {
        World::sample(seed)
            .log
            .into_iter()
            .filter(|(job, ..)| job.to_string() == "job0")
            .map(|(_, change, _)| change)
    };
    let logs = Vec::from_iter((0..200).map(|seed| {
        Vec::from_iter(own_changes(seed).map(|change| (pick(&change), encode(&change))))
    }));
    fuzz(name, |rng| {
        also(rng);
        let log = rng.choice(&logs).unwrap();
        let Some(victim) = rng.choice(Vec::from_iter((0..log.len()).filter(|&index| log[index].0)))
        else {
            return false;
        };
        let Ok(damaged) = decode::<Change>(&damage(rng, &log[victim].1)) else { return false };
        let mut progress = Box::new(Progress::new(spec("job0", 2)));
        for (index, (_, bytes)) in log.iter().enumerate().take(victim + rng.usize(1..20)) {
            progress
                .apply(if index == victim { damaged.clone() } else { decode(bytes).unwrap() }, 0);
        }
        let mut scheduler = Scheduler::new(1, false);
        scheduler.handle(Duration::ZERO, Event::JobAdded(progress, Duration::ZERO));
        scheduler.handle(
            Duration::ZERO,
            Event::Heard(WorkerId(1), FromWorker::Hello(machine(2), Vec::new())),
        );
        scheduler.decide();
        scheduler.check().unwrap();
        true
    });
}

#[test]
fn plans() {
    replay_damaged("plans", |change| matches!(change, Change::Driver(Step::Call(..))), |_| {});
}

#[test]
fn the_log() {
    let files = Vec::from_iter(
        crate::golden::files().into_values().filter(|bytes| bytes.starts_with(b"WG")),
    );
    replay_damaged(
        "the log",
        |_| true,
        |rng| {
            let file = rng.choice(&files).unwrap();
            let mut bytes = damage(rng, &file[..file.len() - 4]);
            bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
            let _ = (Segment::unseal(&bytes), Snapshot::unseal(&bytes), PostMortem::unseal(&bytes));
        },
    );
}
