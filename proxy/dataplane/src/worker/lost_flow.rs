//! Decides when one connection is lost although its backend is fine, as after a NAT forgot it.

use std::time::{Duration, Instant};

use crate::sys::Acknowledgements;

/// How long a flow must go unacknowledged, while its backend is reachable, to count as lost.
const LOST_FLOW_TIMEOUT: Duration = Duration::from_secs(30);
/// Probes of a closed window come up to two minutes apart, so losing one or two proves nothing.
const UNANSWERED_MIN: u8 = 3;

#[derive(Default)]
pub(super) struct LostFlowCheck {
    /// The first check, since the last acknowledgement, that found a segment unanswered.
    unacknowledged_since: Option<Instant>,
}

impl LostFlowCheck {
    /// `reachable_since` is `None` while the backend is not answering probes. Time in which it was
    /// not does not count, because the fault is then not this flow's alone.
    pub(super) fn is_lost(
        &mut self,
        now: Instant,
        acknowledgements: Acknowledgements,
        reachable_since: Option<Instant>,
    ) -> bool {
        let Acknowledgements { unanswered, since_last } = acknowledgements;
        if unanswered == 0 {
            self.unacknowledged_since = None;
            return false;
        }
        let since = match self.unacknowledged_since {
            Some(since) if now - since <= since_last => since,
            // Either nothing was unanswered before, or an acknowledgement has arrived meanwhile.
            _ => now,
        };
        self.unacknowledged_since = Some(since);
        let Some(reachable_since) = reachable_since else { return false };
        unanswered >= UNANSWERED_MIN && now >= since.max(reachable_since) + LOST_FLOW_TIMEOUT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the second at which a flow first counts as lost, checking every five seconds.
    /// `kernel` gives, for each second, the unanswered segments and the last acknowledgement's age.
    fn lost_at(reachable_from: Option<u64>, kernel: impl Fn(u64) -> (u8, u64)) -> Option<u64> {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut check = LostFlowCheck::default();
        for second in (0..300).step_by(5) {
            let (unanswered, since_last) = kernel(second);
            let seen = Acknowledgements { unanswered, since_last: Duration::from_secs(since_last) };
            let reachable_since = reachable_from.filter(|&from| from <= second).map(at);
            if check.is_lost(at(second), seen, reachable_since) {
                return Some(second);
            }
        }
        None
    }

    fn unanswered_keepalives(second: u64) -> (u8, u64) {
        ((second / 5) as u8, second + 5)
    }

    #[test]
    fn a_flow_is_lost_after_thirty_unacknowledged_seconds() {
        assert_eq!(lost_at(Some(0), unanswered_keepalives), Some(35));
    }

    #[test]
    fn time_in_which_the_backend_was_unreachable_does_not_count() {
        assert_eq!(lost_at(None, unanswered_keepalives), None);
        assert_eq!(lost_at(Some(100), unanswered_keepalives), Some(130));
    }

    #[test]
    fn a_lossy_link_and_a_closed_window_are_not_lost() {
        assert_eq!(lost_at(Some(0), |_| (4, 2)), None, "always retransmitting, but acknowledged");
        assert_eq!(lost_at(Some(0), |second| (1, second + 120)), None, "one window probe lost");
    }
}
