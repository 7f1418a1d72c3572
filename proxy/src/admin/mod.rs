//! The admin sockets, through which operators and their tools reach a running hawser: the control
//! socket for commands such as `status` and `drain`, and the HTTP listener for metrics.

mod accept_loop;
mod admin_state;
pub(crate) mod client;
mod connections;
mod control_server;
mod control_socket;
mod gzip;
mod http_server;
mod metrics;
mod metrics_listener;
pub(crate) mod protocol;
mod reclaim;
mod snapshot;
mod sockets;
mod status;
pub(crate) mod unprotected;
mod warnings;

pub(crate) use control_server::{AdminRequest, ControlClient};
#[cfg(fuzzing)]
pub(crate) use http_server::fuzz_http_server;
pub(crate) use snapshot::SnapshotSource;
pub(crate) use sockets::AdminSockets;
pub(crate) use warnings::Warnings;
