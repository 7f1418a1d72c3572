//! Limits the wait for a write that may block for good.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// Runs `work` on a new thread, and returns whether it finished within `timeout`.
pub(super) fn run_with_timeout(timeout: Duration, work: impl FnOnce() + Send + 'static) -> bool {
    let (done, finished) = mpsc::sync_channel(1);
    let spawned = thread::Builder::new().spawn(move || {
        work();
        let _ = done.send(());
    });
    spawned.is_ok() && finished.recv_timeout(timeout).is_ok()
}
