//! Finds the clients that are left in an accept queue because the kernel woke a starved worker.
//!
//! The kernel wakes one worker for each client. If that worker gets no CPU, the client would wait
//! until another client woke another worker. So when a client arrives, the watch checks the queues
//! a little later. It ignores further clients until then, and needs no timer while none arrive.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};

use crate::driver::{Descriptor, Driver, Interest, Owner, Socket};

const CHECK_DELAY: Duration = Duration::from_millis(100);
/// Any further listeners that have clients are found by the next check.
const LISTENERS_PER_CHECK: usize = 64;

pub(super) struct BacklogWatch {
    /// An epoll instance with every listener. It is readable while any of them has a client.
    listeners: Arc<OwnedFd>,
    state: State,
}

enum State {
    WaitingForClient(Socket),
    CheckAt(Instant),
}

impl BacklogWatch {
    pub(super) fn new(driver: &mut impl Driver) -> io::Result<Self> {
        let listeners = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        Ok(Self { state: wait_for_client(&listeners, driver), listeners })
    }

    /// If the kernel has no memory for this, the listener works and is only not watched.
    pub(super) fn add(&self, listener: &OwnedFd, service: u32, index: u16) {
        let data = EventData::new_u64((u64::from(service) << 16) | u64::from(index));
        let _ = epoll::add(&self.listeners, listener, data, EventFlags::IN);
    }

    pub(super) fn remove(&self, listener: &OwnedFd) {
        let _ = epoll::delete(&self.listeners, listener);
    }

    /// Stops waiting, now that a client has arrived. Returns when the check is due.
    pub(super) fn schedule_check(&mut self, driver: &mut impl Driver, now: Instant) -> Instant {
        let check_at = now + CHECK_DELAY;
        let previous = std::mem::replace(&mut self.state, State::CheckAt(check_at));
        if let State::WaitingForClient(socket) = previous {
            driver.close(socket);
        }
        check_at
    }

    /// If the check is due, returns the service and the index of each listener that has clients.
    pub(super) fn check_if_due(
        &mut self,
        driver: &mut impl Driver,
        now: Instant,
    ) -> Vec<(u32, u16)> {
        if self.next_deadline().is_none_or(|check_at| check_at > now) {
            return Vec::new();
        }
        self.state = wait_for_client(&self.listeners, driver);
        let mut events = Vec::with_capacity(LISTENERS_PER_CHECK);
        let no_wait = Timespec::default();
        // After an error the instance is still readable, which leads to another check.
        let _ = epoll::wait(&self.listeners, spare_capacity(&mut events), Some(&no_wait));
        let decode = |data: u64| ((data >> 16) as u32, data as u16);
        events.into_iter().map(|epoll::Event { data, .. }| decode(data.u64())).collect()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        match self.state {
            State::WaitingForClient(_) => None,
            State::CheckAt(check_at) => Some(check_at),
        }
    }
}

fn wait_for_client(listeners: &Arc<OwnedFd>, driver: &mut impl Driver) -> State {
    let socket = driver.add(Descriptor::Shared(Arc::clone(listeners)), Owner::Backlog);
    driver.arm(&socket, Interest::Readable);
    State::WaitingForClient(socket)
}
