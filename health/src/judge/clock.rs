//! The time of one step, which also works out when the next step is needed.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Traffic is looked at, and a pause noticed, at least this often.
const STEP_INTERVAL_MAX: Duration = Duration::from_secs(1);

pub(super) struct Clock {
    pub(super) now: Instant,
    next: Cell<Instant>,
}

impl Clock {
    pub(super) fn new(now: Instant) -> Self {
        Self { now, next: Cell::new(now + STEP_INTERVAL_MAX) }
    }

    /// Every comparison with the time goes through here, so no deadline can be forgotten.
    pub(super) fn reached(&self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.next.set(self.next.get().min(deadline));
        }
        deadline <= self.now
    }

    pub(super) fn next(&self) -> Instant {
        self.next.get()
    }
}
