//! Accepts clients from the plan's listeners, and backs off when `accept` fails.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};

use crate::driver::{Descriptor, Driver, Interest, Owner, Socket};
use crate::message_queue::MessageQueue;
use crate::plan::{Mode, Plan, ServicePlan};
use crate::report::Report;
use crate::socket;

/// How long to stop accepting after running out of descriptors or memory.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// The most queued clients to reset on each listener when a back-off begins.
const REFUSALS_PER_BACKOFF: usize = 256;

/// Keeps an accept armed on each listener. The driver delivers the clients as `Event::Accepted`.
pub(super) struct Acceptor<'a> {
    listeners: Vec<Listener>,
    /// When the back-off ends, if one is in force.
    resume_at: Option<Instant>,
    /// This is closed for a moment when descriptors run out, so that clients can still be refused.
    spare_descriptor: Option<OwnedFd>,
    reports: &'a MessageQueue<Report>,
}

struct Listener {
    service: u32,
    fd: Arc<OwnedFd>,
    socket: Socket,
}

impl Listener {
    fn belongs_to(&self, service: &ServicePlan) -> bool {
        service.id == self.service && service.listeners.iter().any(|fd| Arc::ptr_eq(fd, &self.fd))
    }
}

impl<'a> Acceptor<'a> {
    pub(super) fn new(reports: &'a MessageQueue<Report>) -> Self {
        Self { listeners: Vec::new(), resume_at: None, spare_descriptor: open_spare(), reports }
    }

    /// Accepts on the plan's listeners and on no others. Accepts on none during a back-off, or if
    /// the plan's mode is not `Serve`.
    pub(super) fn update_listeners(&mut self, plan: &Plan, driver: &mut impl Driver) {
        let is_accepting = self.resume_at.is_none() && plan.mode == Mode::Serve;
        let services = if is_accepting { plan.services.as_slice() } else { &[] };

        let is_unwanted =
            |listener: &mut Listener| !services.iter().any(|service| listener.belongs_to(service));
        for listener in self.listeners.extract_if(.., is_unwanted) {
            driver.close(listener.socket);
        }
        for service in services {
            for fd in &service.listeners {
                if !self.listeners.iter().any(|listener| Arc::ptr_eq(fd, &listener.fd)) {
                    self.add_listener(service.id, fd, driver);
                }
            }
        }
    }

    /// Begins a back-off after `accept` failed, and returns when it ends. The caller must then
    /// call `update_listeners`, which stops the accepts.
    pub(super) fn back_off(&mut self, errno: Errno, now: Instant) -> Instant {
        let _ = self.reports.try_send(Report::Refusing(Some(errno)));
        if matches!(errno, Errno::MFILE | Errno::NFILE) {
            self.refuse_queued_clients();
        }
        let resume_at = now + ACCEPT_BACKOFF;
        self.resume_at = Some(resume_at);
        resume_at
    }

    pub(super) fn resume_if_due(&mut self, plan: &Plan, driver: &mut impl Driver, now: Instant) {
        if self.resume_at.is_some_and(|resume_at| resume_at <= now) {
            self.resume_at = None;
            self.update_listeners(plan, driver);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.resume_at
    }

    fn add_listener(&mut self, service: u32, fd: &Arc<OwnedFd>, driver: &mut impl Driver) {
        let socket = driver.add(Descriptor::Shared(Arc::clone(fd)), Owner::Listener { service });
        driver.arm(&socket, Interest::Accept);
        self.listeners.push(Listener { service, fd: Arc::clone(fd), socket });
    }

    /// Resets the clients in the accept queues. A client that is reset retries or goes elsewhere,
    /// whereas one that is left in the queue hangs.
    fn refuse_queued_clients(&mut self) {
        self.spare_descriptor = None;
        for listener in &self.listeners {
            for _ in 0..REFUSALS_PER_BACKOFF {
                let Ok(client) = accept_with(&listener.fd, SocketFlags::CLOEXEC) else { break };
                socket::send_reset(client.as_fd());
            }
        }
        self.spare_descriptor = open_spare();
    }
}

fn open_spare() -> Option<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC).ok()
}
