//! Latency estimates for one test on one backend, and the fail timeout that they call for (rule 4).

use std::time::{Duration, Instant};

/// The longest fail timeout that latency can cause. It keeps the eviction of a dead server under
/// 15 s on any link.
pub(super) const MAX_LINK_FAIL_TIMEOUT: Duration = Duration::from_secs(11);
/// A new connection needs four round trips, and each may have to be repeated twice.
const ROUND_TRIPS_IN_FAIL_TIMEOUT: u32 = 12;
const PEAKS_IN_FAIL_TIMEOUT: u32 = 3;

const PEAK_HALF_LIFE: Duration = Duration::from_secs(60);
/// A later answer shows an outage and not jitter, and must not slow down failover for minutes.
const PEAK_MAX: Duration = Duration::from_secs(1);

/// With this half-life, a server that stays slow counts as having slowed for about a minute.
const BASELINE_HALF_LIFE: Duration = Duration::from_secs(600);
/// An answer shows a slowdown if it takes longer than this multiple of the baseline plus the margin.
/// That is more than three retransmissions can explain on a slow link.
const SLOWDOWN_FACTOR: u32 = 12;
const SLOWDOWN_MARGIN: Duration = Duration::from_millis(100);
/// A slowdown is forgotten after this many normal answers.
const ANSWERS_TO_CLEAR_SLOWDOWN: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Latency {
    /// The last three samples, newest first.
    recent: [Duration; 3],
    /// The normal latency, against which a slowdown is measured. It falls at once and rises slowly.
    baseline: Duration,
    /// The slowest recent answer, which reflects jitter and packet loss. It decays over time.
    peak: Duration,
    measured_at: Instant,
    answers_until_slowdown_clears: u8,
}

impl Latency {
    pub(super) fn new(now: Instant, sample: Duration) -> Self {
        Self {
            recent: [sample; 3],
            baseline: sample,
            peak: sample.min(PEAK_MAX),
            measured_at: now,
            answers_until_slowdown_clears: 0,
        }
    }

    pub(super) fn add(&mut self, now: Instant, sample: Duration) {
        let elapsed = now - self.measured_at;
        self.add_to_peak(now, sample);

        if sample > self.baseline * SLOWDOWN_FACTOR + SLOWDOWN_MARGIN {
            self.answers_until_slowdown_clears = ANSWERS_TO_CLEAR_SLOWDOWN;
        } else if self.answers_until_slowdown_clears > 0 {
            self.answers_until_slowdown_clears -= 1;
        }

        let excess = sample.saturating_sub(self.baseline);
        let rise = excess.mul_f32(1.0 - decay(elapsed, BASELINE_HALF_LIFE));
        self.baseline = sample.min(self.baseline + rise);

        self.recent.rotate_right(1);
        self.recent[0] = sample;
    }

    /// Counts a sample as jitter of the link, without treating it as the server's speed.
    pub(super) fn add_to_peak(&mut self, now: Instant, sample: Duration) {
        let decayed_peak = self.peak.mul_f32(decay(now - self.measured_at, PEAK_HALF_LIFE));
        self.peak = decayed_peak.max(sample.min(PEAK_MAX));
        self.measured_at = now;
    }

    pub(super) fn last(&self) -> Duration {
        self.recent[0]
    }

    /// Returns how long an exchange takes at present when no packet is lost.
    pub(super) fn round_trip(&self) -> Duration {
        let [first, second, third] = self.recent;
        first.min(second).min(third)
    }

    /// Returns how long a live server might be silent on this link.
    pub(super) fn fail_timeout(&self) -> Duration {
        let for_round_trips = self.round_trip() * ROUND_TRIPS_IN_FAIL_TIMEOUT;
        let for_jitter = self.peak * PEAKS_IN_FAIL_TIMEOUT;
        (for_round_trips + for_jitter).min(MAX_LINK_FAIL_TIMEOUT)
    }

    pub(super) fn has_slowed(&self) -> bool {
        self.answers_until_slowdown_clears > 0
    }
}

/// Returns the fraction of an exponentially decaying value that is left after `elapsed`.
fn decay(elapsed: Duration, half_life: Duration) -> f32 {
    (-elapsed.div_duration_f32(half_life)).exp2()
}
