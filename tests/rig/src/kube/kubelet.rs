//! A stand-in for the kubelet. The real one would change host-wide settings.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use serde_json::json;

use super::ControlPlane;
use crate::{Https, WAIT_TIMEOUT, wait_for};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// The moments at which a client was served, in order.
#[derive(Clone, Default)]
pub struct Timeline(pub Vec<Instant>);

impl Timeline {
    pub fn count_since(&self, start: Instant) -> usize {
        self.0.len() - self.0.partition_point(|&at| at < start)
    }

    /// Returns the longest gap in service that ended after `start` or is still open.
    pub fn longest_gap_since(&self, start: Instant) -> Duration {
        let last_before = self.0.partition_point(|&at| at < start).saturating_sub(1);
        let moments = [&self.0[last_before..], &[Instant::now()]].concat();
        moments.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_else(|| start.elapsed())
    }
}

#[derive(Default)]
struct Record {
    renewals: Timeline,
    /// The server of the current connection.
    server: Option<usize>,
    /// Whether the Lease has been renewed on the current connection.
    served: bool,
    resets: usize,
    socket: Option<TcpStream>,
    stopped: bool,
}

/// Renews a Node's Lease over one connection. It has no timeout and ignores error responses, so it
/// reconnects only when the connection ends.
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
        // Clients that reached another server stay connected for now, so that least-connections
        // picks a different one next.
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

    /// Starts one client on each server, in the order of the servers. They renew only five times a
    /// second, to save CPU time.
    #[track_caller]
    pub fn on_each_server(plane: &ControlPlane, name: &str, proxy: SocketAddr) -> Vec<Self> {
        let start = |server| {
            Self::start_on(plane, &format!("{name}-{server}"), proxy, server, 10 * Self::INTERVAL)
        };
        (0..plane.servers.len()).map(start).collect()
    }

    /// Starts a client that renews every `interval`, and returns at once.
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

    /// Returns the index of the server that it is connected to, even if that server renews nothing.
    pub fn connected_to(&self) -> Option<usize> {
        self.record().server
    }

    /// Returns the index of its server, or `None` until a renewal succeeds on the current
    /// connection.
    pub fn served_by(&self) -> Option<usize> {
        let record = self.record();
        if record.served { record.server } else { None }
    }

    /// Waits until the current connection has carried a renewal, and one has been made since
    /// `start`. Returns the index of the server.
    #[track_caller]
    pub fn wait_until_served_since(&self, start: Instant) -> usize {
        wait_for("the Lease to be renewed", 2 * WAIT_TIMEOUT, || {
            let record = self.record();
            let has_renewed = record.served && record.renewals.count_since(start) > 0;
            if has_renewed { record.server } else { None }
        })
    }

    /// Waits for a renewal by a server other than `server`, and returns that one's index.
    #[track_caller]
    pub fn wait_until_served_by_other_than(&self, server: usize) -> usize {
        wait_for("the Lease to be renewed by another server", WAIT_TIMEOUT, || {
            self.served_by().filter(|&current| current != server)
        })
    }

    /// Panics unless it is still served on its first connection.
    #[track_caller]
    pub fn assert_undisturbed(&self) {
        self.wait_until_served_since(Instant::now());
        assert_eq!(self.resets(), 0, "a connection was cut for nothing");
    }

    /// Returns how many of its connections have ended after reaching a server.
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
            if record.server.is_some() {
                record.resets += 1;
            }
            record.server = None;
            record.served = false;
            record.socket = None;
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
