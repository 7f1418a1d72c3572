//! When a timed order ends. No clock may make it last longer than was asked.
//!
//! Within one boot it runs on the time since the boot, which nobody can set. Only the wall clock
//! spans a reboot, so that is used then, unless it is plainly wrong.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use hawser_health::AdminState;
use hawser_net::Address;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

static BOOT_ID: LazyLock<Option<String>> = LazyLock::new(|| {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().to_owned())
});

/// One reading of the host's clocks.
#[derive(Clone)]
pub(super) struct Clocks {
    /// The time since 1970.
    wall: Duration,
    /// The time since the boot, including any time in which the host was suspended.
    uptime: Duration,
    boot_id: Option<String>,
}

impl Clocks {
    pub(super) fn read() -> Self {
        Self {
            wall: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            uptime: clock_gettime(ClockId::Boottime).try_into().unwrap_or_default(),
            boot_id: BOOT_ID.clone(),
        }
    }
}

/// This is also its form in the file and in an upgrade, so fields may only be added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TimedOrder {
    pub(crate) backend: Address,
    pub(crate) state: AdminState,
    length: Duration,
    /// By the wall clock, as the time since 1970.
    given_at: Duration,
    /// The boot to which `ends_at_uptime` applies.
    boot_id: Option<String>,
    ends_at_uptime: Duration,
    /// It was given before this boot, so `ends_at_uptime` is only as good as the wall clock was.
    has_rebooted: bool,
}

/// The wall clock says that the host booted before an order was given, although it booted after.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ClockWentBack;

impl TimedOrder {
    pub(crate) const LENGTH_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

    pub(super) fn new(backend: Address, state: AdminState, length: Duration, now: &Clocks) -> Self {
        Self {
            backend,
            state,
            length,
            given_at: now.wall,
            boot_id: now.boot_id.clone(),
            ends_at_uptime: now.uptime.saturating_add(length),
            has_rebooted: false,
        }
    }

    /// Adapts an order from the file to the present boot. It may have expired.
    pub(super) fn resume(mut self, now: &Clocks) -> Result<Self, ClockWentBack> {
        // A file that was damaged or edited must not hold a backend out for good.
        self.length = self.length.min(Self::LENGTH_MAX);
        let latest_end = now.uptime + self.length;
        if self.boot_id.is_some() && self.boot_id == now.boot_id {
            self.ends_at_uptime = self.ends_at_uptime.min(latest_end);
            return Ok(self);
        }
        // There is then no telling how long the host was off, so the order may be long over.
        if now.wall.saturating_sub(now.uptime) < self.given_at {
            return Err(ClockWentBack);
        }
        self.boot_id.clone_from(&now.boot_id);
        self.ends_at_uptime = now.uptime + self.remaining_by_wall_clock(now);
        self.has_rebooted = true;
        Ok(self)
    }

    /// Returns zero once it has expired.
    pub(super) fn remaining(&self, now: &Clocks) -> Duration {
        let remaining = self.ends_at_uptime.saturating_sub(now.uptime);
        if self.has_rebooted {
            // A clock that stood still while the host was off catches up when it is set.
            return remaining.min(self.remaining_by_wall_clock(now));
        }
        remaining
    }

    fn remaining_by_wall_clock(&self, now: &Clocks) -> Duration {
        self.length.saturating_sub(now.wall.saturating_sub(self.given_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIVEN_AT: u64 = 1_800_000_000;

    fn clocks(boot: &str, uptime: u64, wall: u64) -> Clocks {
        Clocks {
            wall: Duration::from_secs(wall),
            uptime: Duration::from_secs(uptime),
            boot_id: Some(boot.to_owned()),
        }
    }

    /// An order for 600 s, given 1,000 s after the first boot.
    fn order() -> TimedOrder {
        let backend = Address::Ip("10.0.0.1:6443".parse().unwrap());
        let now = clocks("first", 1_000, GIVEN_AT);
        TimedOrder::new(backend, AdminState::Drained, Duration::from_secs(600), &now)
    }

    #[test]
    fn within_one_boot_the_wall_clock_does_not_matter() {
        for wall in [0, GIVEN_AT - 86_400, GIVEN_AT + 100, GIVEN_AT + 86_400] {
            let restart = clocks("first", 1_100, wall);
            let order = order().resume(&restart).unwrap();
            assert_eq!(order.remaining(&restart).as_secs(), 500);
            assert_eq!(order.remaining(&clocks("first", 1_600, wall)), Duration::ZERO);
        }
    }

    #[test]
    fn the_time_in_which_the_host_was_off_counts() {
        for (since_given, remaining) in [(200, 400), (600, 0), (86_400, 0)] {
            let boot = clocks("second", 30, GIVEN_AT + since_given);
            assert_eq!(order().resume(&boot).unwrap().remaining(&boot).as_secs(), remaining);
        }
    }

    #[test]
    fn a_reboot_into_the_past_ends_the_order() {
        for wall in [30, GIVEN_AT - 1, GIVEN_AT + 29] {
            assert_eq!(order().resume(&clocks("second", 30, wall)), Err(ClockWentBack));
        }
    }

    #[test]
    fn after_a_reboot_a_jump_can_shorten_the_order_and_cannot_lengthen_it() {
        let order = order().resume(&clocks("second", 30, GIVEN_AT + 200)).unwrap();
        assert_eq!(order.remaining(&clocks("second", 40, GIVEN_AT + 3_600)), Duration::ZERO);

        let restart = clocks("second", 330, GIVEN_AT + 1);
        assert_eq!(order.resume(&restart).unwrap().remaining(&restart).as_secs(), 100);
    }

    #[test]
    fn absurd_times_in_a_file_are_bounded() {
        let order = TimedOrder { length: Duration::MAX, ends_at_uptime: Duration::MAX, ..order() };
        for now in [clocks("first", 1_000, GIVEN_AT), clocks("second", 0, GIVEN_AT)] {
            assert_eq!(order.clone().resume(&now).unwrap().remaining(&now), TimedOrder::LENGTH_MAX);
        }
    }
}
