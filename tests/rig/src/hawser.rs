//! Runs `hawser run` and collects its log as events.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Event, Host, Process, WAIT_TIMEOUT, command, hawser_binary, wait_for, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Uring,
    Epoll,
}

impl Driver {
    /// Returns the name that `--io` and the `started` event use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uring => "uring",
            Self::Epoll => "epoll",
        }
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

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        for arg in args {
            self = self.arg(arg);
        }
        self
    }

    pub fn backends(mut self, backends: impl IntoIterator<Item = impl ToString>) -> Self {
        for backend in backends {
            self = self.arg("--backend").arg(backend.to_string());
        }
        self
    }

    /// Passes `--io auto`. hawser is then expected to choose the driver given to
    /// [`Hawser::builder`].
    pub fn auto_io(mut self) -> Self {
        self.io = "auto";
        self
    }

    pub fn in_host(self, host: &Host) -> Self {
        self.launcher(host.command(hawser_binary()))
    }

    /// Starts hawser through `launcher`, which can set limits or the environment. The last argument
    /// of `launcher` must be [`hawser_binary`], and it must `exec` that.
    pub fn launcher(mut self, launcher: Command) -> Self {
        self.launcher = Some(launcher);
        self
    }

    pub(crate) fn in_process_group(mut self, leader: u32) -> Self {
        self.launcher.get_or_insert_with(|| command(hawser_binary())).process_group(leader as i32);
        self
    }

    /// Starts hawser and returns once it listens, on `127.0.0.1:0` unless `--listen` was given.
    /// Panics if it does not run on the requested driver.
    #[track_caller]
    pub fn start(mut self) -> Hawser {
        let is_listen = |arg: &&OsString| arg.to_string_lossy().starts_with("--listen");
        let listeners = self.args.iter().filter(is_listen).count();
        if listeners == 0 {
            self = self.args(["--listen", "127.0.0.1:0"]);
        }
        let driver = self.driver;
        let hawser = self.spawn();
        let started = hawser.wait_for_event("hawser to start", WAIT_TIMEOUT, |e| e.is("started"));
        assert_eq!(started.text("driver"), driver.name(), "wrong driver: {started:?}");
        hawser.wait_for_log("hawser to listen", WAIT_TIMEOUT, |events| {
            let listening = events.iter().filter(|event| event.is("listening")).count();
            (listening >= listeners.max(1)).then_some(())
        });
        // The admin sockets are opened after the listeners, and tests count hawser's descriptors.
        hawser.wait_for_event("the control socket", WAIT_TIMEOUT, |event| event.is("control"));
        hawser
    }

    /// Starts hawser and returns at once, which suits runs that are meant to fail.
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

    /// Returns the first listen address.
    pub fn address(&self) -> SocketAddr {
        self.addresses()[0]
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        let address = |event: &Event| event.text("address").parse().expect("a listen address");
        self.events_named("listening").iter().map(address).collect()
    }

    /// Returns every line logged so far.
    pub fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().clone()
    }

    pub fn events_named(&self, name: &str) -> Vec<Event> {
        self.events().into_iter().filter(|event| event.is(name)).collect()
    }

    /// Returns the first matching event, which may have been logged before this call. Compare
    /// [`Event::at`] to skip earlier events.
    #[track_caller]
    pub fn wait_for_event(
        &self,
        what: &str,
        timeout: Duration,
        matches: impl Fn(&Event) -> bool,
    ) -> Event {
        self.wait_for_log(what, timeout, |events| events.iter().find(|e| matches(e)).cloned())
    }

    /// Returns the last state logged for a backend, or `unknown` if there is none.
    pub fn state(&self, backend: SocketAddr) -> String {
        last_state(&self.events(), backend).to_owned()
    }

    /// Waits until the backend's current state is `state`.
    #[track_caller]
    pub fn wait_for_state(&self, backend: SocketAddr, state: &str, timeout: Duration) {
        self.wait_for_log(&format!("{backend} to be {state}"), timeout, |events| {
            (last_state(events, backend) == state).then_some(())
        });
    }

    /// Sends SIGTERM and waits for the exit and the last line of the log.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.process.terminate();
        self.wait_for_exit(WAIT_TIMEOUT)
    }

    /// Waits for the exit and the last line of the log.
    #[track_caller]
    pub fn wait_for_exit(&self, timeout: Duration) -> ExitStatus {
        let status = self.process.wait_for_exit(timeout);
        wait_until("the end of hawser's log", WAIT_TIMEOUT, || self.reader.is_finished());
        status
    }

    #[track_caller]
    fn wait_for_log<T>(
        &self,
        what: &str,
        timeout: Duration,
        find: impl Fn(&[Event]) -> Option<T>,
    ) -> T {
        let start = Instant::now();
        let (found, ended) = wait_for(what, Duration::MAX, || {
            let ended = self.reader.is_finished();
            let late = start.elapsed() > timeout;
            let found = find(&self.events());
            if ended || late || found.is_some() { Some((found, ended)) } else { None }
        });
        let Some(found) = found else {
            // Benchmarks abort on panic, so `Drop` would not print the log there.
            if cfg!(panic = "abort") {
                self.print_log();
            }
            assert!(!ended, "hawser exited while waiting for: {what}");
            panic!("gave up after {timeout:?} waiting for: {what}");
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
