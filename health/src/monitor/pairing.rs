//! What the monitors of a node's API and supervisor services share.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::sync::watch;

use super::channel::send_if_changed;
use crate::Address;
use crate::discovery::Cluster;
use crate::judge::{Standing, State};

/// Connects the monitors of a node's API and supervisor services, whose backends are on the same
/// hosts. The API service discovers the servers for both, and prefers those whose supervisor works.
/// Give a clone of one value to every monitor.
#[derive(Clone, Default)]
pub struct Pairing {
    apiservers: watch::Sender<PairedList>,
    hosts_without_supervisor: Rc<RefCell<BTreeSet<String>>>,
}

/// The API service's list. The two services notice a change of cluster at different times, so the
/// list says which cluster it is from.
#[derive(Clone, Default, PartialEq)]
pub(super) struct PairedList {
    cluster: Cluster,
    servers: Vec<SocketAddr>,
}

impl PairedList {
    pub(super) fn servers_in(&self, cluster: &Cluster) -> Option<Vec<SocketAddr>> {
        let is_same_cluster = cluster.without_ports().continues(&self.cluster.without_ports());
        if is_same_cluster { Some(self.servers.clone()) } else { None }
    }
}

impl Pairing {
    pub(super) fn set_apiservers(&self, cluster: Cluster, servers: Vec<SocketAddr>) {
        send_if_changed(&self.apiservers, PairedList { cluster, servers });
    }

    /// The receiver sees the current list as a change.
    pub(super) fn subscribe_to_apiservers(&self) -> watch::Receiver<PairedList> {
        let mut lists = self.apiservers.subscribe();
        lists.mark_changed();
        lists
    }

    pub(super) fn set_supervisors(&self, standings: &[Standing]) {
        let failing = standings.iter().filter(|standing| standing.state >= State::NotReady);
        let hosts = failing.map(|standing| standing.backend.host()).collect();
        self.hosts_without_supervisor.replace(hosts);
    }

    /// Whether the supervisor on this apiserver's host is failing.
    pub(super) fn lacks_supervisor(&self, apiserver: Address) -> bool {
        let hosts = self.hosts_without_supervisor.borrow();
        // The first test saves formatting the host in the usual case.
        !hosts.is_empty() && hosts.contains(&apiserver.host())
    }
}
