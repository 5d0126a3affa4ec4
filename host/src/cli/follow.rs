//! Follows a job to its end: its stdout to ours, and its log, progress and summary to stderr.

use super::progress::Display;
use super::text;
use crate::api::{Client, ClientError};
use crate::coordinator::{Cursor, LogLine, Update};
use crate::ids::JobId;
use crate::status::JobStatus;
use anyhow::Result;
use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

const REFRESH: Duration = Duration::from_millis(200);

/// Joins the pieces of each source's text into whole, tagged lines.
#[derive(Default)]
pub struct Tagger(BTreeMap<String, String>);

impl Tagger {
    /// The lines that are now complete, each with its source. With `is_last`, all are.
    pub fn lines(&mut self, pieces: Vec<LogLine>, is_last: bool) -> Vec<LogLine> {
        let mut lines = Vec::new();
        for LogLine { source, text } in pieces {
            let mut pending = self.0.remove(&source).unwrap_or_default() + &text;
            let rest = pending.split_off(pending.rfind('\n').map_or(0, |end| end + 1));
            lines.extend(
                pending.lines().map(|line| LogLine { source: source.clone(), text: line.into() }),
            );
            self.0.extend((!rest.is_empty()).then_some((source, rest)));
        }
        lines.extend(
            self.0.extract_if(.., |_, _| is_last).map(|(source, text)| LogLine { source, text }),
        );
        lines
    }
}

pub fn tagged(lines: &[LogLine]) -> String {
    text::harmless(
        &lines.iter().map(|line| format!("[{}] {}\n", line.source, line.text)).collect::<String>(),
    )
}

/// Hands each update to `show` until the job has ended and all its text is out.
pub async fn updates(
    mut ask: impl AsyncFnMut(Cursor, Duration) -> Result<Update>,
    mut show: impl FnMut(Update, bool) -> Result<()>,
) -> Result<JobStatus> {
    let (mut cursor, mut wait) = (Cursor::default(), REFRESH);
    loop {
        let update = ask(cursor, wait).await?;
        (cursor, wait) = (update.next, if update.has_more { Duration::ZERO } else { REFRESH });
        let last =
            (update.status.job.state.is_final() && !update.has_more).then(|| update.status.clone());
        show(update, last.is_some())?;
        if let Some(status) = last {
            return Ok(status);
        }
    }
}

/// Shows a job until it ends, and fails if it does. `store` is what `rerun` must be told.
pub async fn to_end(
    ask: impl AsyncFnMut(Cursor, Duration) -> Result<Update>,
    quiet: bool,
    store: &str,
) -> Result<()> {
    let (mut display, mut tagger, mut stdout_error) =
        (Display::new(quiet), Tagger::default(), None);
    let status = updates(ask, |update, is_last| {
        let log = tagged(&tagger.lines(update.lines, is_last));
        display.show(&update.status, !update.stdout.is_empty() || !log.is_empty(), || {
            // The job's outputs are still wanted if nobody reads on.
            let mut stdout = std::io::stdout();
            stdout_error = stdout_error
                .take()
                .or_else(|| stdout.write_all(&update.stdout).and_then(|()| stdout.flush()).err());
            eprint!("{log}");
        });
        Ok(())
    });
    let mut status = status.await?;
    drop(display);
    if let Some(mut failure) = status.failure.take() {
        if let Some((task, work)) = &mut failure.task {
            *work += &format!("; to see it again: wasmgrid rerun {} {task}{store}", status.job.id);
        }
        return Err(failure.into());
    }
    if !quiet {
        eprintln!("{}", text::summary(&status));
    }
    stdout_error.map_or(Ok(()), |error| Err(error.into()))
}

/// Asks a coordinator, and waits out its absence for up to `patience` once it has answered.
pub fn asking(
    client: &Client,
    id: &JobId,
    patience: Duration,
    mut has_answered: bool,
) -> impl AsyncFnMut(Cursor, Duration) -> Result<Update> {
    async move |cursor, wait| {
        let mut lost = None;
        loop {
            match client.follow(id, cursor, wait).await {
                Err(error @ ClientError::Unreachable(..))
                    if has_answered
                        && lost.is_none_or(|since: Instant| since.elapsed() < patience) =>
                {
                    lost.get_or_insert_with(|| {
                        eprintln!("{}; trying again", text::harmless(&error.to_string()));
                        Instant::now()
                    });
                    tokio::time::sleep(REFRESH).await;
                }
                result => {
                    has_answered = true;
                    return Ok(result?);
                }
            }
        }
    }
}
