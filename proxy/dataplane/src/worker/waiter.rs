//! Waits for a worker's next events, by polling or by sleeping as [`BusyPoll`] decides.

use std::io;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::busy_poll::BusyPoll;
use crate::counters::WorkerCounters;
use crate::driver::{Driver, PollMode};

/// Collects the events for one turn, and returns only when there may be some.
pub(super) fn wait(
    policy: &mut BusyPoll,
    driver: &mut impl Driver,
    counters: &WorkerCounters,
) -> io::Result<()> {
    if let Some(limit) = policy.poll_limit() {
        if driver.try_poll()? {
            return Ok(());
        }
        let has_found_event = poll_for(limit, driver)?;
        policy.on_poll(has_found_event);
        counters.busy_polls.add(1);
        if has_found_event {
            return Ok(());
        }
    }
    let asleep_at = Instant::now();
    if policy.wants_sleep_measured() {
        let before = thread_cpu_time();
        driver.poll(PollMode::Wait)?;
        policy.on_sleep_measured(thread_cpu_time().saturating_sub(before));
    } else {
        driver.poll(PollMode::Wait)?;
    }
    policy.on_wake(asleep_at, Instant::now());
    Ok(())
}

/// The limit is in real time, so a poll fails if another thread takes the core for that long.
fn poll_for(limit: Duration, driver: &mut impl Driver) -> io::Result<bool> {
    let deadline = Instant::now() + limit;
    while Instant::now() < deadline {
        if driver.try_poll()? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
