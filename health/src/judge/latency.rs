//! What answers have taught us about a link and the server behind it (rule 4).

use std::time::{Duration, Instant};

/// The most that a link can earn. It keeps a dead server's eviction under 15 s on any link.
pub(super) const LINK_PATIENCE_MAX: Duration = Duration::from_secs(11);
/// A new connection needs four round trips, and each may have to be repeated twice.
const ROUND_TRIPS_OF_PATIENCE: u32 = 12;
const PEAKS_OF_PATIENCE: u32 = 3;
const PEAK_HALF_LIFE: Duration = Duration::from_secs(60);
/// An answer later than this is an outage, not jitter, and must not dull us for minutes.
const PEAK_MAX: Duration = Duration::from_secs(1);
/// Long enough that a server which stays slow counts as slowed for about a minute.
const FLOOR_HALF_LIFE: Duration = Duration::from_secs(600);
/// More than three retransmissions can explain on a slow link.
const RISE_FLOORS: u32 = 12;
const RISE_MARGIN: Duration = Duration::from_millis(100);
const RISE_REMEMBERED_FOR_ANSWERS: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Latency {
    /// Newest first.
    recent: [Duration; 3],
    /// What a rise is measured from. It falls at once and rises slowly.
    floor: Duration,
    /// The slowest recent answer, which is where jitter and loss show.
    peak: Duration,
    measured_at: Instant,
    risen_for: u8,
}

impl Latency {
    pub(super) fn new(now: Instant, sample: Duration) -> Self {
        let peak = sample.min(PEAK_MAX);
        Self { recent: [sample; 3], floor: sample, peak, measured_at: now, risen_for: 0 }
    }

    /// `overtaken`: a later probe has passed, so this one was held up by its stream, not the server.
    pub(super) fn add(&mut self, now: Instant, sample: Duration, overtaken: bool) {
        let elapsed = now - std::mem::replace(&mut self.measured_at, now);
        let kept = |half_life| (-elapsed.div_duration_f32(half_life)).exp2();
        self.peak = self.peak.mul_f32(kept(PEAK_HALF_LIFE)).max(sample.min(PEAK_MAX));
        if overtaken {
            return;
        }
        self.risen_for = if sample > self.floor * RISE_FLOORS + RISE_MARGIN {
            RISE_REMEMBERED_FOR_ANSWERS
        } else {
            self.risen_for.saturating_sub(1)
        };
        let rise = sample.saturating_sub(self.floor).mul_f32(1.0 - kept(FLOOR_HALF_LIFE));
        self.floor = sample.min(self.floor + rise);
        self.recent = [sample, self.recent[0], self.recent[1]];
    }

    pub(super) fn last(&self) -> Duration {
        self.recent[0]
    }

    /// What an exchange takes at present when nothing is lost.
    pub(super) fn round_trip(&self) -> Duration {
        self.recent.into_iter().fold(Duration::MAX, Duration::min)
    }

    /// How long a live server might be silent on this link.
    pub(super) fn patience(&self) -> Duration {
        (self.round_trip() * ROUND_TRIPS_OF_PATIENCE + self.peak * PEAKS_OF_PATIENCE)
            .min(LINK_PATIENCE_MAX)
    }

    pub(super) fn has_risen(&self) -> bool {
        self.risen_for > 0
    }
}
