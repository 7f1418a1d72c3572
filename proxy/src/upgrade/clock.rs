//! Passes an instant to another process, as a reading of the monotonic clock that both share. An
//! age would not do, because it would lose the time that its message spends in transit.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

pub(super) fn to_micros(instant: Instant) -> u64 {
    monotonic_time().saturating_sub(instant.elapsed()).as_micros() as u64
}

pub(super) fn from_micros(micros: u64) -> Instant {
    let now = Instant::now();
    let age = monotonic_time().saturating_sub(Duration::from_micros(micros));
    now.checked_sub(age).unwrap_or(now)
}

fn monotonic_time() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}
