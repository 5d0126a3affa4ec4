use crate::io::{Csv, Row};
use crate::testing::TestJob;
use fastrand::Rng;

#[test]
fn every_split_size_reads_what_was_written() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let pieces = ["a", "é", "\"", ",", "\n", "\r\n", " ", "\",\n\"", ";"];
        let field = |rng: &mut Rng| {
            (0..rng.usize(..5)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>()
        };
        let rows: Vec<Row<String>> = (0..rng.usize(1..12))
            .map(|i| {
                Row(vec![
                    ("x".into(), field(&mut rng)),
                    ("id".into(), i.to_string()),
                    ("y".into(), field(&mut rng)),
                ])
            })
            .collect();
        let saved = TestJob::new()
            .outputs(1)
            .run(|job| job.parallelize_in(rows.clone(), 1).save_csv(job.output(0)?));
        let text = ["", "A title\n\n"][seed as usize % 2].to_string() + &saved.unwrap()[0];
        for size in 1..=text.len() as u64 {
            let job = TestJob::new().input(&text).start();
            let read = job.read_csv::<Row<String>>(job.input(0).unwrap().split_bytes(size));
            assert_eq!(read.unwrap().collect(), rows, "split every {size} bytes: {text:?}");
        }
    }
}

#[test]
fn splits_far_from_the_start_are_placed_by_nearby_quotes() {
    let note = |id: u64| {
        if id % 50 < 3 { format!("{id},\n\"\n").repeat(id as usize % 700) } else { "plain".into() }
    };
    let saved = TestJob::new()
        .outputs(1)
        .run(|job| job.range(0..3000).map(move |id| (id, note(id))).save_csv(job.output(0)?));
    let job = TestJob::new().input(&saved.unwrap()[0]).start();
    let rows = job.read::<(u64, String), _>(
        job.input(0).unwrap().split_bytes(4999),
        Csv::new().without_header(),
    );
    assert!(rows.unwrap().collect().into_iter().eq((0..3000).map(|id| (id, note(id)))));
}

#[test]
fn spreadsheets_get_text_and_not_formulas() {
    let saved = TestJob::new().outputs(1).run(|job| {
        job.parallelize([("=1+1", -2, "plain")]).save(job.output(0)?, Csv::new().for_spreadsheet())
    });
    assert_eq!(saved.unwrap()[0], "\u{feff}\"'=1+1\",-2,plain\n");
}
