//! The settings of discovery.

use std::path::PathBuf;

use crate::credentials::CredentialFiles;

/// How a service learns of servers other than its configured backends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// An identity with more rights to Endpoints than the probe's, which is tried first.
    pub watch_credentials: Option<CredentialFiles>,
    /// Where the supervisors listen, if that is not the configured backends' port.
    pub supervisor_port: Option<u16>,
    /// The state file of the balancer that is built into RKE2 or k3s. hawser never writes it.
    pub upstream_file: Option<PathBuf>,
    /// hawser's own state file, which keeps the list across a restart.
    pub state_file: Option<PathBuf>,
    /// Whether this is one of a node's API and supervisor services, whose backends are on the same
    /// hosts.
    pub paired: bool,
}
