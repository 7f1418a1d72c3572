//! The records of an eviction that has not happened yet: its reason, and the check before it.

use std::time::{Duration, Instant};

use hawser_net::Address;

use super::types::Test;

/// Every reason for which the judge evicts a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EvictionReason {
    /// It fails this test or leaves it unanswered (rule 2).
    Failing(Test),
    /// This test shows that it is shutting down or refuses connections (rule 6).
    Leaving(Test),
    /// It was removed from the list of backends (rule 6).
    Unlisted,
    /// It is a fallback, which may be a VIP, and a member is ready (rule 8).
    Fallback,
}

/// An eviction that will happen when it is due, if its reason still holds and there is a witness.
#[derive(Clone, Copy)]
pub(super) struct PendingEviction {
    pub(super) reason: EvictionReason,
    /// Since when the reason has held.
    pub(super) since: Instant,
    pub(super) due_at: Instant,
    /// The test that a witness must pass. It is `None` if probes are turned off.
    pub(super) test: Option<Test>,
    /// How long the backend gets to answer during the eviction check.
    pub(super) response_timeout: Duration,
}

/// The last round of probes before an eviction, sent to a backend and its witnesses together.
#[derive(Debug)]
pub(super) struct EvictionCheck {
    reason: EvictionReason,
    pub(super) started_at: Instant,
    extended_at: Option<Instant>,
    pub(super) witnesses: Vec<Address>,
}

impl EvictionCheck {
    pub(super) fn new(now: Instant, reason: EvictionReason, witnesses: Vec<Address>) -> Self {
        Self { reason, started_at: now, extended_at: None, witnesses }
    }

    /// Returns whether this check was started for `pending`. A reason that ended and arose again
    /// needs a new check.
    pub(super) fn is_for(&self, pending: &PendingEviction) -> bool {
        pending.reason == self.reason && pending.since <= self.started_at
    }

    /// Restarts the backend's time to answer, because hawser may have missed the answer.
    ///
    /// Only the first call has an effect. Otherwise a host that is always late would never evict.
    pub(super) fn extend_once(&mut self, now: Instant) {
        self.extended_at.get_or_insert(now);
    }

    /// Returns the earliest time at which this check can lead to the eviction.
    pub(super) fn earliest_eviction(&self, pending: &PendingEviction) -> Instant {
        let waiting_since = self.extended_at.unwrap_or(self.started_at);
        pending.due_at.max(waiting_since + pending.response_timeout)
    }
}
