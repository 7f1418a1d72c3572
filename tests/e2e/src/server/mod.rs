//! A backend that answers probes and test traffic on one port, and misbehaves on command.

mod connection;
mod etcd;
mod http;
mod recorded;
mod role;
mod script;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::runtime::{self, Handle};
use tokio::sync::{oneshot, watch};

pub use self::recorded::{Connection, Kind, Recorded, Request};
pub use self::role::{KUBERNETES_SERVICE, READ_THROUGH, Role};
pub use self::script::EtcdCluster;
pub use self::script::Probes;
use self::script::{PathFault, Script, Shared};
use crate::RefusingPort;

pub struct Server {
    pub address: SocketAddr,
    port: RefusingPort,
    shared: Arc<Shared>,
    process: Option<Process>,
}

/// A thread with its own runtime, which a test can freeze or kill like a process.
struct Process {
    runtime: Handle,
    thread: JoinHandle<()>,
    alive: oneshot::Sender<()>,
    frozen: Option<mpsc::Sender<()>>,
    accepting: Option<tokio::task::JoinHandle<()>>,
}

impl Server {
    /// Starts a plain-text web server on IPv4 loopback.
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

    pub fn with_role(self, role: Role) -> Self {
        self.shared.script.send_modify(|script| script.role = role);
        self
    }

    /// From now on, new probe connections must use TLS.
    pub fn set_tls(&self, config: Arc<ServerConfig>) {
        self.shared.script.send_modify(|script| script.tls = Some(config));
    }

    /// From now on, new TLS connections get etcd's gRPC and not HTTP. A later call changes the
    /// answers on open connections too. Faults set for probes or paths do not apply to gRPC.
    pub fn set_etcd(&self, cluster: EtcdCluster) {
        self.shared.script.send_modify(|script| script.etcd = Some(cluster));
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

    /// Answers like a Kubernetes watch: the response stays open, and carries this line and the line
    /// of each later call.
    pub fn stream_path(&self, path: &str, line: &str) {
        self.set_path_fault(path, PathFault::Stream(line.into()));
    }

    pub fn restore_path(&self, path: &str) {
        self.shared.script.send_modify(|script| {
            script.paths.remove(path);
        });
    }

    fn set_path_fault(&self, path: &str, fault: PathFault) {
        self.shared.script.send_modify(|script| {
            script.paths.insert(path.into(), fault);
        });
    }

    pub fn recorded(&self) -> Recorded {
        self.shared.seen.lock().unwrap().clone()
    }

    /// Hangs everything, as `SIGSTOP` does: the kernel still completes handshakes and takes data.
    pub fn freeze(&mut self) {
        let (frozen, thawed) = mpsc::channel();
        let (confirm, confirmed) = mpsc::channel();
        let process = self.process();
        process.runtime.spawn(async move {
            confirm.send(()).unwrap();
            // This blocks the runtime's only thread until `thaw` drops the sender.
            let _ = thawed.recv();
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
        let _ = process.runtime.block_on(accepting);
    }

    /// Closes every socket, as a crash does, except those already handed to a
    /// [`Link`](crate::Link).
    pub fn kill(&mut self) {
        if let Some(Process { thread, alive, frozen, .. }) = self.process.take() {
            drop(alive);
            drop(frozen);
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
        let thread = thread::spawn(move || {
            let _ = runtime.block_on(killed);
        });
        Self { runtime: handle, thread, alive, frozen: None, accepting: None }
    }
}
