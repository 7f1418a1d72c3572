//! Remembers for how long a service's last proof still counts. It is pure.

use std::time::{Duration, Instant};

use hawser_health::Proof;

/// With no ready backend for this long, new connections go to the other listener.
const YIELD_AFTER: Duration = Duration::from_secs(30);
/// RKE2 and k3s renew the node's certificates at each start. Giving the port away for the moment
/// that the new ones take to pass would cost every client that connects then a reset later.
const RECHECK_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ProofHistory {
    latest: Proof,
    /// While `latest` is not `Ready`, an earlier proof counts until this time.
    expires_at: Option<Instant>,
    /// A backend has been ready under the present settings and credentials.
    has_proven_settings: bool,
}

impl ProofHistory {
    pub(crate) fn new() -> Self {
        Self { latest: Proof::Unchecked, expires_at: None, has_proven_settings: false }
    }

    pub(crate) fn record(&mut self, now: Instant, proof: Proof) {
        if self.latest == Proof::Ready {
            self.expires_at = Some(now + YIELD_AFTER);
        }
        match proof {
            Proof::Ready => self.has_proven_settings = true,
            Proof::ClusterChanged | Proof::CredentialsMissing(_) => {
                self.expires_at = None;
                self.has_proven_settings = false;
            }
            Proof::Unchecked | Proof::CredentialsUnusable(_) => {
                self.expires_at = self.expires_at.map(|at| at.min(now + RECHECK_WITHIN));
                self.has_proven_settings = false;
            }
            _ => {}
        }
        self.latest = proof;
    }

    /// Goes on as if a backend had been ready until just now.
    pub(crate) fn inherit(&mut self, now: Instant) {
        let latest = self.latest.clone();
        self.record(now, Proof::Ready);
        self.record(now, latest);
    }

    pub(crate) fn latest(&self) -> &Proof {
        &self.latest
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.latest == Proof::Ready
    }

    /// Whether a backend was ready so recently that hawser may keep a port that it has.
    pub(super) fn is_in_grace_period(&self, now: Instant) -> bool {
        self.expires_at.is_some_and(|at| now < at)
    }

    /// Whether the settings are known to be right, and only the servers or the network are down.
    pub(super) fn is_merely_unreachable(&self) -> bool {
        self.has_proven_settings && matches!(self.latest, Proof::Unreachable(_))
    }
}
