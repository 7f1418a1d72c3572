//! Runs a command to its exit and checks what it printed.

use std::fs;
use std::process::Command;

use hawser_rig::{Process, WAIT_TIMEOUT};
use tempfile::NamedTempFile;

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    /// Asserts exit status 0, and returns the standard output.
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Asserts exit status `code`, and returns the standard output followed by the standard error.
    #[track_caller]
    pub(crate) fn failure(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{self:?}");
        self.stdout + &self.stderr
    }
}

#[track_caller]
pub(crate) fn run_to_exit(mut command: Command) -> Finished {
    println!("{command:?}");
    let stdout = NamedTempFile::new().unwrap();
    let stderr = NamedTempFile::new().unwrap();
    command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
    let code = Process::spawn(command).wait_for_exit(2 * WAIT_TIMEOUT).code();
    let [stdout, stderr] = [stdout, stderr].map(|file| fs::read_to_string(file).unwrap());
    Finished { code, stdout, stderr }
}

#[track_caller]
pub(crate) fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}
