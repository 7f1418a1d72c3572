//! The rate limit on probes that hints cause: a token bucket for each backend.

use std::time::{Duration, Instant};

const BURST: u32 = 3;
const REFILL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct HintBudget {
    /// When the bucket will be full again.
    full_at: Instant,
}

impl HintBudget {
    pub(super) fn new(now: Instant) -> Self {
        Self { full_at: now }
    }

    /// Returns whether a token can be taken and still leave one.
    pub(super) fn has_spare(&self, now: Instant) -> bool {
        self.full_at <= now + REFILL_INTERVAL * (BURST - 2)
    }

    /// Takes one token, and returns false if there is none.
    pub(super) fn try_spend(&mut self, now: Instant) -> bool {
        let full_at = self.full_at.max(now) + REFILL_INTERVAL;
        if full_at > now + REFILL_INTERVAL * BURST {
            return false;
        }
        self.full_at = full_at;
        true
    }
}
