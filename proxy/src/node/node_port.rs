//! A port of the built-in balancer that hawser is to serve.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use hawser_health::CredentialFiles;
use hawser_net::Target;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodePort {
    /// The name that RKE2 or k3s gives to its built-in balancer on this port.
    pub(crate) name: String,
    pub(crate) kind: PortKind,
    pub(crate) listen: Loopback,
    /// The servers from the node's settings and `--backend`. The list may be empty, and never holds
    /// one of hawser's own listeners.
    pub(crate) backends: Vec<Target>,
    pub(crate) backend_port: u16,
    pub(crate) supervisor_port: u16,
    /// The credentials for probes. The files need not exist yet.
    pub(crate) credentials: CredentialFiles,
    /// Credentials that have permission to watch Endpoints.
    pub(crate) watch_credentials: Option<CredentialFiles>,
    pub(crate) builtin_lb_state_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortKind {
    /// The API port, or k3s's single port that carries the supervisor's traffic too.
    Api,
    Supervisor,
    Etcd,
}

/// Where a built-in balancer listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loopback {
    /// This port on `127.0.0.1` and on `[::1]`.
    Both(u16),
    Only(SocketAddr),
}

impl Loopback {
    /// Adds the other family's address to `127.0.0.1` or `[::1]`.
    pub(super) fn with_other_family(address: SocketAddr) -> Self {
        let both = Self::Both(address.port());
        if both.addresses().contains(&address) { both } else { Self::Only(address) }
    }

    pub(crate) fn port(self) -> u16 {
        match self {
            Self::Both(port) => port,
            Self::Only(address) => address.port(),
        }
    }

    pub(super) fn addresses(self) -> Vec<SocketAddr> {
        match self {
            Self::Both(port) => {
                vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
            }
            Self::Only(address) => vec![address],
        }
    }
}

impl fmt::Display for Loopback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Both(port) => write!(f, "localhost:{port}"),
            Self::Only(address) => address.fmt(f),
        }
    }
}
