//! Waiting on conditions.

use std::thread;
use std::time::{Duration, Instant};

/// The limit for something that should take a moment, on a machine that may be overloaded.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `attempt` gives a value. Panics, naming `what`, after `limit`.
#[track_caller]
pub fn wait_for<T>(what: &str, limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        // Read first, so that a test which was itself paused still gets a last attempt.
        let waited = start.elapsed();
        if let Some(value) = attempt() {
            return value;
        }
        assert!(waited < limit, "gave up after {limit:?} waiting for: {what}");
        thread::sleep((waited / 20).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}

/// Polls until `condition` holds. Panics, naming `what`, after `limit`.
#[track_caller]
pub fn wait_until(what: &str, limit: Duration, mut condition: impl FnMut() -> bool) {
    wait_for(what, limit, || condition().then_some(()));
}
