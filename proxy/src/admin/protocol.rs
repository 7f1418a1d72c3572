//! The control socket: what is said on it, and where it is.

use std::net::SocketAddr;
use std::path::PathBuf;

use hawser_health::AdminState;
use serde::{Deserialize, Serialize};

/// One line of JSON, answered by one line: a `Result` of the command's reply or a sentence.
#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub(crate) enum Request {
    Status,
    Events,
    Order { backend: String, service: Option<String>, word: Option<AdminState>, force: bool },
    Reload,
    Upgrade { binary: Option<PathBuf> },
}

/// `status --json`. Scripts depend on it: fields may be added, and never changed or removed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) version: String,
    pub(crate) pid: u32,
    pub(crate) driver: String,
    pub(crate) driver_reason: String,
    pub(crate) workers: usize,
    pub(crate) observing: bool,
    pub(crate) connections: u32,
    pub(crate) max_connections: u32,
    /// Why `--node` leaves ports alone.
    pub(crate) notes: Vec<String>,
    pub(crate) services: Vec<ServiceStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ServiceStatus {
    pub(crate) name: String,
    pub(crate) ports: Vec<PortStatus>,
    pub(crate) discovery_age_seconds: Option<f64>,
    /// RFC 3339.
    pub(crate) certificate_expires: Option<String>,
    /// Best first.
    pub(crate) backends: Vec<BackendStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PortStatus {
    pub(crate) address: SocketAddr,
    pub(crate) listening: bool,
    pub(crate) shared: bool,
    /// Connections that another listener on a shared port has.
    pub(crate) bypassing: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BackendStatus {
    pub(crate) address: String,
    pub(crate) state: String,
    pub(crate) reason: String,
    /// RFC 3339.
    pub(crate) since: String,
    pub(crate) latency_seconds: Option<f64>,
    pub(crate) connections: u32,
    pub(crate) source: String,
    pub(crate) operator: Option<AdminState>,
}

/// A line of the log, as `events` shows it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Event {
    /// RFC 3339.
    pub(crate) time: String,
    pub(crate) event: String,
    pub(crate) service: Option<String>,
    pub(crate) backend: Option<String>,
    pub(crate) message: String,
}
