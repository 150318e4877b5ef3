//! Cleans up where destructors never run: in a `static`, or when the test process is killed.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// A shell that waits for this process's end of a pipe to close. Dropping it calls it off.
#[derive(Debug)]
pub(crate) struct AtExit(Child);

impl AtExit {
    pub fn run(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "at-exit"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of the Ctrl-C that ends the tests.
            .process_group(0)
            .spawn();
        Self(shell.expect("sh starts"))
    }
}

impl Drop for AtExit {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[derive(Debug)]
pub(crate) struct ScratchDir {
    dir: TempDir,
    _removal: AtExit,
}

impl ScratchDir {
    pub fn new() -> Self {
        let dir = TempDir::with_prefix("lock-").expect("the temporary directory is writable");
        Self {
            // The pause lets the server that writes there die first.
            _removal: AtExit::run(r#"sleep 1; rm -rf -- "$1""#, dir.path()),
            dir,
        }
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}
