//! Progress on stderr: a live line for each running stage on a terminal, and plain lines otherwise.

use super::text::harmless;
use crate::status::{self, JobStatus, StageStatus};
use bytesize::ByteSize;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

/// How often a plain line is printed for a stage that is still running.
const PLAIN_EVERY: Duration = Duration::from_secs(5);
/// A stage that takes less leaves no line.
const WORTH_A_LINE_MS: u64 = 250;

pub struct Display {
    is_quiet: bool,
    terminal: Option<MultiProgress>,
    bars: BTreeMap<u32, ProgressBar>,
    /// The stages that have had their closing line.
    closed: std::collections::BTreeSet<u32>,
    last_plain: Instant,
    waiting_for: Option<String>,
}

fn figures(stage: &StageStatus) -> String {
    let bytes = stage.metrics.input_bytes + stage.metrics.shuffle_read_bytes;
    let rate = match bytes {
        ..1_000_000 => format!(
            "{:.0} tasks/s",
            f64::from(stage.done) * 1000.0 / stage.elapsed_ms.max(1) as f64
        ),
        _ => format!("{}/s", ByteSize(bytes * 1000 / stage.elapsed_ms.max(1))),
    };
    let time = match (stage.done, stage.tasks - stage.done) {
        (_, 0) => format!("done in {}", status::duration(stage.elapsed_ms * 1000)),
        (0, _) => {
            return format!(
                "0/{} tasks, {} so far",
                stage.tasks,
                status::duration(stage.elapsed_ms * 1000)
            );
        }
        (done, left) => format!(
            "{} left",
            status::duration(stage.elapsed_ms * 1000 * u64::from(left) / u64::from(done))
        ),
    };
    format!("{}/{} tasks, {rate}, {time}", stage.done, stage.tasks)
}

fn title(stage: &StageStatus) -> String {
    harmless(&format!("stage {}, {}", stage.number, stage.site))
}

impl Display {
    pub fn new(is_quiet: bool) -> Self {
        let terminal = (!is_quiet && std::io::stderr().is_terminal()).then(MultiProgress::new);
        Self {
            is_quiet,
            terminal,
            bars: BTreeMap::new(),
            closed: Default::default(),
            last_plain: Instant::now(),
            waiting_for: None,
        }
    }

    /// Brings the display up to date, and lets `print` write above it if it `has_text`.
    pub fn show(&mut self, status: &JobStatus, has_text: bool, print: impl FnOnce()) {
        let mut lines = String::new();
        // A worker takes a moment to join, even under `run`.
        if status.job.elapsed_ms > 1000 && self.waiting_for != status.waiting_for {
            self.waiting_for.clone_from(&status.waiting_for);
            lines.extend(self.waiting_for.iter().map(|what| format!("waiting for {what}\n")));
        }
        let is_due = self.terminal.is_none() && self.last_plain.elapsed() >= PLAIN_EVERY;
        if is_due {
            self.last_plain = Instant::now();
        }
        let is_running =
            |stage: &StageStatus| stage.done < stage.tasks && !status.job.state.is_final();
        self.bars.retain(|number, _| {
            status.stages.iter().any(|stage| stage.number == *number && is_running(stage))
        });
        for stage in status.stages.iter().filter(|_| !self.is_quiet) {
            let is_news = stage.done == stage.tasks
                && stage.elapsed_ms >= WORTH_A_LINE_MS
                && self.closed.insert(stage.number);
            if is_news || is_due && is_running(stage) {
                lines += &format!("{}: {}\n", title(stage), figures(stage));
            }
            if let Some(terminal) = self.terminal.as_ref().filter(|_| is_running(stage)) {
                let bar = self.bars.entry(stage.number).or_insert_with(|| {
                    let style =
                        ProgressStyle::with_template("{prefix} [{bar:20.cyan/blue}] {wide_msg}")
                            .expect("the template is valid");
                    let bar = ProgressBar::new(stage.tasks.into())
                        .with_style(style.progress_chars("=> "));
                    terminal.add(
                        bar.with_prefix(title(stage))
                            .with_finish(indicatif::ProgressFinish::AndClear),
                    )
                });
                bar.set_position(stage.done.into());
                bar.set_message(figures(stage));
            }
        }
        let print = || {
            eprint!("{lines}");
            print();
        };
        match &self.terminal {
            Some(terminal) if has_text || !lines.is_empty() => terminal.suspend(print),
            _ => print(),
        }
    }
}
