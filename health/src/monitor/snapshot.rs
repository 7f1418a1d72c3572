//! The health state that is handed over in an upgrade. Its JSON form must stay compatible.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::etcd_clusters::EtcdChoice;
use super::status::BackendHealth;
use crate::Address;
use crate::discovery::Cluster;
use crate::discovery::builtin_lb_file::SeedFilter;
use crate::judge::State;

/// What a new process needs in order to route at once, without probing every server first.
#[derive(Default, Serialize, Deserialize)]
pub struct HealthSnapshot {
    pub(super) verdicts: Vec<Verdict>,
    pub(super) members: Vec<SocketAddr>,
    pub(super) resolved: Vec<(String, Vec<IpAddr>)>,
    /// The cluster that all of this is about. Release 0.1.0 sends none of the fields from here on.
    #[serde(default)]
    pub(super) cluster: Option<Cluster>,
    /// The backends of a cluster that the node has left.
    #[serde(default)]
    pub(super) previous_cluster_backends: BTreeSet<Address>,
    /// The backends whose verdicts are from before a change of cluster.
    #[serde(default)]
    pub(super) unproven: Vec<Address>,
    #[serde(default)]
    pub(super) etcd: Box<EtcdChoice>,
    #[serde(default)]
    pub(super) seed_filter: Box<SeedFilter>,
}

/// One backend's state.
#[derive(Serialize, Deserialize)]
pub(super) struct Verdict {
    pub(super) backend: Address,
    state: String,
    pub(super) reason: String,
    /// How long the backend has been in this state.
    pub(super) age: Duration,
    /// The latency of its heartbeat.
    pub(super) latency: Option<Duration>,
}

impl Verdict {
    pub(super) fn new(health: BackendHealth) -> Self {
        Self {
            backend: health.standing.backend,
            state: health.standing.state.name().to_owned(),
            reason: health.reason,
            age: health.since.elapsed(),
            latency: health.evidence.first().and_then(|heartbeat| heartbeat.latency),
        }
    }

    /// A state that this release does not have is taken as unknown.
    pub(super) fn state(&self) -> State {
        State::ALL.into_iter().find(|state| state.name() == self.state).unwrap_or(State::Unknown)
    }
}
