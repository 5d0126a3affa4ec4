//! Runs pipelines under plain `cargo test`, in memory, through the real codec and operators.
//!
//! A task that fails panics with its message.
//!
//! ```
//! use wasmgrid_sdk::{prelude::*, testing::TestJob};
//!
//! fn shout(job: &Job) -> Result<()> {
//!     job.read_text(job.input(0)?)?.map(|line| line.to_uppercase()).save_text(job.output(0)?)
//! }
//!
//! let outputs = TestJob::new().input("a\nb\n").outputs(1).run(shout).unwrap();
//! assert_eq!(outputs[0], "A\nB\n");
//! ```

use crate::engine::local::{Files, GRID, Grid};
use crate::tallies::{accumulator, bad_records};
use crate::{Job, Result};

/// A job with no inputs or outputs. It replaces any earlier one on this thread.
pub fn job() -> Job {
    TestJob::new().start()
}

/// The command line of a job under test.
#[derive(Default)]
pub struct TestJob {
    inputs: Vec<Files>,
    outputs: usize,
}

impl TestJob {
    /// No inputs or outputs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input that is one file of UTF-8 text.
    pub fn input(self, text: &str) -> Self {
        self.input_files([("input", text)])
    }

    /// Adds an input that is a directory: paths, and UTF-8 contents.
    pub fn input_files<'a>(mut self, files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.inputs
            .push(files.into_iter().map(|(path, text)| (path.into(), text.into())).collect());
        self
    }

    /// Sets the number of outputs.
    pub fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    /// The job, to build datasets from. It replaces any earlier one on this thread.
    pub fn start(self) -> Job {
        accumulator::reset();
        bad_records::reset();
        let mut grid = Grid::default();
        (grid.inputs, grid.outputs) = (self.inputs, vec![Files::new(); self.outputs]);
        GRID.set(grid);
        Job::new()
    }

    /// Runs `main`, and returns the text of each output: its part files joined, uncompressed.
    pub fn run(self, main: impl FnOnce(&Job) -> Result<()>) -> Result<Vec<String>> {
        self.start();
        crate::tasks::run_main(main)?;
        let outputs = GRID.take().outputs.into_iter();
        outputs
            .map(|files| Ok(String::from_utf8(files.into_values().flatten().collect())?))
            .collect()
    }
}
