//! A stand-in for the kubelet, which itself would change host-wide settings.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use serde_json::json;

use super::ControlPlane;
use crate::{Https, PATIENCE, wait_for};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// The moments at which a client was served, in order.
#[derive(Clone, Default)]
pub struct Timeline(pub Vec<Instant>);

impl Timeline {
    pub fn count_since(&self, start: Instant) -> usize {
        self.0.len() - self.0.partition_point(|&at| at < start)
    }

    /// The longest time without service that ended after `start`, or has not ended yet.
    pub fn longest_gap_since(&self, start: Instant) -> Duration {
        let last_before = self.0.partition_point(|&at| at < start).saturating_sub(1);
        let moments = [&self.0[last_before..], &[Instant::now()]].concat();
        moments.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_else(|| start.elapsed())
    }
}

#[derive(Default)]
struct Record {
    renewals: Timeline,
    /// The server of the current connection, and whether it has renewed the Lease on it.
    server: Option<usize>,
    served: bool,
    resets: usize,
    socket: Option<TcpStream>,
    stopped: bool,
}

/// Renews a Node's Lease over one connection. It never times out and takes no error response
/// as a reason to leave: only the end of the connection makes it dial again.
pub struct Kubelet(Arc<Mutex<Record>>);

impl Kubelet {
    pub const INTERVAL: Duration = Duration::from_millis(20);

    /// Starts on the node, as the kubelet of `name`, and waits for the first renewal.
    #[track_caller]
    pub fn start(plane: &ControlPlane, name: &str, address: SocketAddr) -> Self {
        let kubelet = Self::spawn(plane, name, address, Self::INTERVAL);
        kubelet.wait_until_served_since(Instant::now());
        kubelet
    }

    /// Like [`Kubelet::start`], dialling `proxy` until it leads to the server with this index.
    #[track_caller]
    pub fn start_on(
        plane: &ControlPlane,
        name: &str,
        proxy: SocketAddr,
        server: usize,
        interval: Duration,
    ) -> Self {
        // Misses stay connected meanwhile, so that least-connections moves on.
        let mut misses = Vec::new();
        while misses.len() < 12 {
            let kubelet = Self::spawn(plane, name, proxy, interval);
            if kubelet.wait_until_served_since(Instant::now()) == server {
                return kubelet;
            }
            misses.push(kubelet);
        }
        panic!("{proxy} never led to server {server}");
    }

    /// One client on each server, in their order. They renew five times a second, to spare the CPU.
    #[track_caller]
    pub fn on_each_server(plane: &ControlPlane, name: &str, proxy: SocketAddr) -> Vec<Self> {
        let start = |server| {
            Self::start_on(plane, &format!("{name}-{server}"), proxy, server, 10 * Self::INTERVAL)
        };
        (0..plane.servers.len()).map(start).collect()
    }

    /// Renews every `interval`, and waits for nothing.
    pub fn spawn(
        plane: &ControlPlane,
        name: &str,
        address: SocketAddr,
        interval: Duration,
    ) -> Self {
        let record = Arc::default();
        let renewer = Renewer {
            name: name.to_owned(),
            address,
            interval,
            tls: plane.node_user(name).tls,
            servers: plane.servers.iter().map(|server| server.identity.der().clone()).collect(),
            record: Arc::clone(&record),
        };
        plane.node.spawn(move || renewer.run());
        Self(record)
    }

    /// The index of the server that it is connected to, whether or not that serves it.
    pub fn connected_to(&self) -> Option<usize> {
        self.record().server
    }

    /// The index of its server, once the current connection has carried a renewal.
    pub fn served_by(&self) -> Option<usize> {
        let record = self.record();
        record.server.filter(|_| record.served)
    }

    /// Waits until the current connection has carried a renewal, and one has been made since
    /// `start`. Returns the index of the server.
    #[track_caller]
    pub fn wait_until_served_since(&self, start: Instant) -> usize {
        wait_for("the Lease to be renewed", 2 * PATIENCE, || {
            let record = self.record();
            record.server.filter(|_| record.served && record.renewals.count_since(start) > 0)
        })
    }

    /// Waits for a renewal by a server other than `server`, and returns that one's index.
    #[track_caller]
    pub fn wait_until_served_by_other_than(&self, server: usize) -> usize {
        wait_for("the Lease to be renewed by another server", PATIENCE, || {
            self.served_by().filter(|&current| current != server)
        })
    }

    /// Panics unless it is still served on its first connection.
    #[track_caller]
    pub fn assert_undisturbed(&self) {
        self.wait_until_served_since(Instant::now());
        assert_eq!(self.resets(), 0, "a connection was cut for nothing");
    }

    /// How many connections that had reached a server have ended.
    pub fn resets(&self) -> usize {
        self.record().resets
    }

    pub fn renewals(&self) -> Timeline {
        self.record().renewals.clone()
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap()
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        let mut record = self.record();
        record.stopped = true;
        if let Some(socket) = record.socket.take() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

struct Renewer {
    name: String,
    address: SocketAddr,
    interval: Duration,
    tls: Arc<ClientConfig>,
    servers: Vec<CertificateDer<'static>>,
    record: Arc<Mutex<Record>>,
}

impl Renewer {
    fn run(self) {
        while !self.record().stopped {
            let _ = self.use_one_connection();
            let mut record = self.record();
            record.resets += usize::from(record.server.take().is_some());
            (record.served, record.socket) = (false, None);
            drop(record);
            thread::sleep(self.interval);
        }
    }

    fn use_one_connection(&self) -> io::Result<()> {
        let socket = TcpStream::connect(self.address)?;
        self.record().socket = Some(socket.try_clone()?);
        let mut connection = Https::over(socket, &self.tls, Duration::MAX)?;
        self.record().server =
            self.servers.iter().position(|c| c == connection.server_certificate());
        while !self.record().stopped {
            let start = Instant::now();
            if self.renew(&mut connection)? {
                let mut record = self.record();
                record.renewals.0.push(Instant::now());
                record.served = true;
            }
            thread::sleep(self.interval.saturating_sub(start.elapsed()));
        }
        Ok(())
    }

    fn renew(&self, connection: &mut Https) -> io::Result<bool> {
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let lease = json!({
            "metadata": {"name": self.name},
            "spec": {"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": now},
        });
        let mut reply =
            connection.request("PATCH", &format!("{LEASES}/{}", self.name), Some(&lease))?;
        if reply.status == 404 {
            reply = connection.request("POST", LEASES, Some(&lease))?;
        }
        Ok(reply.is_success())
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }
}
