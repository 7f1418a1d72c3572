//! Waiting on conditions.

use std::thread;
use std::time::{Duration, Instant};

/// The default timeout. It is for things that should take a moment, on a machine that may be
/// overloaded.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// Polls until `attempt` returns a value. After `timeout` it panics with a message that names
/// `what`.
#[track_caller]
pub fn wait_for<T>(what: &str, timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        // The clock is read before the attempt, so that a test which was itself paused still gets a
        // last attempt.
        let waited = start.elapsed();
        if let Some(value) = attempt() {
            return value;
        }
        assert!(waited < timeout, "gave up after {timeout:?} waiting for: {what}");
        thread::sleep((waited / 20).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}

/// Polls until `condition` holds. After `timeout` it panics with a message that names `what`.
#[track_caller]
pub fn wait_until(what: &str, timeout: Duration, mut condition: impl FnMut() -> bool) {
    wait_for(what, timeout, || condition().then_some(()));
}
