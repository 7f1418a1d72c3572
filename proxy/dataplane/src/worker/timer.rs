//! A worker's one kernel timer. It is only ever moved earlier, so busy turns never touch it.

use std::io;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::driver::{Descriptor, Driver, Owner, Socket, Wait};

pub(super) struct Timer {
    fd: Socket,
    set_for: Option<Instant>,
}

impl Timer {
    pub(super) fn new(driver: &mut impl Driver) -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let fd = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let fd = driver.add(Descriptor::Own(fd), Owner::Timer);
        driver.arm(&fd, Wait::Readable);
        Ok(Self { fd, set_for: None })
    }

    pub(super) fn wake_by(&mut self, when: Instant, driver: &impl Driver) {
        if self.set_for.is_some_and(|set_for| set_for <= when) {
            return;
        }
        self.set_for = Some(when);
        // Zero would disarm it.
        let delay = when.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos() as _ };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(driver.fd(&self.fd), TimerfdTimerFlags::empty(), &setting)
            .expect("the timer and the delay are valid");
    }

    /// After this the caller sets the timer again for whatever is still to come.
    pub(super) fn acknowledge(&mut self, driver: &mut impl Driver) {
        let _ = rustix::io::read(driver.fd(&self.fd), &mut [0; 8]);
        self.set_for = None;
        driver.arm(&self.fd, Wait::Readable);
    }
}
