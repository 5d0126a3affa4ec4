//! The pipe to the worker. Messages keep their order, and may wait briefly to share a write.

use crate::encoding;
use crate::ids::{AttemptId, TaskId};
use crate::protocol::{FromRunner, Step};
use parking_lot::Mutex;
use std::io::Write;

const BUFFER_BYTES: usize = 64 << 10;

/// Whose text is being gathered.
#[derive(Clone, Copy, PartialEq)]
pub enum Speaker {
    /// The stdout of this driver.
    Main(AttemptId),
    /// Both outputs of a task, or the driver's stderr.
    Log(Option<TaskId>),
}

#[derive(Default)]
struct Pending {
    messages: Vec<u8>,
    /// Prints come a line at a time, and are sent together.
    text: Option<(Speaker, Vec<u8>)>,
}

impl Pending {
    fn add(&mut self, message: &FromRunner) {
        self.end_text();
        let bytes = encoding::encode(message);
        self.messages.extend((bytes.len() as u32).to_be_bytes());
        self.messages.extend(bytes);
    }

    fn end_text(&mut self) {
        match self.text.take() {
            Some((Speaker::Main(attempt), text)) => {
                self.add(&FromRunner::Step(attempt, Step::Print(text.into())))
            }
            Some((Speaker::Log(task), text)) => self.add(&FromRunner::Log(task, text.into())),
            None => {}
        }
    }

    fn flush(&mut self) {
        self.end_text();
        let mut pipe = std::io::stdout().lock();
        if !self.messages.is_empty()
            && pipe.write_all(&self.messages).and_then(|()| pipe.flush()).is_err()
        {
            // The worker has gone.
            std::process::exit(0);
        }
        self.messages.clear();
        self.messages.shrink_to(2 * BUFFER_BYTES);
    }
}

pub struct Outbox(Mutex<Pending>);

impl Outbox {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// Sends a message that somebody waits for.
    pub fn send(&self, message: &FromRunner) {
        let mut pending = self.0.lock();
        pending.add(message);
        pending.flush();
    }

    /// Sends a message with the next that is waited for, or within a few milliseconds.
    pub fn send_soon(&self, message: &FromRunner) {
        let mut pending = self.0.lock();
        pending.add(message);
        if pending.messages.len() >= BUFFER_BYTES {
            pending.flush();
        }
    }

    pub fn print(&self, speaker: Speaker, text: &[u8]) {
        let mut pending = self.0.lock();
        if pending.text.as_ref().is_some_and(|(current, _)| *current != speaker) {
            pending.end_text();
        }
        let (_, gathered) = pending.text.get_or_insert((speaker, Vec::new()));
        gathered.extend_from_slice(text);
        if gathered.len() + pending.messages.len() >= BUFFER_BYTES {
            pending.flush();
        }
    }

    pub fn flush(&self) {
        self.0.lock().flush();
    }
}
