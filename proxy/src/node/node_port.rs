//! A port of the built-in balancer that hawser is to serve.

use std::net::SocketAddr;
use std::path::PathBuf;

use hawser_health::CredentialFiles;
use hawser_net::Target;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodePort {
    /// The name that RKE2 or k3s gives to its built-in balancer on this port.
    pub(crate) name: String,
    pub(crate) kind: PortKind,
    pub(crate) listen: SocketAddr,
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
