//! How often a service with many backends takes a step.
//!
//! A step looks at every backend, and each backend's probes call for a few steps a second. Without
//! a limit on their rate, the work for one backend would grow with the number of the others.

use std::time::Duration;

/// A service with up to this many backends takes a step for every input and every timer.
const UNPACED_BACKENDS_MAX: usize = 8;
const SPACING_PER_BACKEND: Duration = Duration::from_millis(1);
const SPACING_MAX: Duration = Duration::from_millis(50);
/// A decision is late by no more than this part of `--failover-after`.
const STEPS_IN_FAILOVER: u32 = 20;

/// Returns the least time from one step to the next.
pub(super) fn step_spacing(backends: usize, failover_after: Duration) -> Duration {
    if backends <= UNPACED_BACKENDS_MAX {
        return Duration::ZERO;
    }
    let backends = u32::try_from(backends).unwrap_or(u32::MAX);
    (SPACING_PER_BACKEND * backends).min(SPACING_MAX).min(failover_after / STEPS_IN_FAILOVER)
}
