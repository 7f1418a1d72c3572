//! A hawser that can be upgraded. Its successors are not children of the test, but write to the
//! same log.

use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Event, Hawser, HawserBuilder, WAIT_TIMEOUT, command, hawser_binary, run, wait_for, wait_until,
};

/// Derefs to the first process's [`Hawser`], whose events include those of its successors.
pub struct Upgradable {
    first: Hawser,
    _group: Group,
    directory: TempDir,
}

/// A process group that is killed when the test ends for any reason. A parent-death signal would
/// not reach a successor.
struct Group(Child);

impl Group {
    fn new() -> Self {
        let mut leader = Command::new("sh");
        leader.args(["-c", "read -r _; kill -s KILL -- -$$"]).process_group(0);
        leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(leader.spawn().expect("start the group's leader"))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // `wait` closes the leader's standard input, and the leader then kills the group.
        let _ = self.0.wait();
    }
}

impl Upgradable {
    /// Starts hawser with `config` as its configuration file. Returns once it listens and its
    /// control socket is open.
    #[track_caller]
    pub fn start(builder: HawserBuilder, config: &str) -> Self {
        let group = Group::new();
        let directory = TempDir::new().expect("make a directory");
        let file = directory.path().join("config.toml");
        fs::write(&file, config).expect("write the configuration");
        let builder = builder.arg("--config").arg(file);
        let builder = builder.arg("--control").arg(directory.path().join("control"));
        let first = builder.in_process_group(group.0.id()).spawn();
        first.wait_for_event("the control socket", WAIT_TIMEOUT, |event| event.is("control"));
        first.wait_for_event("hawser to listen", WAIT_TIMEOUT, |event| event.is("listening"));
        Self { first, _group: group, directory }
    }

    /// Starts hawser with only the builder's arguments, and returns at once. The methods that use
    /// this instance's file or control socket do not apply.
    #[track_caller]
    pub fn spawn(builder: HawserBuilder) -> Self {
        let group = Group::new();
        let first = builder.in_process_group(group.0.id()).spawn();
        Self { first, _group: group, directory: TempDir::new().expect("make a directory") }
    }

    /// Rewrites the configuration file, which takes effect at the next reload or upgrade.
    pub fn configure(&self, config: &str) {
        fs::write(self.directory.path().join("config.toml"), config).expect("write the file");
    }

    /// Makes a shell script to upgrade to, in which `$HAWSER` is the real binary.
    pub fn script(&self, body: &str) -> PathBuf {
        let path = self.directory.path().join(format!("release-{}", fastrand::u32(..)));
        let text = format!("#!/bin/sh\nHAWSER='{}'\n{body}\n", hawser_binary().display());
        // A shell writes the file. If this process did, a child forked by another thread could
        // inherit the open descriptor, and running the script would fail with `ETXTBSY`.
        let write = r#"printf %s "$1" > "$0" && chmod +x "$0""#;
        run(command("sh").args(["-c", write]).arg(&path).arg(text));
        path
    }

    /// Returns a command, such as `drain`, that uses this instance's control socket.
    pub fn control(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut control = command(hawser_binary());
        control.args(args).arg("--control").arg(self.directory.path().join("control"));
        control
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&run(&mut self.control(["status", "--json"]))).expect("JSON")
    }

    /// Returns the ID of the process that serves now.
    #[track_caller]
    pub fn pid(&self) -> u64 {
        self.status()["pid"].as_u64().expect("a pid in the status")
    }

    #[track_caller]
    pub fn reload(&self) {
        run(&mut self.control(["reload"]));
    }

    /// Upgrades to the same binary and waits for the old process to exit. Returns the `upgraded`
    /// event.
    #[track_caller]
    pub fn upgrade(&self) -> Event {
        let old = self.pid();
        let upgraded = self.succeed(&mut self.control(["upgrade"]));
        Self::wait_for_exit_of(old);
        upgraded
    }

    /// Upgrades to `binary` and returns the `upgraded` event. The old process may still be running.
    #[track_caller]
    pub fn upgrade_to(&self, binary: &Path) -> Event {
        self.succeed(self.control(["upgrade"]).arg("--binary").arg(binary))
    }

    /// Asserts that `upgrade` exits with status 1 and that the same process still serves. Returns
    /// the error message.
    #[track_caller]
    pub fn fail_to_upgrade_to(&self, binary: &Path) -> String {
        let old = self.pid();
        let failures = self.events_named("upgrade_failed").len();
        let output =
            self.control(["upgrade"]).arg("--binary").arg(binary).output().expect("run it");
        let message = String::from_utf8_lossy(&output.stderr);
        let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(output.status.code(), Some(1), "{message}");
        self.wait_for_nth("upgrade_failed", failures);
        assert_eq!(self.pid(), old);
        message
    }

    pub fn is_running(pid: u64) -> bool {
        // An orphan that has exited stays a zombie until process 1 reaps it, which may be never.
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    }

    #[track_caller]
    pub fn wait_for_exit_of(pid: u64) {
        wait_until(&format!("process {pid} to exit"), WAIT_TIMEOUT, || !Self::is_running(pid));
    }

    #[track_caller]
    fn succeed(&self, upgrade: &mut Command) -> Event {
        let earlier = self.events_named("upgraded").len();
        run(upgrade);
        let upgraded = self.wait_for_nth("upgraded", earlier);
        let took_over = self.wait_for_nth("took_over", earlier);
        assert_eq!(took_over.number("pid"), upgraded.number("pid"));
        assert_eq!(took_over.number("connections"), upgraded.number("connections"));
        upgraded
    }

    #[track_caller]
    fn wait_for_nth(&self, name: &str, index: usize) -> Event {
        wait_for(name, WAIT_TIMEOUT, || self.events_named(name).into_iter().nth(index))
    }
}

impl Deref for Upgradable {
    type Target = Hawser;

    fn deref(&self) -> &Hawser {
        &self.first
    }
}
