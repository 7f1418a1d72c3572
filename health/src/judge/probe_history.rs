//! What the probe schedule is told about a service, and what it remembers about each backend.

use std::time::Instant;

use crate::probe_interval::ProbeInterval;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ProbeSettings {
    pub(crate) interval: ProbeInterval,
    pub(crate) is_supervisor: bool,
    /// Whether it is a node's supervisor service, beside an API service for the same hosts.
    pub(crate) is_paired_supervisor: bool,
}

impl Default for ProbeSettings {
    fn default() -> Self {
        Self { interval: ProbeInterval::DEFAULT, is_supervisor: false, is_paired_supervisor: false }
    }
}

/// How much a readiness probe must ask. An apiserver's readiness takes two requests, each of which
/// it audits, so routine probes make only one. The other kinds of probe ignore this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReadinessScope {
    #[default]
    Full,
    /// Only whether the server reaches its datastore, which its clients need at every moment.
    Datastore,
    /// Only the server's own checks, which report a lost datastore some seconds late.
    OwnChecks,
}

#[derive(Debug, Default)]
pub(super) struct ProbeHistory {
    /// The scope of the latest readiness probe.
    pub(super) readiness_scope: ReadinessScope,
    pub(super) last_full_readiness_at: Option<Instant>,
    /// When the number of the backend's connections last changed.
    pub(super) connections_changed_at: Option<Instant>,
    connections: u32,
    /// When a hint last caused no probe because it was over the budget.
    pub(super) unserved_hint_at: Option<Instant>,
}

impl ProbeHistory {
    pub(super) fn record_readiness_probe(&mut self, now: Instant, scope: ReadinessScope) {
        self.readiness_scope = scope;
        if scope == ReadinessScope::Full {
            self.last_full_readiness_at = Some(now);
        }
    }

    pub(super) fn record_connections(&mut self, now: Instant, connections: u32) {
        if connections != self.connections {
            self.connections = connections;
            self.connections_changed_at = Some(now);
        }
    }

    /// Returns whether a hint has gone unserved since a test's last probe.
    pub(super) fn has_unserved_hint(&self, last_sent_at: Option<Instant>) -> bool {
        self.unserved_hint_at > last_sent_at
    }
}
