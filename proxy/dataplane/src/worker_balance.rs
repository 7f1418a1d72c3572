//! Which worker serves a client.

use std::time::{Duration, Instant};

/// A worker may always have more connections than another by one part in this many.
const LEAD_DIVISOR: u32 = 8;
/// Short connections excuse a lead of at most this many.
const CHURN_LEAD_MAX: u32 = 32;
/// A close counts as recent for between one and two of these.
const CLOSE_WINDOW: Duration = Duration::from_millis(500);

/// Returns whether a worker should pass a client that it has accepted to a peer.
///
/// A worker that has been closing connections is serving short ones. Its lead will go by itself,
/// and passing those on would cost more than it evens out.
pub(crate) fn should_pass_client(own_load: u32, peer_load: u32, recent_closes: u32) -> bool {
    let allowed_lead = (peer_load / LEAD_DIVISOR).max(recent_closes.min(CHURN_LEAD_MAX));
    own_load > peer_load.saturating_add(allowed_lead)
}

/// Works out how many connections a worker has closed lately, from its running total.
pub(crate) struct RecentCloses {
    window_began_at: Instant,
    /// The totals when the previous window and the present one began.
    totals: [u64; 2],
}

impl RecentCloses {
    pub(crate) fn new(now: Instant) -> Self {
        Self { window_began_at: now, totals: [0; 2] }
    }

    pub(crate) fn update(&mut self, total: u64, now: Instant) -> u32 {
        let age = now.duration_since(self.window_began_at);
        if age >= CLOSE_WINDOW {
            // After a long silence there is no telling when the closes happened.
            self.totals = [if age < 2 * CLOSE_WINDOW { self.totals[1] } else { total }, total];
            self.window_began_at = now;
        }
        u32::try_from(total - self.totals[0]).unwrap_or(u32::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_connections_excuse_a_lead_of_more_than_an_eighth() {
        assert!(!should_pass_client(0, 0, 0) && should_pass_client(1, 0, 0));
        assert!(!should_pass_client(90, 80, 0) && should_pass_client(91, 80, 0));
        assert!(!should_pass_client(32, 0, 9_000) && should_pass_client(33, 0, 9_000));
    }

    #[test]
    fn closes_stop_counting_within_two_windows() {
        let start = Instant::now();
        let mut closes = RecentCloses::new(start);
        let counts = [(10, 0), (15, 1), (15, 2), (15, 3), (40, 9)]
            .map(|(total, windows)| closes.update(total, start + CLOSE_WINDOW * windows));
        assert_eq!(counts, [10, 15, 0, 0, 0]);
    }
}
