//! The times at which recent outages ended (rule 3).
//!
//! When all backends fail together, one of them recovers first. Each recovery therefore starts a
//! grace period, in which the other backends can recover too without being evicted.

use std::time::{Duration, Instant};

/// Trouble shorter than this is not an outage, so its end starts no grace period.
pub(super) const OUTAGE_MIN: Duration = Duration::from_millis(500);
const GRACE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RecentRecoveries {
    newest_first: [Option<Instant>; 4],
}

impl RecentRecoveries {
    pub(super) fn record(&mut self, now: Instant) {
        self.newest_first.rotate_right(1);
        self.newest_first[0] = Some(now);
    }

    pub(super) fn newest(&self) -> Option<Instant> {
        self.newest_first[0]
    }

    /// Returns the end of the grace period for a failure that began at `failing_since`.
    ///
    /// Returns `None` if there has been no recovery since then, or if there have been four. A failure
    /// that outlasts that many is not a shared one, and without this limit a flapping witness would
    /// protect a dead server from eviction forever.
    pub(super) fn grace_ends_at(&self, failing_since: Instant) -> Option<Instant> {
        let [newest, .., oldest] = self.newest_first;
        let newest = newest?;
        if newest < failing_since || oldest.is_some_and(|oldest| oldest >= failing_since) {
            return None;
        }
        Some(newest + GRACE_PERIOD)
    }
}
