//! Connections from the health thread to a backend, for probes and for discovery.

mod body;
mod dialer;
mod disconnect;
mod endpoint;
mod error;
mod http;
mod rate_limit;
mod router;
mod tls;
mod unverifiable;
mod websocket;

pub(crate) use body::{BodyLimit, Reply};
pub(crate) use disconnect::OnDisconnect;
pub(crate) use endpoint::{Endpoint, NAT_TIMEOUT_MIN, Transport};
pub(crate) use error::{Fault, TransportError};
pub(crate) use http::{Http, Version};
pub use router::ConnectObserver;
pub(crate) use router::{AddressOrigin, Router};
pub(crate) use websocket::{Upgrade, Websocket};
