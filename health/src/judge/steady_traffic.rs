//! Notices that a backend's steady traffic has stopped, which is a hint.
//!
//! A client that only watches sends nothing, so it is never left unanswered. This works from the time
//! of the backend's last byte, which the workers record in any case, so relaying costs no more.

use std::time::{Duration, Instant};

use super::clock::Clock;
use super::types::Traffic;

/// How often the time of the last byte is read while traffic flows.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(150);
/// Traffic is steady once it has flowed for this long.
const STEADY_AFTER: Duration = Duration::from_secs(1);
/// The shortest silence that is a hint.
const QUIET_AFTER_MIN: Duration = Duration::from_millis(300);
/// A silence of this length ends the traffic, so bytes that come less often are never steady.
const QUIET_AFTER_MAX: Duration = Duration::from_millis(750);
const PAUSE_REMEMBERED_FOR: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct SteadyTraffic {
    run: Option<Run>,
    /// The longest recent silence after which the traffic went on, and when it did.
    longest_pause: Option<(Duration, Instant)>,
}

/// Bytes that have followed each other without a long silence.
#[derive(Clone, Copy, Debug)]
struct Run {
    first_heard_at: Instant,
    last_heard_at: Instant,
    /// How long the present silence had lasted at the last step.
    silence: Duration,
    is_reported: bool,
}

impl SteadyTraffic {
    /// Call this in every step. It returns true once for each silence that is a hint.
    pub(super) fn has_stopped(&mut self, clock: &Clock, traffic: Traffic) -> bool {
        let Some(heard_at) = traffic.heard_at.filter(|_| traffic.open > 0) else {
            self.run = None;
            return false;
        };
        let silence = clock.now.saturating_duration_since(heard_at);
        let new_run = |first_heard_at| Run {
            first_heard_at,
            last_heard_at: heard_at,
            silence,
            is_reported: false,
        };
        let mut run = match self.run.take() {
            Some(run) if run.last_heard_at == heard_at => Run { silence, ..run },
            Some(run) => {
                self.record_pause(clock.now, run.silence);
                new_run(run.first_heard_at)
            }
            // Most single exchanges are older than this when a step sees them, and cost no sampling.
            None if silence < SAMPLE_INTERVAL => new_run(heard_at),
            None => return false,
        };

        let is_steady = heard_at >= run.first_heard_at + STEADY_AFTER;
        let has_stopped = is_steady && !run.is_reported && silence >= self.quiet_after(clock.now);
        run.is_reported |= has_stopped;
        if silence < QUIET_AFTER_MAX {
            self.run = Some(run);
            clock.wake_at(clock.now + SAMPLE_INTERVAL);
        }
        has_stopped
    }

    /// A pause may have gone on until just before the next sample, so a hint needs that much more.
    fn quiet_after(&self, now: Instant) -> Duration {
        (self.recent_pause(now) + SAMPLE_INTERVAL).clamp(QUIET_AFTER_MIN, QUIET_AFTER_MAX)
    }

    fn recent_pause(&self, now: Instant) -> Duration {
        match self.longest_pause {
            Some((pause, ended_at)) if now < ended_at + PAUSE_REMEMBERED_FOR => pause,
            _ => Duration::ZERO,
        }
    }

    fn record_pause(&mut self, now: Instant, pause: Duration) {
        if pause >= self.recent_pause(now) {
            self.longest_pause = Some((pause, now));
        }
    }
}
