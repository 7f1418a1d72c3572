//! Decides when one connection is lost although its backend is fine, as after a NAT forgot it.

use std::time::{Duration, Instant};

use crate::sys::Acknowledgements;

const LOST_AFTER: Duration = Duration::from_secs(30);
/// Probes of a closed window come up to two minutes apart, so one or two lost prove nothing.
const UNANSWERED_AT_LEAST: u8 = 3;

#[derive(Default)]
pub(super) struct FlowWatch {
    unacknowledged_since: Option<Instant>,
}

impl FlowWatch {
    pub(super) fn is_lost(
        &mut self,
        now: Instant,
        acknowledgements: Acknowledgements,
        reachable_since: Option<Instant>,
    ) -> bool {
        let Acknowledgements { unanswered, since_last } = acknowledgements;
        self.unacknowledged_since = (unanswered > 0).then(|| {
            self.unacknowledged_since.filter(|&since| now - since <= since_last).unwrap_or(now)
        });
        let (Some(since), Some(reachable_since)) = (self.unacknowledged_since, reachable_since)
        else {
            return false;
        };
        unanswered >= UNANSWERED_AT_LEAST && now >= since.max(reachable_since) + LOST_AFTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a flow is first called lost, looking every five.
    fn lost_at(reachable_from: Option<u64>, kernel: impl Fn(u64) -> (u8, u64)) -> Option<u64> {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut watch = FlowWatch::default();
        (0..300).step_by(5).find(|&second| {
            let (unanswered, since_last) = kernel(second);
            let seen = Acknowledgements { unanswered, since_last: Duration::from_secs(since_last) };
            watch.is_lost(at(second), seen, reachable_from.filter(|&from| from <= second).map(at))
        })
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
