//! A child process that is steered by lines of text and by signals.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::at_exit::AtExit;
use crate::{PATIENCE, eventually_blocking};

/// Killed when dropped. Its standard error is the test's.
#[derive(Debug)]
pub struct Process {
    /// The reaper is gone once the child's id is free for another process to take.
    child: Mutex<(Child, Option<AtExit>)>,
    lines: Mutex<Receiver<String>>,
    paused: AtomicBool,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| {
                let program = command.get_program().display();
                panic!(
                    "cannot run {program}: {error}; scripts/test.sh installs what the tests need"
                )
            });
        let reaper = AtExit::run(r#"kill -9 "$1""#, child.id().to_string());
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            child: Mutex::new((child, Some(reaper))),
            lines: Mutex::new(lines),
            paused: AtomicBool::new(false),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().0.id()
    }

    /// Writes a line to its standard input.
    pub fn send(&self, line: &str) {
        let mut child = self.child.lock();
        let input = child.0.stdin.as_mut().expect("stdin is piped");
        input
            .write_all(format!("{line}\n").as_bytes())
            .expect("the child reads its input");
    }

    /// Its next line of output, which must come within [`PATIENCE`].
    #[track_caller]
    pub fn line(&self) -> String {
        self.line_within(PATIENCE)
            .expect("the child prints another line")
    }

    /// Its next line, or `None` if the time or its output ends first.
    pub fn line_within(&self, time: Duration) -> Option<String> {
        self.lines.lock().recv_timeout(time).ok()
    }

    /// The rest of its next line, which must begin with `start`.
    #[track_caller]
    pub fn expect(&self, start: &str) -> String {
        let line = self.line();
        let Some(rest) = line.strip_prefix(start) else {
            panic!("expected {start:?} from the child, got {line:?}");
        };
        rest.trim().to_owned()
    }

    /// Sends SIGSTOP, and waits until the process has stopped.
    pub fn pause(&self) {
        self.paused.store(true, Ordering::SeqCst);
        if let Some(pid) = self.signal(Signal::STOP) {
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(pid), options).expect("the child can be waited for");
        }
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        self.signal(Signal::CONT);
        self.paused.store(false, Ordering::SeqCst);
    }

    /// Neither ended nor paused.
    pub fn is_running(&self) -> bool {
        self.status().is_none() && !self.paused.load(Ordering::SeqCst)
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGKILL, and waits until the process is gone.
    pub fn kill(&self) {
        let (child, reaper) = &mut *self.child.lock();
        let _ = child.kill();
        *reaper = None;
        let _ = child.wait();
    }

    /// Waits for it to exit by itself.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        eventually_blocking("the child exits", || self.status().is_some());
        self.status().expect("it has exited")
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        let (child, reaper) = &mut *self.child.lock();
        let status = child.try_wait().expect("the child can be waited for");
        if status.is_some() {
            *reaper = None;
        }
        status
    }

    fn signal(&self, signal: Signal) -> Option<Pid> {
        let (child, reaper) = &*self.child.lock();
        reaper.as_ref()?;
        let pid = Pid::from_child(child);
        kill_process(pid, signal).expect("the child takes signals");
        Some(pid)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
