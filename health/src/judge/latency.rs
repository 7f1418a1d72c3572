//! What answers have taught us about a link and the server behind it (rule 4).

use std::time::{Duration, Instant};

/// The most that a link can earn. It keeps a dead server's eviction under 15 s on any link.
pub(super) const LINK_PATIENCE_MAX: Duration = Duration::from_secs(11);
/// A new connection needs four round trips, and each may have to be repeated twice.
const FLOORS_OF_PATIENCE: u32 = 12;
const PEAKS_OF_PATIENCE: u32 = 3;
const PEAK_HALF_LIFE: Duration = Duration::from_secs(60);
/// An answer later than this is an outage, not jitter, and must not dull us for minutes.
const PEAK_MAX: Duration = Duration::from_secs(1);
/// More than a couple of retransmissions can explain.
const RISE_FLOORS: u32 = 8;
const RISE_MARGIN: Duration = Duration::from_millis(100);
const RISE_REMEMBERED_FOR_ANSWERS: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Latency {
    /// The quickest recent answer. It falls at once and rises slowly.
    pub(super) floor: Duration,
    /// The slowest recent answer, which is where jitter and loss show.
    peak: Duration,
    pub(super) last: Duration,
    measured_at: Instant,
    risen_for: u8,
}

impl Latency {
    pub(super) fn new(now: Instant, sample: Duration) -> Self {
        Self {
            floor: sample,
            peak: sample.min(PEAK_MAX),
            last: sample,
            measured_at: now,
            risen_for: 0,
        }
    }

    pub(super) fn add(&mut self, now: Instant, sample: Duration) {
        self.risen_for = if sample > self.floor * RISE_FLOORS + RISE_MARGIN {
            RISE_REMEMBERED_FOR_ANSWERS
        } else {
            self.risen_for.saturating_sub(1)
        };
        self.floor = sample.min(self.floor + sample.saturating_sub(self.floor) / 32);
        let half_lives = (now - self.measured_at).div_duration_f32(PEAK_HALF_LIFE);
        self.peak = self.peak.mul_f32((-half_lives).exp2()).max(sample.min(PEAK_MAX));
        (self.last, self.measured_at) = (sample, now);
    }

    /// How long a live server might be silent on this link.
    pub(super) fn patience(&self) -> Duration {
        (self.floor * FLOORS_OF_PATIENCE + self.peak * PEAKS_OF_PATIENCE).min(LINK_PATIENCE_MAX)
    }

    pub(super) fn has_risen(&self) -> bool {
        self.risen_for > 0
    }
}
