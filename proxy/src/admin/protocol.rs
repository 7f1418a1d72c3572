//! The control protocol. A client sends one line of JSON, and gets one line of JSON back.
//!
//! Scripts and other releases depend on these types. Fields may be added, and the names on the
//! wire never change.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use hawser_health::AdminState;
use serde::{Deserialize, Serialize};

use crate::service::TimedOrder;

#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub(crate) enum Request {
    /// The reply is a [`Status`].
    Status,
    /// The reply is a list of [`crate::log::Event`].
    Events,
    /// The reply is a [`ConnectionList`].
    Connections,
    /// This is `drain`, `evict` or `enable`. Its reply, and that of each below, is a list of lines.
    #[serde(rename = "order")]
    SetAdminState(SetAdminState),
    /// This is `drain --for` or `evict --for`. It is a command of its own because release 0.1.0
    /// would ignore a further field of `order`, and take the backend out for good.
    #[serde(rename = "timed_order")]
    TimedOrder(TimedOrderRequest),
    Reload,
    Reclaim,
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

#[derive(Serialize, Deserialize)]
pub(crate) struct TimedOrderRequest {
    #[serde(flatten)]
    pub(crate) order: SetAdminState,
    pub(crate) length: Duration,
}

impl TimedOrderRequest {
    pub(crate) fn is_valid_length(length: Duration) -> bool {
        !length.is_zero() && length <= TimedOrder::LENGTH_MAX
    }
}

#[derive(Deserialize)]
pub(crate) struct ConnectionList {
    /// These are in no order.
    pub(crate) connections: Vec<ConnectionStatus>,
    /// How many more are open than one reply may hold.
    pub(crate) left_out: usize,
}

/// This is also one line of `connections --json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct ConnectionStatus {
    /// This is `None` if an upgrade has removed the connection's service.
    pub(crate) service: Option<String>,
    pub(crate) client: Option<SocketAddr>,
    /// This and `idle_seconds` are `None` until a backend is reached.
    pub(crate) backend: Option<String>,
    pub(crate) age_seconds: f64,
    pub(crate) idle_seconds: Option<f64>,
    pub(crate) bytes_from_client: u64,
    pub(crate) bytes_from_backend: u64,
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
    /// How the running process differs from its configuration.
    #[serde(default)]
    pub(crate) warnings: Vec<String>,
    #[serde(default)]
    pub(crate) unprotected: Vec<Unprotected>,
    pub(crate) services: Vec<ServiceStatus>,
}

/// One reason why clients that hawser should serve are not served by it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Unprotected {
    /// One of [`Self::REASONS`]. A later release may add to those.
    pub(crate) reason: String,
    /// This and `address` are `None` if the reason concerns the whole node.
    pub(crate) service: Option<String>,
    pub(crate) address: Option<SocketAddr>,
    pub(crate) cause: String,
    pub(crate) remedy: Option<String>,
}

impl Unprotected {
    pub(crate) const NODE: &str = "node";
    pub(crate) const PORT_NOT_HELD: &str = "port_not_held";
    pub(crate) const NOT_JOINED: &str = "not_joined";
    pub(crate) const BYPASSED: &str = "bypassed";
    pub(crate) const REASONS: [&str; 4] =
        [Self::NODE, Self::PORT_NOT_HELD, Self::NOT_JOINED, Self::BYPASSED];
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ServiceStatus {
    pub(crate) name: String,
    /// `api`, `supervisor` or `etcd`, for a service of the node.
    #[serde(default)]
    pub(crate) short_name: Option<String>,
    pub(crate) ports: Vec<PortStatus>,
    /// The mode of `--balance`.
    #[serde(default)]
    pub(crate) balance: Option<String>,
    pub(crate) discovery_age_seconds: Option<f64>,
    /// In RFC 3339 form.
    pub(crate) certificate_expires: Option<String>,
    /// The best backend comes first.
    pub(crate) backends: Vec<BackendStatus>,
    #[serde(default)]
    pub(crate) orders: Vec<OrderStatus>,
    #[serde(default)]
    pub(crate) failed: Vec<FailedServerStatus>,
}

impl ServiceStatus {
    pub(crate) fn shown_name(&self) -> &str {
        self.short_name.as_deref().unwrap_or(&self.name)
    }
}

/// A server that is failing, or was when it left the list within the last hour.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FailedServerStatus {
    pub(crate) address: String,
    /// `down` or `not-ready`.
    pub(crate) state: String,
    /// In RFC 3339 form.
    pub(crate) since: String,
}

/// A drain or an eviction that is in force.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OrderStatus {
    pub(crate) backend: String,
    #[serde(rename = "operator")]
    pub(crate) state: AdminState,
    /// This and `expires` are `None` for an order that lasts until `enable`.
    pub(crate) remaining_seconds: Option<f64>,
    /// In RFC 3339 form.
    pub(crate) expires: Option<String>,
    /// Whether the backend is among the service's `backends`.
    pub(crate) listed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PortStatus {
    pub(crate) address: SocketAddr,
    pub(crate) listening: bool,
    pub(crate) shared: bool,
    /// How many connections another listener on a shared port has.
    pub(crate) bypassing: usize,
    /// On a shared port: `auto`, `off`, `stopped` or `unavailable`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reclaim: Option<String>,
    /// Why reclaiming is `unavailable`, with the remedy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reclaim_reason: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BackendStatus {
    pub(crate) address: String,
    pub(crate) state: String,
    pub(crate) reason: String,
    /// In RFC 3339 form.
    pub(crate) since: String,
    /// This is the heartbeat's, or else that of readiness.
    pub(crate) latency_seconds: Option<f64>,
    #[serde(default)]
    pub(crate) heartbeat_seconds: Option<f64>,
    #[serde(default)]
    pub(crate) readiness_seconds: Option<f64>,
    #[serde(default)]
    pub(crate) gets_new_connections: bool,
    pub(crate) connections: u32,
    #[serde(default)]
    pub(crate) connections_total: u64,
    #[serde(default)]
    pub(crate) bytes_from_client_total: u64,
    #[serde(default)]
    pub(crate) bytes_from_backend_total: u64,
    pub(crate) source: String,
    #[serde(default)]
    pub(crate) backup: bool,
    #[serde(default)]
    pub(crate) weight: Option<u16>,
    /// This and `near` are `None` unless `--balance nearest` has measured the backend.
    #[serde(default)]
    pub(crate) round_trip_seconds: Option<f64>,
    #[serde(default)]
    pub(crate) near: Option<bool>,
    #[serde(rename = "operator")]
    pub(crate) admin_state: Option<AdminState>,
}
