//! hawser's notifications to systemd, received on a socket that the test owns.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use hawser_e2e::{Server, on_both_drivers, proxy};
use hawser_rig::{Driver, Upgradable, WAIT_TIMEOUT, command, hawser_binary, wait_until};
use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tempfile::TempDir;

on_both_drivers!(the_watchdog_starves_while_a_worker_is_stopped);

const WATCHDOG: Duration = Duration::from_millis(400);
const FEED: &str = "WATCHDOG=1";

struct Unit {
    hawser: Upgradable,
    received: Arc<Mutex<Vec<String>>>,
    _server: Server,
    _directory: TempDir,
}

impl Unit {
    fn start(driver: Driver) -> Self {
        let server = Server::start();
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(2 * WAIT_TIMEOUT)).unwrap();
        let received = Arc::new(Mutex::new(Vec::new()));
        let lines = Arc::clone(&received);
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(length) = socket.recv(&mut buffer) {
                let text = String::from_utf8_lossy(&buffer[..length]);
                lines.lock().unwrap().extend(text.lines().map(str::to_owned));
            }
        });
        let mut launcher = command("sh");
        launcher.args(["-c", r#"WATCHDOG_PID=$$ exec "$0" "$@""#]).arg(hawser_binary());
        launcher.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", WATCHDOG.as_micros().to_string());
        let builder = proxy(driver, [&server], "--listen 127.0.0.1:0 --probe none");
        let hawser = Upgradable::start(builder.launcher(launcher), "workers = 2");
        Self { hawser, received, _server: server, _directory: directory }
    }

    fn count(&self, prefix: &str) -> usize {
        self.received.lock().unwrap().iter().filter(|line| line.starts_with(prefix)).count()
    }

    #[track_caller]
    fn wait_for_notification(&self, line: &str) {
        wait_until(line, WAIT_TIMEOUT, || {
            self.received.lock().unwrap().iter().any(|received| received == line)
        });
    }

    #[track_caller]
    fn wait_for_feeds(&self) {
        let before = self.count(FEED);
        wait_until("the watchdog to be fed", WAIT_TIMEOUT, || self.count(FEED) >= before + 5);
    }
}

#[test]
fn it_says_when_it_is_ready_and_when_it_stops() {
    let unit = Unit::start(Driver::Uring);
    unit.wait_for_notification("READY=1");
    unit.wait_for_feeds();
    assert_eq!(unit.count("STOPPING"), 0);

    assert!(unit.hawser.stop().success());

    unit.wait_for_notification("STOPPING=1");
}

#[test]
fn each_successor_becomes_the_main_process_and_feeds_the_watchdog() {
    let unit = Unit::start(Driver::Uring);

    for upgrades in 0..2 {
        unit.hawser.fail_to_upgrade_to("/bin/false".as_ref());
        unit.wait_for_feeds();
        assert_eq!(unit.count("MAINPID"), upgrades);

        unit.hawser.upgrade();
        unit.wait_for_notification(&format!("MAINPID={}", unit.hawser.pid()));
        unit.wait_for_feeds();
    }

    assert_eq!(unit.count("STOPPING"), 0, "systemd would have ended the unit");
}

fn the_watchdog_starves_while_a_worker_is_stopped(driver: Driver) {
    let unit = Unit::start(driver);
    unit.wait_for_feeds();
    let worker = thread_named(unit.hawser.id(), "worker-1");

    // SIGSTOP would stop every thread, so ptrace is used. The worker resumes when the thread that
    // traces it ends.
    let stop_the_worker = || {
        ptrace::seize(worker, ptrace::Options::empty()).expect("trace our own child");
        ptrace::interrupt(worker).unwrap();
        waitpid(worker, Some(WaitPidFlag::__WALL)).unwrap();
        // The rest of the process still answers. A watchdog check that was under way may still
        // pass, so the count is taken after a pause.
        unit.hawser.status();
        thread::sleep(Duration::from_secs(1));
        let before = unit.count(FEED);
        thread::sleep(Duration::from_secs(5));
        assert_eq!(unit.count(FEED), before);
    };
    thread::scope(|scope| {
        scope.spawn(stop_the_worker);
    });

    unit.wait_for_feeds();
}

fn thread_named(process: u32, name: &str) -> Pid {
    let mut tasks = fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    let task = tasks.find(|task| {
        fs::read_to_string(task.path().join("comm")).is_ok_and(|comm| comm.trim_end() == name)
    });
    Pid::from_raw(task.expect("such a thread").file_name().to_str().unwrap().parse().unwrap())
}

#[test]
fn an_abstract_socket_is_told_too() {
    let server = Server::start();
    let name = format!("hawser-test/{}", fastrand::u64(..));
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let mut launcher = command(hawser_binary());
    launcher.env("NOTIFY_SOCKET", format!("@{name}"));
    let _hawser = proxy(Driver::Uring, [&server], "").launcher(launcher).start();

    let mut received = [0; 64];
    let length = socket.recv(&mut received).unwrap();
    assert_eq!(&received[..length], b"READY=1\n");
}
