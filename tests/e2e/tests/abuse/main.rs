//! Oversized input, backends that misbehave and secrets in the wrong place. Each is given to a
//! process whose memory is capped. `docs/limits.md` states the limits that are tested here.

mod admin_requests;
mod discovery;
mod files;
mod probe_replies;
mod raw_backend;
mod secrets;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use hawser_e2e::{Pki, RefusingPort};
use hawser_rig::{Driver, Hawser, Process, WAIT_TIMEOUT, command, hawser_binary};
use tempfile::{NamedTempFile, TempDir};

const MIB: usize = 1 << 20;
/// The cap covers the heap and the stacks of threads. An allocation beyond it aborts the process.
const MEMORY_CAP: usize = 192 * MIB;

/// The directory in which hawser runs. It holds valid credentials.
struct Site {
    directory: TempDir,
    pki: Pki,
    backend: RefusingPort,
}

impl Site {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let pki = Pki::default();
        pki.write_files(directory.path());
        Self { directory, pki, backend: RefusingPort::on_loopback() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn hawser(&self, arguments: &str) -> Command {
        let mut capped = command("prlimit");
        capped.arg(format!("--data={MEMORY_CAP}")).arg(hawser_binary());
        capped.args(arguments.split_whitespace()).current_dir(&self.directory);
        capped
    }

    /// Returns a command line that is valid except for `flags`.
    fn service(&self, subcommand: &str, flags: &str) -> Command {
        let backend = self.backend.address;
        self.hawser(&format!("{subcommand} --listen 127.0.0.1:0 --backend {backend} {flags}"))
    }

    /// Starts hawser with this configuration, and returns once all of its listeners are open.
    fn start(&self, config: &str) -> Hawser {
        self.write("hawser.toml", config);
        let flags = "--config hawser.toml --control control --workers 1".split(' ');
        let hawser = Hawser::builder(Driver::Uring).launcher(self.hawser("")).args(flags).spawn();
        hawser.wait_for_event("the control socket", WAIT_TIMEOUT, |event| event.is("control"));
        hawser
    }
}

/// Runs `command`, and returns its exit status and its combined standard output and error.
#[track_caller]
fn finish(mut command: Command) -> (Option<i32>, String) {
    let output = NamedTempFile::new().unwrap();
    let file = output.reopen().unwrap();
    command.stdout(file.try_clone().unwrap()).stderr(file);
    let code = Process::spawn(command).wait_for_exit(2 * WAIT_TIMEOUT).code();
    (code, fs::read_to_string(output).unwrap())
}

#[track_caller]
fn assert_accepted(command: Command) -> String {
    let (code, printed) = finish(command);
    assert_eq!(code, Some(0), "{printed}");
    printed
}

/// Asserts that `command` exits with status 2 and prints one short line that contains every phrase.
#[track_caller]
fn assert_refused(command: Command, phrases: &[&str]) {
    let description = format!("{command:?}");
    let (code, printed) = finish(command);
    let context = format!("{description:.300}: {printed:.1000}");
    assert_eq!((code, printed.lines().count()), (Some(2), 1), "{context}");
    assert!(printed.len() < 1000, "{context}");
    for phrase in phrases {
        assert!(printed.contains(phrase), "no {phrase:?} from {context}");
    }
}

fn repeated(count: usize, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect()
}
