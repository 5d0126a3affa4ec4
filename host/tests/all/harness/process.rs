//! A child process that is killed, by its id, when the test is done with it.

use super::{wait_for, wait_until};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};

pub struct Process {
    child: Child,
    stdout: std::fs::File,
    stderr: std::fs::File,
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

fn contents(file: &std::fs::File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

pub fn signal(pid: u32, signal: i32) {
    // SAFETY: it only sends a signal, to a process that this test has started.
    unsafe { libc::kill(pid as i32, signal) };
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        Self {
            child: command.spawn().unwrap_or_else(|error| {
                panic!("cannot start {:?}: {error}", command.get_program())
            }),
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until it has printed `text`, to either stream.
    #[track_caller]
    pub fn wait_to_print(&mut self, text: &str) {
        wait_until(text, || {
            let (has_ended, printed) = (self.has_ended(), self.stdout() + &self.stderr());
            assert!(
                printed.contains(text) || !has_ended,
                "it ended without printing `{text}`:\n{printed}"
            );
            printed.contains(text)
        });
    }

    pub fn signal(&self, number: i32) {
        signal(self.pid(), number);
    }

    /// The ids of its own children, such as a worker's job processes.
    pub fn children(&self) -> Vec<u32> {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten().flatten();
        let lists: String = threads
            .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        lists.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    pub fn signal_children(&self, number: i32) {
        self.children().into_iter().for_each(|pid| signal(pid, number));
    }

    /// Stops or continues it together with its children, as when its machine sleeps.
    pub fn freeze(&self, is_frozen: bool) {
        let number = if is_frozen { libc::SIGSTOP } else { libc::SIGCONT };
        self.signal(number);
        self.signal_children(number);
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let status = wait_for("a command to end", || self.child.try_wait().unwrap());
        Outcome { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal(libc::SIGSTOP);
            self.signal_children(libc::SIGKILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            let text = self.stderr();
            eprintln!(
                "--- stderr of process {}:\n{}",
                self.pid(),
                &text[text.floor_char_boundary(text.len().saturating_sub(1500))..]
            );
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{:.3000}", self.stderr);
        self
    }

    /// It gave one error, which has all of `parts`.
    #[track_caller]
    pub fn fails_with(self, parts: &[&str]) -> Self {
        assert!(self.code.is_some_and(|code| code != 0), "it did not fail: {self:?}");
        assert_eq!(
            self.stderr.lines().filter(|line| line.starts_with("error: ")).count(),
            1,
            "{:.3000}",
            self.stderr
        );
        let error = &self.stderr[self.stderr.find("error: ").unwrap()..];
        parts.iter().for_each(|part| assert!(error.contains(part), "`{part}` is not in: {error}"));
        self
    }

    /// The last line of its stdout, or all of it, as JSON.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        let stdout = self.succeeds().stdout;
        serde_json::from_str(&stdout)
            .or_else(|_| serde_json::from_str(stdout.lines().last().unwrap()))
            .unwrap()
    }

    /// How many lines of its stderr end with `text`.
    pub fn logged(&self, text: &str) -> usize {
        self.stderr.lines().filter(|line| line.ends_with(text)).count()
    }
}
