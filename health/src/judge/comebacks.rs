//! The ends of recent outages, each of which gives the others time to follow (rule 3).

use std::time::{Duration, Instant};

/// Trouble shorter than this is a hiccup, not a share in somebody else's failure.
pub(super) const OUTAGE_AT_LEAST: Duration = Duration::from_millis(500);
const GRACE: Duration = Duration::from_secs(10);

/// Newest first.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Comebacks([Option<Instant>; 4]);

impl Comebacks {
    pub(super) fn note(&mut self, now: Instant) {
        self.0.rotate_right(1);
        self.0[0] = Some(now);
    }

    /// Until when a failure that began at `since` may have been shared. One that has outlasted
    /// several comebacks is its own, or a stumbling witness would excuse a dead server for good.
    pub(super) fn grace_for(&self, since: Instant) -> Option<Instant> {
        let [newest, .., oldest] = self.0;
        newest.filter(|&at| at >= since && oldest < Some(since)).map(|at| at + GRACE)
    }
}
