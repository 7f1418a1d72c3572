//! A backend that answers probes and test traffic on one port, and misbehaves on command.

mod connection;
mod http;
mod role;
mod seen;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::runtime::{self, Handle};
use tokio::sync::{oneshot, watch};

pub use self::role::{READ_THROUGH, Role};
pub use self::seen::{Connection, Kind, Request, Seen};
use crate::RefusingPort;

/// What happens to HTTP requests and websocket pings. Test traffic is not affected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Probes {
    #[default]
    Answer,
    Delay(Duration),
    /// No answer until the setting changes.
    Hang,
    /// This status on every path, though not for `OPTIONS *`. Open websockets are closed.
    Fail(u16),
}

#[derive(Default)]
struct Script {
    role: Role,
    tls: Option<Arc<ServerConfig>>,
    probes: Probes,
    paths: HashMap<String, PathFault>,
    silence_limit: Option<Duration>,
}

#[derive(Clone)]
enum PathFault {
    Answer(u16, String),
    Hang,
    Stream(String),
}

struct Shared {
    script: watch::Sender<Script>,
    seen: Mutex<Seen>,
}

pub struct Server {
    pub address: SocketAddr,
    port: RefusingPort,
    shared: Arc<Shared>,
    process: Option<Process>,
}

/// A thread with a runtime of its own, which can be frozen or killed as a process can.
struct Process {
    runtime: Handle,
    thread: JoinHandle<()>,
    alive: oneshot::Sender<()>,
    frozen: Option<mpsc::Sender<()>>,
    accepting: Option<tokio::task::JoinHandle<()>>,
}

impl Server {
    /// A plain-text web server on IPv4 loopback.
    pub fn start() -> Self {
        Self::start_at((Ipv4Addr::LOCALHOST, 0).into())
    }

    /// Listens in the network namespace of the calling thread.
    pub fn start_at(address: SocketAddr) -> Self {
        let port = RefusingPort::at(address);
        let script = watch::Sender::new(Script::default());
        let shared = Arc::new(Shared { script, seen: Mutex::default() });
        let mut server = Self { address: port.address, port, shared, process: None };
        server.listen();
        server
    }

    pub fn playing(self, role: Role) -> Self {
        self.shared.script.send_modify(|script| script.role = role);
        self
    }

    /// From now on, new probe connections must use TLS.
    pub fn set_tls(&self, config: Arc<ServerConfig>) {
        self.shared.script.send_modify(|script| script.tls = Some(config));
    }

    pub fn set_probes(&self, probes: Probes) {
        self.shared.script.send_modify(|script| script.probes = probes);
    }

    pub fn set_path(&self, path: &str, status: u16, body: &str) {
        self.set_path_fault(path, PathFault::Answer(status, body.into()));
    }

    pub fn hang_path(&self, path: &str) {
        self.set_path_fault(path, PathFault::Hang);
    }

    /// Answers as a watch does: with this line, and then with each that replaces it.
    pub fn stream_path(&self, path: &str, line: &str) {
        self.set_path_fault(path, PathFault::Stream(line.into()));
    }

    pub fn restore_path(&self, path: &str) {
        self.shared.script.send_modify(|script| drop(script.paths.remove(path)));
    }

    fn set_path_fault(&self, path: &str, fault: PathFault) {
        self.shared.script.send_modify(|script| drop(script.paths.insert(path.into(), fault)));
    }

    /// Closes new connections that send nothing for this long, as most real servers do.
    pub fn close_silent_connections_after(&self, limit: Duration) {
        self.shared.script.send_modify(|script| script.silence_limit = Some(limit));
    }

    pub fn seen(&self) -> Seen {
        self.shared.seen.lock().unwrap().clone()
    }

    /// Hangs everything, as `SIGSTOP` does: the kernel still completes handshakes and takes data.
    pub fn freeze(&mut self) {
        let (frozen, thawed) = mpsc::channel();
        let (confirm, confirmed) = mpsc::channel();
        let process = self.process();
        process.runtime.spawn(async move {
            confirm.send(()).unwrap();
            thawed.recv().ok();
        });
        confirmed.recv().unwrap();
        process.frozen = Some(frozen);
    }

    pub fn thaw(&mut self) {
        self.process().frozen = None;
    }

    /// Refuses new connections and goes on serving the open ones.
    pub fn close_listener(&mut self) {
        let process = self.process();
        let accepting = process.accepting.take().expect("the server is listening");
        accepting.abort();
        process.runtime.block_on(accepting).ok();
    }

    /// Closes every socket, as a crash does, but for the ends of [`Link`](crate::Link)s.
    pub fn kill(&mut self) {
        if let Some(Process { thread, alive, frozen, .. }) = self.process.take() {
            drop((alive, frozen));
            thread.join().unwrap();
        }
    }

    /// Undoes `kill` or `close_listener`, in the network namespace of the calling thread.
    pub fn listen(&mut self) {
        let listener = self.port.listen(4096);
        listener.set_nonblocking(true).unwrap();
        let process = self.process.get_or_insert_with(Process::start);
        let _context = process.runtime.enter();
        let listener = TcpListener::from_std(listener).unwrap();
        process.accepting = Some(tokio::spawn(connection::accept(listener, self.shared.clone())));
    }

    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the server is running")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Process {
    fn start() -> Self {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let handle = runtime.handle().clone();
        let (alive, killed) = oneshot::channel();
        let thread = thread::spawn(move || runtime.block_on(killed).unwrap_or(()));
        Self { runtime: handle, thread, alive, frozen: None, accepting: None }
    }
}
