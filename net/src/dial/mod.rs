//! How a connection to a backend is opened. Clients' connections, probes and discovery all follow
//! the same options, so that a backend which admits one admits the others.

mod proxy_protocol;
mod source;

use std::net::IpAddr;

pub use proxy_protocol::ProxyProtocol;
pub use source::{SourceError, connect_from, is_local};

/// The options for every connection to one service's backends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DialOptions {
    /// The local addresses to dial from, in turn. For a family that has none, the kernel chooses.
    pub sources: Vec<IpAddr>,
    /// The version of the PROXY protocol whose header begins each connection, if any.
    pub send_proxy: Option<ProxyProtocol>,
}
