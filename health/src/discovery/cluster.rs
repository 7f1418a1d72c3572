//! Which cluster a list of servers belongs to.

use serde::{Deserialize, Serialize};

use crate::Target;
use crate::credentials::ClusterCa;

/// The settings under which a list was learnt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub(crate) ca: ClusterCa,
    /// The configured servers, sorted.
    pub(crate) configured: Vec<String>,
}

impl Cluster {
    pub(crate) fn new(ca: ClusterCa, configured: &[Target]) -> Self {
        let mut configured: Vec<_> = configured.iter().map(Target::to_string).collect();
        configured.sort();
        Self { ca, configured }
    }

    /// Whether a list from the `earlier` cluster may be used in this one.
    ///
    /// The CA alone cannot decide, because a node whose `server` has been edited keeps its old CA
    /// until it has reached the new server.
    pub(crate) fn continues(&self, earlier: &Self) -> bool {
        self.ca.continues(&earlier.ca) && self.shares_a_server_with(earlier)
    }

    /// One server in common is enough: adding a `--backend` does not make it another cluster.
    pub(crate) fn shares_a_server_with(&self, other: &Self) -> bool {
        self.configured == other.configured
            || self.configured.iter().any(|server| other.configured.contains(server))
    }

    /// Returns the same without ports, to compare the services that run on the same hosts.
    pub(crate) fn without_ports(&self) -> Self {
        let host = |server: &String| server.rsplit_once(':').map(|(host, _)| host.to_owned());
        Self { ca: self.ca.clone(), configured: self.configured.iter().filter_map(host).collect() }
    }
}
