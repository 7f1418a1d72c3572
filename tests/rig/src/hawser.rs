//! The built binary, running, with its log parsed into events.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, fmt};

use serde_json::Value;

use crate::{Host, PATIENCE, Process, command, run, wait_for, wait_until};

/// `HAWSER_BIN`, or else the workspace's binary, built once in the caller's profile.
pub fn hawser_binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("HAWSER_BIN").map_or_else(build, PathBuf::from));
    &BINARY
}

fn build() -> PathBuf {
    let mut cargo = command(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args([
        "build",
        "--package=hawser",
        "--bin=hawser",
        "--message-format=json-render-diagnostics",
    ]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // Cargo set these for the test. Build scripts watch them, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    run(&mut cargo)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the binary that it built")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Uring,
    Epoll,
}

impl Driver {
    /// As in `--io` and in the `started` event.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uring => "uring",
            Self::Epoll => "epoll",
        }
    }
}

/// One line of the log. A line that is not JSON has no fields.
#[derive(Clone)]
pub struct Event {
    /// When the test read it.
    pub at: Instant,
    pub line: String,
    pub fields: Value,
}

impl Event {
    pub fn is(&self, event: &str) -> bool {
        self.text("event") == event
    }

    /// Whether this is `event` for `backend`.
    pub fn is_about(&self, event: &str, backend: SocketAddr) -> bool {
        self.is(event) && self.text("backend") == backend.to_string()
    }

    /// A string field; empty if absent.
    pub fn text(&self, field: &str) -> &str {
        self.fields[field].as_str().unwrap_or_default()
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        self.fields[field].as_u64().unwrap_or_else(|| panic!("no number {field} in {self:?}"))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.line)
    }
}

/// The command line of a [`Hawser`].
pub struct HawserBuilder {
    driver: Driver,
    io: &'static str,
    launcher: Option<Command>,
    args: Vec<OsString>,
}

impl HawserBuilder {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn backends(self, backends: impl IntoIterator<Item = impl ToString>) -> Self {
        backends
            .into_iter()
            .fold(self, |this, backend| this.arg("--backend").arg(backend.to_string()))
    }

    /// Passes `--io auto`. The driver given to [`Hawser::builder`] is then the one expected.
    pub fn auto_io(mut self) -> Self {
        self.io = "auto";
        self
    }

    pub fn in_host(self, host: &Host) -> Self {
        self.launcher(host.command(hawser_binary()))
    }

    /// Starts through a command of the caller's that ends in [`hawser_binary`] and execs it,
    /// to set limits or the environment.
    pub fn launcher(mut self, launcher: Command) -> Self {
        self.launcher = Some(launcher);
        self
    }

    pub(crate) fn in_process_group(mut self, leader: u32) -> Self {
        self.launcher.get_or_insert_with(|| command(hawser_binary())).process_group(leader as i32);
        self
    }

    /// Returns once it listens, on `127.0.0.1:0` unless `--listen` was given.
    /// Panics if it runs on another driver than the one asked for.
    #[track_caller]
    pub fn start(mut self) -> Hawser {
        let is_listen = |arg: &&OsString| arg.to_string_lossy().starts_with("--listen");
        let listeners = self.args.iter().filter(is_listen).count();
        if listeners == 0 {
            self = self.args(["--listen", "127.0.0.1:0"]);
        }
        let driver = self.driver;
        let hawser = self.spawn();
        let started = hawser.wait_for_event("hawser to start", PATIENCE, |e| e.is("started"));
        assert_eq!(started.text("driver"), driver.name(), "wrong driver: {started:?}");
        hawser.wait_for_log("hawser to listen", PATIENCE, |events| {
            (events.iter().filter(|e| e.is("listening")).count() >= listeners.max(1)).then_some(())
        });
        hawser
    }

    /// Starts it and waits for nothing, for runs that are meant to fail.
    #[track_caller]
    pub fn spawn(self) -> Hawser {
        let mut launcher = self.launcher.unwrap_or_else(|| command(hawser_binary()));
        launcher.args(["run", "--log-format", "json", "--io", self.io]).args(self.args);
        launcher.stderr(Stdio::piped());
        let process = Process::spawn(launcher);
        let log = BufReader::new(process.child().stderr.take().expect("a piped stderr"));
        let events = Arc::new(Mutex::new(Vec::new()));
        let collected = Arc::clone(&events);
        let reader = thread::spawn(move || {
            for line in log.lines().map_while(Result::ok) {
                let fields = serde_json::from_str(&line).unwrap_or_default();
                collected.lock().unwrap().push(Event { at: Instant::now(), line, fields });
            }
        });
        Hawser { process, events, reader }
    }
}

/// A running `hawser run`. Derefs to its [`Process`], and prints its log if the test panics.
pub struct Hawser {
    process: Process,
    events: Arc<Mutex<Vec<Event>>>,
    reader: JoinHandle<()>,
}

impl Hawser {
    pub fn builder(driver: Driver) -> HawserBuilder {
        HawserBuilder { driver, io: driver.name(), launcher: None, args: Vec::new() }
    }

    /// The first listen address.
    pub fn address(&self) -> SocketAddr {
        self.addresses()[0]
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        let address = |event: &Event| event.text("address").parse().expect("a listen address");
        self.events_named("listening").iter().map(address).collect()
    }

    /// Every line so far.
    pub fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().clone()
    }

    pub fn events_named(&self, name: &str) -> Vec<Event> {
        self.events().into_iter().filter(|event| event.is(name)).collect()
    }

    /// The first matching event, past ones included. Compare [`Event::at`] to skip those.
    #[track_caller]
    pub fn wait_for_event(
        &self,
        what: &str,
        limit: Duration,
        matches: impl Fn(&Event) -> bool,
    ) -> Event {
        self.wait_for_log(what, limit, |events| events.iter().find(|e| matches(e)).cloned())
    }

    /// The last state logged for a backend.
    pub fn state(&self, backend: SocketAddr) -> String {
        last_state(&self.events(), backend).to_owned()
    }

    /// Waits until the backend's current state is `state`.
    #[track_caller]
    pub fn wait_for_state(&self, backend: SocketAddr, state: &str, limit: Duration) {
        self.wait_for_log(&format!("{backend} to be {state}"), limit, |events| {
            (last_state(events, backend) == state).then_some(())
        });
    }

    /// Sends SIGTERM and waits for the exit and the last line of the log.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.process.terminate();
        self.wait_for_exit(PATIENCE)
    }

    /// Waits for the exit and the last line of the log.
    #[track_caller]
    pub fn wait_for_exit(&self, limit: Duration) -> ExitStatus {
        let status = self.process.wait_for_exit(limit);
        wait_until("the end of hawser's log", PATIENCE, || self.reader.is_finished());
        status
    }

    #[track_caller]
    fn wait_for_log<T>(
        &self,
        what: &str,
        limit: Duration,
        find: impl Fn(&[Event]) -> Option<T>,
    ) -> T {
        let start = Instant::now();
        let (found, ended) = wait_for(what, Duration::MAX, || {
            let (ended, late) = (self.reader.is_finished(), start.elapsed() > limit);
            let found = find(&self.events());
            (ended || late || found.is_some()).then_some((found, ended))
        });
        let Some(found) = found else {
            // Benchmarks abort on panic, so nothing is dropped there.
            if cfg!(panic = "abort") {
                self.print_log();
            }
            assert!(!ended, "hawser exited while waiting for: {what}");
            panic!("gave up after {limit:?} waiting for: {what}");
        };
        found
    }

    fn print_log(&self) {
        eprintln!("--- log of hawser {} (exit status: {:?})", self.id(), self.exit_status());
        for event in self.events() {
            eprintln!("{event:?}");
        }
    }
}

fn last_state(events: &[Event], backend: SocketAddr) -> &str {
    let last = events.iter().rfind(|event| event.is_about("state", backend));
    last.map_or("unknown", |event| event.text("state"))
}

impl Deref for Hawser {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Hawser {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_log();
        }
    }
}
