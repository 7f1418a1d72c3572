//! Child processes that cannot outlive the test.

use std::ffi::OsStr;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait_for;

/// Returns a command whose process the kernel kills when its parent dies for any reason. Pass it to
/// [`Process::spawn`] or [`run`].
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "--"]).arg(program).stdin(Stdio::null());
    command
}

/// Runs a command to its end and returns its standard output. Panics if it fails.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{message}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

type SpawnRequest = (Command, mpsc::Sender<io::Result<Child>>);

/// The parent-death signal fires when the spawning *thread* ends, so every child is spawned by this
/// thread, which never ends.
static SPAWNER: LazyLock<mpsc::Sender<SpawnRequest>> = LazyLock::new(|| {
    let (sender, requests) = mpsc::channel::<SpawnRequest>();
    thread::spawn(move || {
        for (mut command, reply) in requests {
            let _ = reply.send(command.spawn());
        }
    });
    sender
});

/// A running child, killed on drop.
pub struct Process {
    child: Mutex<Child>,
    id: u32,
}

impl Process {
    /// Starts a command made by [`command`] or [`Host::command`](crate::Host::command).
    #[track_caller]
    pub fn spawn(command: Command) -> Self {
        let description = format!("{command:?}");
        let (reply, spawned) = mpsc::channel();
        SPAWNER.send((command, reply)).expect("the spawner never ends");
        let child = spawned.recv().expect("the spawner always replies");
        let child = child.unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Self { id: child.id(), child: Mutex::new(child) }
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Returns the child, so that the caller can take its pipes.
    pub fn child(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends `signal`, unless the process has been reaped and its ID may belong to another process.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child();
        if let Ok(None) = child.try_wait() {
            kill_process(Pid::from_child(&child), signal).expect("signal our own child");
        }
    }

    /// Sends SIGKILL and waits until the process is gone.
    pub fn kill(&self) {
        let mut child = self.child();
        let _ = child.kill();
        let _ = child.wait();
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Returns `None` while the process runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child().try_wait().expect("poll our own child")
    }

    #[track_caller]
    pub fn wait_for_exit(&self, timeout: Duration) -> ExitStatus {
        wait_for("the process to exit", timeout, || self.exit_status())
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id)).expect("list descriptors").count()
    }

    /// Returns the user and system time of all threads. The resolution is the kernel's tick,
    /// usually 10 ms.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.read_proc("stat");
        let (_, after_name) = stat.rsplit_once(") ").expect("a name in /proc/PID/stat");
        let user_and_system = after_name.split(' ').skip(11).take(2);
        let ticks: u64 = user_and_system.map(|field| field.parse::<u64>().expect("ticks")).sum();
        Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    pub fn resident_bytes(&self) -> usize {
        let statm = self.read_proc("statm");
        let pages = statm.split(' ').nth(1).and_then(|field| field.parse::<usize>().ok());
        pages.expect("resident pages in /proc/PID/statm") * rustix::param::page_size()
    }

    fn read_proc(&self, file: &str) -> String {
        let path = format!("/proc/{}/{file}", self.id);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
