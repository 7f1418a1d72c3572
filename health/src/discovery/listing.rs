//! A list of servers, and what makes one acceptable.

use std::net::SocketAddr;

use crate::probe::EtcdClusterId;

/// A longer list is refused as a whole.
pub(super) const LISTED_MAX: usize = 1024;

/// The servers of a cluster, as one of them lists them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Listing {
    pub(crate) servers: Vec<SocketAddr>,
    /// The names of the servers that were listed by name.
    pub(crate) names: Vec<(SocketAddr, String)>,
    /// The list's resource version, if its source has one. A higher one is newer.
    pub(crate) version: Option<u64>,
    /// The cluster whose members these are, if they are etcd's.
    pub(crate) etcd_cluster: Option<EtcdClusterId>,
}

/// Whether a server could have this address.
pub(super) fn is_dialable(server: &SocketAddr) -> bool {
    server.port() != 0 && !server.ip().is_unspecified() && !server.ip().is_multicast()
}
