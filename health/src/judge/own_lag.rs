//! Keeps the time for which hawser itself was late out of a backend's latency (rule 3).
//!
//! An answer that waits for hawser looks like a slow one, and a slow answer lengthens the next
//! failover (rule 4). The judge can see its own lag only as a step that comes late, so it takes
//! frequent steps while an answer is taking longer than usual.

use std::time::{Duration, Instant};

use super::backend::Backend;
use super::clock::Clock;

/// Timers are this late on an idle host too.
const LAG_MIN: Duration = Duration::from_millis(5);
/// A stall can hide this much of itself. It is half of the least delay that counts as a slowdown.
const STEP_INTERVAL_MIN: Duration = Duration::from_millis(50);
/// Readiness takes two exchanges.
const ROUND_TRIPS_BETWEEN_STEPS: u32 = 2;

/// The latest steps that came late.
#[derive(Debug, Default)]
pub(super) struct OwnLag {
    newest_first: [Option<LateStep>; 4],
}

#[derive(Clone, Copy, Debug)]
struct LateStep {
    at: Instant,
    lag: Duration,
}

impl OwnLag {
    /// Records that the step that was due at `deadline` has not come until `now`.
    pub(super) fn record(&mut self, deadline: Instant, now: Instant) {
        // Several inputs can arrive before the late step, and each reports the same lag.
        let counted_until = self.newest_first[0].map_or(deadline, |step| step.at.max(deadline));
        let lag = now.saturating_duration_since(counted_until);
        if lag >= LAG_MIN {
            self.newest_first.rotate_right(1);
            self.newest_first[0] = Some(LateStep { at: now, lag });
        }
    }

    /// Returns the latency of a probe that was sent at `sent_at`, without the lag since then.
    ///
    /// The lag may have passed while the answer was still on its way, so it is never taken to explain
    /// more than the excess over the usual `round_trip`.
    pub(super) fn discount(
        &self,
        latency: Duration,
        sent_at: Instant,
        round_trip: Duration,
    ) -> Duration {
        let late_steps = self.newest_first.iter().flatten().filter(|step| step.at > sent_at);
        let lag = late_steps.map(|step| step.lag).sum();
        latency.saturating_sub(lag).max(round_trip.min(latency))
    }
}

/// Schedules a step soon if one of the backend's answers is awaited and is not overdue yet.
pub(super) fn watch_for_lag(backend: &Backend, clock: &Clock) {
    for check in [&backend.heartbeat, &backend.readiness] {
        if check.overdue_at().is_some_and(|overdue_at| clock.now < overdue_at) {
            let interval = STEP_INTERVAL_MIN.max(check.round_trip() * ROUND_TRIPS_BETWEEN_STEPS);
            clock.wake_at(clock.now + interval);
        }
    }
}
