//! A job's child process, seen from the worker.

use crate::encoding;
use crate::failure::{Cause, Failure};
use crate::limits;
use crate::protocol::{Assignment, FromRunner, LAST_WORDS, SILENCE, ToRunner};
use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use std::io;
use std::process::Stdio;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};
use tokio_util::sync::CancellationToken;

/// Huge pages speed up large tables, but keep hundreds of MiB of half-used buffers resident. A job
/// that asks for less task memory than this would rather have the memory.
const HUGE_PAGES_FROM: u64 = 256 << 20;

/// A running job process. Dropping this kills it.
pub struct JobProcess {
    messages: mpsc::UnboundedSender<ToRunner>,
    kill: CancellationToken,
}

impl JobProcess {
    /// The hidden command with which this program runs [`crate::runner::serve`].
    pub const COMMAND: &str = "job-process";

    /// Starts a process. `ended` is called once it is gone, with a failure unless it was killed here.
    pub fn start(
        assignment: Assignment,
        heard: impl FnMut(FromRunner) + Send + 'static,
        ended: impl FnOnce(Option<Failure>) + Send + 'static,
    ) -> Self {
        let ((messages, queued), kill) = (mpsc::unbounded_channel(), CancellationToken::new());
        let killed = kill.clone();
        tokio::spawn(async move {
            ended(match spawn(assignment.spec.memory) {
                Ok(child) => supervise(child, assignment, queued, heard, killed).await,
                Err(error) => Some(Failure::new(
                    Cause::Crash,
                    format!("the job's process could not be started: {error}"),
                )),
            });
        });
        Self { messages, kill }
    }

    /// Sends a message, unless the process is gone.
    pub fn send(&self, message: ToRunner) {
        let _ = self.messages.send(message);
    }

    /// Kills the process.
    pub fn kill(&self) {
        self.kill.cancel();
    }
}

impl Drop for JobProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(task_memory: u64) -> io::Result<Child> {
    // After an upgrade in place the path is stale, but Linux still has the running program.
    let program = Some(std::env::current_exe()?).filter(|path| path.exists());
    let mut command = Command::new(program.unwrap_or("/proc/self/exe".into()));
    command
        .arg(JobProcess::COMMAND)
        .env_remove("WASMGRID_TOKEN")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    if task_memory < HUGE_PAGES_FROM {
        command.env("MIMALLOC_ALLOW_THP", "0");
    }
    // Ctrl-C in a terminal is for the worker, which then decides what becomes of its jobs.
    #[cfg(unix)]
    command.process_group(0);
    command.kill_on_drop(true).spawn()
}

fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(limits::MESSAGE_BYTES).new_codec()
}

async fn supervise(
    mut child: Child,
    assignment: Assignment,
    queued: mpsc::UnboundedReceiver<ToRunner>,
    heard: impl FnMut(FromRunner),
    killed: CancellationToken,
) -> Option<Failure> {
    let (input, mut output) =
        (child.stdin.take().expect("it is piped"), child.stdout.take().expect("it is piped"));
    let uploads = assignment.spec.outputs.iter().any(|output| output.as_local().is_none());
    let write = async {
        // If the pipe breaks, reading tells why.
        let _ = write(input, assignment, queued).await;
        std::future::pending().await
    };
    let is_frozen = tokio::select! {
        biased;
        () = killed.cancelled() => None,
        is_frozen = read(&mut output, heard) => Some(is_frozen),
        () = write => None,
    };
    if uploads && is_frozen.is_none() {
        // Its input has closed, so it ends once it has noted the uploads that must be aborted.
        let _ = tokio::time::timeout(LAST_WORDS, child.wait()).await;
    }
    let _ = child.start_kill();
    let status =
        child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
    let problem = if is_frozen? { "stopped answering".into() } else { format!("died ({status})") };
    Some(Failure::new(Cause::Crash, format!("the job's process {problem}")))
}

async fn write(
    input: ChildStdin,
    assignment: Assignment,
    mut queued: mpsc::UnboundedReceiver<ToRunner>,
) -> io::Result<()> {
    let (mut pipe, mut batch) = (FramedWrite::new(input, codec()), Vec::new());
    pipe.send(Bytes::from(encoding::encode(&assignment))).await?;
    while queued.recv_many(&mut batch, 256).await > 0 {
        for message in batch.drain(..) {
            pipe.feed(Bytes::from(encoding::encode(&message))).await?;
        }
        SinkExt::<Bytes>::flush(&mut pipe).await?;
    }
    Ok(())
}

/// Passes on messages until there are no more, and says whether that is because of silence.
async fn read(output: &mut ChildStdout, mut heard: impl FnMut(FromRunner)) -> bool {
    let mut pipe = FramedRead::with_capacity(output, codec(), 64 << 10);
    loop {
        let Ok(frame) = tokio::time::timeout(3 * SILENCE, pipe.next()).await else { return true };
        match frame.and_then(|frame| encoding::decode(&frame.ok()?).ok()) {
            Some(FromRunner::Alive) => {}
            Some(message) => heard(message),
            None => return false,
        }
    }
}
