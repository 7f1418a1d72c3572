//! Exponential back-off: a delay that doubles up to a cap.

use std::time::Duration;

/// The range of a back-off. It has no state: the caller keeps a count, or the previous delay.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) initial: Duration,
    pub(crate) max: Duration,
}

impl Backoff {
    /// Returns the initial delay doubled `doublings` times, and at most `max`.
    pub(crate) fn delay(self, doublings: u32) -> Duration {
        self.initial.saturating_mul(2_u32.saturating_pow(doublings)).min(self.max)
    }

    /// Returns the delay that follows `previous`.
    pub(crate) fn after(self, previous: Duration) -> Duration {
        previous.saturating_mul(2).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff =
        Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(5) };

    #[test]
    fn the_delay_doubles_and_stays_at_the_cap() {
        for (doublings, seconds) in [(0, 1), (1, 2), (2, 4), (3, 5), (u32::MAX - 1, 5)] {
            let delay = BACKOFF.delay(doublings);
            assert_eq!(delay, Duration::from_secs(seconds));
            assert_eq!(BACKOFF.after(delay), BACKOFF.delay(doublings + 1));
        }
    }
}
