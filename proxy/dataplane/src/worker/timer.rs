//! A worker's one kernel timer. Until it fires it is only ever moved earlier, so a busy worker
//! seldom makes a system call for it.

use std::io;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::driver::{Descriptor, Driver, Interest, Owner, Socket};

pub(super) struct Timer {
    timerfd: Socket,
    fires_at: Option<Instant>,
}

impl Timer {
    pub(super) fn new(driver: &mut impl Driver) -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let fd = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let timerfd = driver.add(Descriptor::Owned(fd), Owner::Timer);
        driver.arm(&timerfd, Interest::Readable);
        Ok(Self { timerfd, fires_at: None })
    }

    /// Makes the timer fire at `deadline`, unless it is already set to fire by then.
    pub(super) fn wake_by(&mut self, deadline: Instant, driver: &impl Driver) {
        if self.fires_at.is_some_and(|fires_at| fires_at <= deadline) {
            return;
        }
        self.fires_at = Some(deadline);
        // A delay of zero would disarm the timer.
        let delay = deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos() as _ };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(driver.fd(&self.timerfd), TimerfdTimerFlags::empty(), &setting)
            .expect("the timer and the delay are valid");
    }

    /// Clears the timer after it has fired. It remembers no later deadline, so the caller must set
    /// it again for the earliest one that remains.
    pub(super) fn acknowledge(&mut self, driver: &mut impl Driver) {
        let _ = rustix::io::read(driver.fd(&self.timerfd), &mut [0; 8]);
        self.fires_at = None;
        driver.arm(&self.timerfd, Interest::Readable);
    }
}
