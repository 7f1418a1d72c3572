//! The control protocol. A client sends one line of JSON, and gets one line of JSON back.
//!
//! Scripts and other releases depend on these types. Fields may be added, and the names on the
//! wire never change.

use std::net::SocketAddr;
use std::path::PathBuf;

use hawser_health::AdminState;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub(crate) enum Request {
    /// The reply is a [`Status`].
    Status,
    /// The reply is a list of [`crate::log::Event`].
    Events,
    /// This is `drain`, `evict` or `enable`. Its reply, and that of the two below, is a list of lines.
    #[serde(rename = "order")]
    SetAdminState(SetAdminState),
    Reload,
    Upgrade {
        binary: Option<PathBuf>,
    },
}

/// An error is one sentence for the operator.
pub(super) type Reply<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct SetAdminState {
    /// This is `HOST:PORT`, or a host for all of its backends.
    pub(crate) backend: String,
    /// `None` means every service.
    pub(crate) service: Option<String>,
    /// `None` clears the admin state, which enables the backend.
    #[serde(rename = "word")]
    pub(crate) state: Option<AdminState>,
    /// Go ahead even if a service is left with no usable backend.
    pub(crate) force: bool,
}

/// This is also the output of `status --json`.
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
    /// In RFC 3339 form.
    pub(crate) certificate_expires: Option<String>,
    /// The best backend comes first.
    pub(crate) backends: Vec<BackendStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PortStatus {
    pub(crate) address: SocketAddr,
    pub(crate) listening: bool,
    pub(crate) shared: bool,
    /// How many connections another listener on a shared port has.
    pub(crate) bypassing: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BackendStatus {
    pub(crate) address: String,
    pub(crate) state: String,
    pub(crate) reason: String,
    /// In RFC 3339 form.
    pub(crate) since: String,
    pub(crate) latency_seconds: Option<f64>,
    pub(crate) connections: u32,
    pub(crate) source: String,
    #[serde(rename = "operator")]
    pub(crate) admin_state: Option<AdminState>,
}
