//! A third-party server with its output in a file.

use std::ops::Deref;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use tempfile::NamedTempFile;

use crate::{Process, wait_until};

/// This is the worst start time of several Kubernetes servers that start together on two busy
/// cores.
const START_TIMEOUT: Duration = Duration::from_secs(180);
const LINES_SHOWN_ON_PANIC: usize = 8;

/// Derefs to its [`Process`], and prints the end of its log if the test panics.
pub struct Daemon {
    name: String,
    process: Process,
    log: NamedTempFile,
}

impl Daemon {
    pub fn spawn(name: impl Into<String>, mut command: Command) -> Self {
        let log = NamedTempFile::with_prefix("hawser-log-").expect("make a log file");
        let output = || log.as_file().try_clone().expect("share the log file");
        command.stdout(output()).stderr(output());
        Self { name: name.into(), process: Process::spawn(command), log }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).expect("read the log")).into_owned()
    }

    /// Waits for `is_ready`, and fails at once if the process exits.
    #[track_caller]
    pub fn wait_until_ready(&self, mut is_ready: impl FnMut() -> bool) {
        wait_until(&format!("{} to be ready", self.name), START_TIMEOUT, || {
            assert_eq!(self.exit_status(), None, "{} exited", self.name);
            is_ready()
        });
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- end of the log of {}", self.name);
            for line in &lines[lines.len().saturating_sub(LINES_SHOWN_ON_PANIC)..] {
                eprintln!("{line:.300}");
            }
        }
    }
}
