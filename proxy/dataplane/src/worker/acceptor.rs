//! Accepts clients from the plan's listeners, and backs off when `accept` fails.
//!
//! All workers wait on the same listeners, and for each client the kernel wakes the first worker
//! in the listener's wait queue. A worker that has accepted goes to the end of that queue, so the
//! workers take turns.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};

use super::backlog_watch::BacklogWatch;
use crate::counters::WorkerCounters;
use crate::driver::{Descriptor, Driver, Interest, Owner, Socket};
use crate::plan::{Mode, Plan, ServicePlan};
use crate::report::Report;
use crate::report_queue::ReportQueue;
use crate::shared::Client;
use crate::socket;

/// How long to stop accepting after running out of descriptors or memory.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// The most queued clients to reset on each listener when a back-off begins.
const REFUSALS_PER_BACKOFF: usize = 256;
/// A turn accepts one further client for this many events, so that a worker whose turns are long
/// still keeps up with new clients.
const EVENTS_PER_FURTHER_ACCEPT: usize = 8;
/// The most clients to take from one listener at a time.
const ACCEPT_BATCH_MAX: usize = 32;
/// This many workers watch the accept queues, so that one does even if the other is starved.
const BACKLOG_WATCHERS: usize = 2;

/// Keeps an accept armed on each listener. The driver delivers the clients as `Event::Accepted`.
pub(super) struct Acceptor<'a> {
    /// The keys are the ids of services.
    listeners: BTreeMap<u32, Vec<Listener>>,
    /// This is `AcceptOnce` if there are other workers to take turns with.
    interest: Interest,
    /// The service and the index of each listener that has delivered a client in this turn.
    used: Vec<(u32, u16)>,
    backlog_watch: Option<BacklogWatch>,
    /// When the back-off ends, if one is in force.
    resume_at: Option<Instant>,
    /// This is closed for a moment when descriptors run out, so that clients can still be refused.
    spare_descriptor: Option<OwnedFd>,
    reports: &'a ReportQueue,
    counters: &'a WorkerCounters,
}

struct Listener {
    fd: Arc<OwnedFd>,
    socket: Socket,
}

impl<'a> Acceptor<'a> {
    pub(super) fn new(
        worker_index: usize,
        worker_count: usize,
        reports: &'a ReportQueue,
        counters: &'a WorkerCounters,
        driver: &mut impl Driver,
    ) -> io::Result<Self> {
        let is_alone = worker_count == 1;
        let is_watcher = !is_alone && worker_index < BACKLOG_WATCHERS;
        Ok(Self {
            listeners: BTreeMap::new(),
            interest: if is_alone { Interest::Accept } else { Interest::AcceptOnce },
            used: Vec::new(),
            backlog_watch: if is_watcher { Some(BacklogWatch::new(driver)?) } else { None },
            resume_at: None,
            spare_descriptor: open_spare(),
            reports,
            counters,
        })
    }

    /// Accepts on the plan's listeners and on no others. Accepts on none during a back-off, or if
    /// the plan's mode is not `Serve`.
    pub(super) fn update_listeners(&mut self, plan: &Plan, driver: &mut impl Driver) {
        let is_accepting = self.resume_at.is_none() && plan.mode == Mode::Serve;
        let services = if is_accepting { plan.services.as_slice() } else { &[] };

        let mut unwanted = std::mem::take(&mut self.listeners);
        let mut changed = Vec::new();
        for service in services {
            if unwanted.get(&service.id).is_some_and(|listeners| are_same(listeners, service)) {
                self.listeners.extend(unwanted.remove_entry(&service.id));
            } else {
                changed.push(service);
            }
        }
        // epoll takes a descriptor only once, so all removals come before the additions.
        for listener in unwanted.into_values().flatten() {
            if let Some(watch) = &self.backlog_watch {
                watch.remove(&listener.fd);
            }
            driver.close(listener.socket);
        }
        for service in changed {
            self.add_listeners(service, driver);
        }
    }

    /// Notes that a listener has delivered a client. The caller must call `rejoin_wait_queue` in this turn.
    pub(super) fn note_accepted(&mut self, service: u32, index: u16) {
        if self.interest == Interest::AcceptOnce && !self.used.contains(&(service, index)) {
            self.used.push((service, index));
        }
    }

    pub(super) fn must_rejoin_wait_queue(&self) -> bool {
        !self.used.is_empty()
    }

    /// Joins the end of the wait queue of each listener that has delivered a client. Returns the
    /// further clients that a turn with this many events accepts.
    pub(super) fn rejoin_wait_queue(
        &mut self,
        events: usize,
        driver: &mut impl Driver,
    ) -> Vec<Client> {
        let further = (events / EVENTS_PER_FURTHER_ACCEPT).min(ACCEPT_BATCH_MAX);
        let mut clients = Vec::new();
        for (service, index) in self.used.drain(..) {
            // A client can arrive after its listener has left the plan.
            let Some(listeners) = self.listeners.get_mut(&service) else { continue };
            if usize::from(index) >= listeners.len() {
                continue;
            }
            let Listener { fd, socket } = listeners.remove(index.into());
            driver.close(socket);
            clients.extend(accept_queued(service, &fd).take(further));
            let listener = arm(fd, Owner::Listener { service, index }, self.interest, driver);
            listeners.insert(index.into(), listener);
        }
        clients
    }

    /// Handles the event of the backlog watch. Returns when to call `take_overlooked_clients`.
    pub(super) fn on_backlog(&mut self, driver: &mut impl Driver, now: Instant) -> Option<Instant> {
        Some(self.backlog_watch.as_mut()?.schedule_check(driver, now))
    }

    /// Accepts the clients that are still queued when the backlog watch's check is due.
    pub(super) fn take_overlooked_clients(
        &mut self,
        driver: &mut impl Driver,
        now: Instant,
    ) -> Vec<Client> {
        let mut clients = Vec::new();
        let Some(watch) = &mut self.backlog_watch else { return clients };
        for (service, index) in watch.check_if_due(driver, now) {
            let listeners = self.listeners.get(&service).map(Vec::as_slice).unwrap_or_default();
            if let Some(listener) = listeners.get(usize::from(index)) {
                clients.extend(accept_queued(service, &listener.fd).take(ACCEPT_BATCH_MAX));
            }
        }
        clients
    }

    /// Begins a back-off after `accept` failed, and returns when it ends. The caller must then
    /// call `update_listeners`, which stops the accepts.
    pub(super) fn back_off(&mut self, errno: Errno, now: Instant) -> Instant {
        self.reports.send(Report::Refusing(Some(errno)));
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
        let check_at = self.backlog_watch.as_ref().and_then(BacklogWatch::next_deadline);
        [self.resume_at, check_at].into_iter().flatten().min()
    }

    fn add_listeners(&mut self, service: &ServicePlan, driver: &mut impl Driver) {
        let mut listeners = Vec::new();
        for (index, fd) in (0..).zip(&service.listeners) {
            if let Some(watch) = &self.backlog_watch {
                watch.add(fd, service.id, index);
            }
            let owner = Owner::Listener { service: service.id, index };
            listeners.push(arm(Arc::clone(fd), owner, self.interest, driver));
        }
        self.listeners.insert(service.id, listeners);
    }

    /// Resets the clients in the accept queues. A client that is reset retries or goes elsewhere,
    /// whereas one that is left in the queue hangs.
    fn refuse_queued_clients(&mut self) {
        self.spare_descriptor = None;
        for (&service, listeners) in &self.listeners {
            for listener in listeners {
                for client in accept_queued(service, &listener.fd).take(REFUSALS_PER_BACKOFF) {
                    socket::send_reset(client.socket.as_fd());
                    self.counters.refused.add(1);
                }
            }
        }
        self.spare_descriptor = open_spare();
    }
}

fn are_same(listeners: &[Listener], service: &ServicePlan) -> bool {
    let ours = listeners.iter().map(|listener| Arc::as_ptr(&listener.fd));
    ours.eq(service.listeners.iter().map(Arc::as_ptr))
}

fn arm(fd: Arc<OwnedFd>, owner: Owner, interest: Interest, driver: &mut impl Driver) -> Listener {
    let socket = driver.add(Descriptor::Shared(Arc::clone(&fd)), owner);
    driver.arm(&socket, interest);
    Listener { fd, socket }
}

/// Accepts without the driver, until the queue is empty. It stops at an error too, which the
/// driver's own accept then meets and reports.
fn accept_queued(service: u32, listener: &OwnedFd) -> impl Iterator<Item = Client> {
    std::iter::from_fn(move || {
        let socket = accept_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC).ok()?;
        Some(Client { service, socket })
    })
}

fn open_spare() -> Option<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC).ok()
}
