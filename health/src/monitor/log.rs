//! The log events for the judge's decisions and the operator's orders.

use tracing::{info, warn};

use super::settings::Settings;
use super::status::AdminState;
use crate::credentials::ClusterCa;
use crate::discovery::Cluster;
use crate::judge::{Action, State};
use crate::{Address, text};

pub(super) fn decision(settings: &Settings, action: &Action) {
    let service = &settings.service;
    match action {
        Action::Ask(_) => {}
        Action::Changed { backend, from, to, reason } => {
            let from = from.name();
            let state = to.name();
            if *to >= State::Suspect {
                warn!(event = "state", service, %backend, from, state, reason, "{backend} is {state}: {reason}");
            } else {
                info!(event = "state", service, %backend, from, state, reason, "{backend} is {state}: {reason}");
            }
        }
        Action::Evict { backend, reason, .. } if settings.observe => {
            warn!(event = "would_evict", service, %backend, reason, "{backend} would be evicted: {reason}");
        }
        Action::Evict { backend, connections, reason, .. } => {
            let count = text::count(connections, "connection");
            warn!(event = "evicted", service, %backend, connections, reason, "{backend} evicted: {reason}; {count} reset");
        }
        Action::Hold { backend, reason } => {
            warn!(event = "held", service, %backend, reason, "{backend} keeps its connections: {reason}");
        }
        Action::OwnTrouble { rejected: false, reason } => {
            warn!(
                event = "cannot_probe",
                service, reason, "cannot probe, which is no backend's fault: {reason}"
            );
        }
        Action::OwnTrouble { rejected: true, reason } => {
            warn!(
                event = "credentials",
                service,
                reason,
                "cannot tell which backends are ready, so only heartbeats count: {reason}"
            );
        }
    }
}

pub(super) fn cluster_changed(service: &str, earlier: &Cluster, now: &Cluster) {
    let reason = if !now.shares_a_server_with(earlier) {
        "the configured servers have changed"
    } else if now.ca == ClusterCa::Absent {
        "the CA file has been removed"
    } else {
        "the CA has changed"
    };
    info!(
        event = "cluster_changed",
        service, reason, "{reason}, so the servers that were listed get no new connections"
    );
}

pub(super) fn etcd_split(service: &str, reason: &str) {
    warn!(event = "etcd_split", service, reason, "etcd has more than one cluster: {reason}");
}

pub(super) fn admin_state(service: &str, backend: Address, state: Option<AdminState>) {
    let reason = match state {
        None => "enabled",
        Some(AdminState::Drained) => "drained",
        Some(AdminState::Evicted) => "evicted",
    };
    info!(event = "ordered", service, %backend, reason, "{backend} is {reason} by an operator");
}
