//! Which backends exist: those configured, those that servers list, and those remembered.

mod catalog;
pub(crate) mod dns;
mod formats;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod lister;
mod sources;
pub(crate) mod store;
pub(crate) mod upstream;

use std::net::SocketAddr;
use std::path::PathBuf;

pub(crate) use catalog::Catalog;
pub use catalog::affinity;
pub(crate) use hawser_net::{Address, Target, reaches};
pub(crate) use lister::{Informant, Lister};

use crate::CredentialFiles;

/// A longer list is refused whole.
const LISTED_MAX: usize = 256;
/// What one service's configured backends may come to: each of 256 in both families.
pub(crate) const RESOLVED_MAX: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// An identity with more rights to Endpoints than the probe's, to be tried first.
    pub watch_credentials: Option<CredentialFiles>,
    /// Where the supervisors listen, if that is not the configured backends' port.
    pub supervisor_port: Option<u16>,
    /// The state file of RKE2's or k3s's own balancer, which is only read.
    pub upstream_file: Option<PathBuf>,
    pub state_file: Option<PathBuf>,
    /// This is one of a node's API and supervisor services, which are on the same hosts.
    pub paired: bool,
}

/// One server's word on which servers there are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Listing {
    pub(crate) servers: Vec<SocketAddr>,
    /// For those that were listed by name.
    pub(crate) names: Vec<(SocketAddr, String)>,
    /// Higher is newer, where the source has such a thing.
    pub(crate) version: Option<u64>,
}
