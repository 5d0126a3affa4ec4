//! Decides where an instance's prints go, which changes as it replays, drives or serves.

use super::Context;
use super::outbox::Speaker;
use crate::ids::{AttemptId, TaskId};
use crate::limits::TASK_LOG_BYTES;
use crate::sandbox::{self, Stream};
use bytes::Bytes;
use parking_lot::Mutex;
use std::sync::Arc;

enum Mode {
    /// Whatever is printed while replaying has been printed before.
    Muted,
    /// With the bytes that a lost driver had already printed from here on.
    Driver(AttemptId, u64),
    Task(TaskId),
}

pub struct Console {
    context: Arc<Context>,
    /// With the bytes logged in this mode.
    state: Mutex<(Mode, u64)>,
}

impl Console {
    pub fn new(context: Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context, state: Mutex::new((Mode::Muted, 0)) })
    }

    pub fn speak_for_driver(&self, attempt: AttemptId, printed: u64) {
        *self.state.lock() = (Mode::Driver(attempt, printed), 0);
    }

    pub fn speak_for_task(&self, task: TaskId) {
        *self.state.lock() = (Mode::Task(task), 0);
    }
}

impl sandbox::Console for Console {
    fn print(&self, stream: Stream, text: Bytes) {
        let (mode, logged) = &mut *self.state.lock();
        let task = match (mode, stream) {
            (Mode::Muted, _) => return,
            (Mode::Driver(attempt, printed), Stream::Stdout) => {
                let repeated = (*printed).min(text.len() as u64);
                *printed -= repeated;
                return self
                    .context
                    .outbox
                    .print(Speaker::Main(*attempt), &text[repeated as usize..]);
            }
            (Mode::Driver(..), Stream::Stderr) => None,
            (Mode::Task(task), _) => Some(*task),
        };
        let before = std::mem::replace(logged, *logged + text.len() as u64);
        if *logged <= TASK_LOG_BYTES {
            self.context.outbox.print(Speaker::Log(task), &text);
        } else if before <= TASK_LOG_BYTES {
            let notice = format!(
                "\n[cut: the log of one task is limited to {}]\n",
                bytesize::ByteSize(TASK_LOG_BYTES)
            );
            self.context.outbox.print(Speaker::Log(task), notice.as_bytes());
        }
    }
}
