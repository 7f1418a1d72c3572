//! Owns the control socket and the metrics listener, and the tasks that serve them.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use socket2::SockRef;
use tokio::net::UnixListener;
use tokio::sync::{Mutex, MutexGuard, mpsc};
use tokio::task::JoinSet;
use tracing::info;

use super::control_server::{AdminRequest, ControlServer};
use super::metrics_listener::MetricsListener;
use super::snapshot::SnapshotSource;
use super::warnings::Warnings;
use super::{control_socket, http_server};
use crate::config::Config;
use crate::failure::Failure;
use crate::service::ServiceDirectory;

pub(crate) struct AdminSockets {
    control: Rc<UnixListener>,
    /// The value of `--control`, if it was given.
    control_path: Option<PathBuf>,
    metrics: Option<Rc<MetricsListener>>,
    admin_state_lock: Rc<Mutex<()>>,
    servers: JoinSet<()>,
}

impl AdminSockets {
    /// Opens the sockets, or takes them from `inherited`. Nothing is accepted until [`Self::serve`].
    pub(crate) fn open(
        config: &Config,
        mut inherited: BTreeMap<String, OwnedFd>,
        warnings: &Rc<Warnings>,
    ) -> Result<Self, Failure> {
        let metrics = config.metrics.map(|address| {
            let inherited = inherited.remove(&metrics_key(address));
            Rc::new(MetricsListener::open(address, inherited, Rc::clone(warnings)))
        });
        let control_path = config.control.as_deref();
        let mut inherited_control = inherited.remove(&control_key(control_path));
        if control_path.is_none() {
            // `doctor` tells an observer from the hawser that serves by the name of its socket.
            inherited_control.take_if(|fd| control_socket::is_an_observers(fd) != config.observe);
        }
        let control = match (inherited_control, control_path) {
            (Some(fd), _) => fd.into(),
            (None, Some(path)) => control_socket::open(path)?,
            (None, None) => control_socket::open_default(&config.label())?,
        };
        Ok(Self {
            control: Rc::new(
                register(control).map_err(Failure::cannot("serve the control socket"))?,
            ),
            control_path: config.control.clone(),
            metrics,
            admin_state_lock: Rc::default(),
            servers: JoinSet::new(),
        })
    }

    /// Starts to answer clients. Returns the requests that the daemon's main loop must carry out.
    pub(crate) fn serve(
        &mut self,
        services: ServiceDirectory,
        snapshots: SnapshotSource,
    ) -> mpsc::Receiver<AdminRequest> {
        let snapshots = Rc::new(snapshots);
        if let Some(listener) = &self.metrics {
            self.servers.spawn_local(http_server::run(Rc::clone(listener), Rc::clone(&snapshots)));
        }
        let (main_loop, requests) = mpsc::channel(1);
        let admin_state_lock = Rc::clone(&self.admin_state_lock);
        let server = ControlServer { services, snapshots, admin_state_lock, main_loop };
        self.servers.spawn_local(server.run(Rc::clone(&self.control)));
        requests
    }

    pub(crate) fn log_addresses(&self) {
        if let Ok(address) = SockRef::from(&*self.control).local_addr() {
            let socket = match (address.as_abstract_namespace(), address.as_pathname()) {
                (Some(name), _) => format!("@{}", String::from_utf8_lossy(name)),
                (None, Some(path)) => path.display().to_string(),
                (None, None) => String::new(),
            };
            info!(event = "control", socket, "the control socket is {socket}");
        }
        if let Some(metrics) = &self.metrics {
            metrics.report();
        }
    }

    /// `drain`, `evict` and `enable` wait until the guard is dropped.
    pub(crate) async fn lock_admin_states(&self) -> MutexGuard<'_, ()> {
        self.admin_state_lock.lock().await
    }

    /// Each socket with its key, for the new process in an upgrade.
    pub(crate) fn for_handover(&self) -> Vec<(String, BorrowedFd<'_>)> {
        let mut sockets = vec![(control_key(self.control_path.as_deref()), self.control.as_fd())];
        if let Some(metrics) = &self.metrics
            && let Some(listener) = metrics.get()
        {
            sockets.push((metrics_key(metrics.address), listener.as_fd()));
        }
        sockets
    }

    /// Closes the sockets, and removes the control socket's file.
    pub(crate) async fn close(mut self) {
        self.servers.shutdown().await;
        if let Some(path) = &self.control_path {
            control_socket::remove_file(path);
        }
    }

    /// Closes this process's copies after an upgrade. The file stays, for the new process.
    pub(crate) async fn close_after_handover(mut self) {
        self.servers.shutdown().await;
    }
}

// A key says how a socket was configured, so the new process reuses the socket only if its own
// configuration asks for the same. Keys are part of the hand-over, and never change.

fn control_key(path: Option<&Path>) -> String {
    format!("control {}", path.unwrap_or(Path::new("")).display())
}

fn metrics_key(address: SocketAddr) -> String {
    format!("metrics {address}")
}

fn register(listener: std::os::unix::net::UnixListener) -> io::Result<UnixListener> {
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}
