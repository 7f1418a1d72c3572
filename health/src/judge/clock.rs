//! The time of one step, and the deadline for the next step.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// The judge steps at least this often, to read the traffic counters and to detect a pause.
const STEP_INTERVAL_MAX: Duration = Duration::from_secs(1);

pub(super) struct Clock {
    pub(super) now: Instant,
    next_deadline: Cell<Instant>,
}

impl Clock {
    pub(super) fn new(now: Instant) -> Self {
        Self { now, next_deadline: Cell::new(now + STEP_INTERVAL_MAX) }
    }

    /// Returns whether `deadline` has come. If it has not, a step is scheduled for it.
    ///
    /// Every decision that waits for a time uses this, so no timer can be forgotten.
    pub(super) fn has_reached(&self, deadline: Instant) -> bool {
        if deadline <= self.now {
            return true;
        }
        self.wake_at(deadline);
        false
    }

    /// Schedules a step for `deadline`, if that is in the future.
    pub(super) fn wake_at(&self, deadline: Instant) {
        if self.now < deadline && deadline < self.next_deadline.get() {
            self.next_deadline.set(deadline);
        }
    }

    pub(super) fn next_deadline(&self) -> Instant {
        self.next_deadline.get()
    }
}
