//! The log events for probes, the judge's decisions and the operator's orders.

use tracing::{debug, info, warn};

use super::settings::Settings;
use super::status::AdminState;
use crate::credentials::ClusterCa;
use crate::discovery::Cluster;
use crate::judge::{Action, Outcome, Probe, State};
use crate::probe::Answer;
use crate::{Address, text};

/// `--log-level` selects the debug lines of probes by this name.
const PROBE_TARGET: &str = "hawser::probe";

pub(super) fn answer(service: &str, Probe { backend, test, asked_at, .. }: Probe, answer: &Answer) {
    debug!(
        target: PROBE_TARGET, event = "probe_answered", service, %backend,
        "{backend} {test} after {:.1?}: {}", asked_at.elapsed(), describe(&answer.outcome)
    );
}

fn describe(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Passed => "passed".to_owned(),
        Outcome::Failed(reason) | Outcome::Unfit(reason) => format!("failed: {reason}"),
        Outcome::Leaving(reason) => format!("is shutting down: {reason}"),
        Outcome::Refused => "connection refused".to_owned(),
        Outcome::Rejected(reason) => format!("was rejected: {reason}"),
        Outcome::Throttled => "was throttled".to_owned(),
        Outcome::Unasked(reason) => format!("could not be sent: {reason}"),
    }
}

pub(super) fn decision(settings: &Settings, action: &Action) {
    let service = &settings.service;
    match action {
        Action::Ask(Probe { backend, test, .. }) => {
            debug!(target: PROBE_TARGET, event = "probe_sent", service, %backend, "{backend} is sent a {test} probe");
        }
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
