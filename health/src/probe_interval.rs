//! `--probe-interval`, with which everything that is sent periodically to a backend scales.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The bounds keep every scaled time within what timers and socket options accept.
const RANGE: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(60);

/// The interval of the heartbeat of a backend in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProbeInterval(Duration);

impl ProbeInterval {
    pub(crate) const DEFAULT: Self = Self(Duration::from_secs(1));

    pub(crate) fn new(interval: Duration) -> Self {
        Self(interval.clamp(*RANGE.start(), *RANGE.end()))
    }

    /// Converts a period that is given for the default interval.
    pub(crate) fn scale(self, period: Duration) -> Duration {
        period.mul_f64(self.0.div_duration_f64(Self::DEFAULT.0))
    }

    /// Returns the interval to use while a decision waits for the result. A long interval saves
    /// traffic while all is well, and must not slow down the reaction to trouble.
    pub(crate) fn urgent(self) -> Self {
        self.min(Self::DEFAULT)
    }
}
