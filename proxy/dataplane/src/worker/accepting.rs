//! Takes clients off the listeners and deals them out to the workers.
//!
//! Every worker accepts from the same sockets, and the kernel favours whichever is quickest. So
//! the one that accepts a client passes it to the one with the fewest.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};

use super::Worker;
use crate::choice::least_loaded;
use crate::driver::{Descriptor, Driver, Event, Owner, Socket, Wait};
use crate::plan::{Mode, Report};
use crate::pool::{CANARY_GREETING, Client, Mail};
use crate::socket;

/// How long to leave the listeners alone after running out of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const REFUSALS_PER_PAUSE: usize = 256;

pub(super) struct Listener {
    service: u32,
    fd: Arc<OwnedFd>,
    socket: Socket,
}

pub(super) fn spare_descriptor() -> Option<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC).ok()
}

impl<D: Driver> Worker<'_, D> {
    /// Accepts on the plan's listeners and on no others.
    pub(super) fn update_listeners(&mut self) {
        let plan = Arc::clone(&self.plan);
        let paused = self.resume_accepting_at.is_some() || plan.mode != Mode::Serve;
        let wanted = || {
            let services = plan.services.iter().filter(|_| !paused);
            services.flat_map(|service| service.listeners.iter().map(|fd| (service.id, fd)))
        };
        let is_unwanted = |open: &mut Listener| {
            !wanted().any(|(service, fd)| service == open.service && Arc::ptr_eq(fd, &open.fd))
        };
        for listener in self.listeners.extract_if(.., is_unwanted) {
            self.driver.close(listener.socket);
        }
        for (service, fd) in wanted() {
            if !self.listeners.iter().any(|open| Arc::ptr_eq(fd, &open.fd)) {
                let descriptor = Descriptor::Shared(Arc::clone(fd));
                let socket = self.driver.add(descriptor, Owner::Listener { service });
                self.driver.arm(&socket, Wait::Accept);
                self.listeners.push(Listener { service, fd: Arc::clone(fd), socket });
            }
        }
    }

    pub(super) fn on_listener_event(&mut self, service: u32, event: Event) {
        match event {
            Event::Accepted(socket) => self.deal(Client { service, socket }),
            Event::Failed(errno) => {
                self.report(Report::Refusing(Some(errno)));
                if matches!(errno, Errno::MFILE | Errno::NFILE) {
                    self.refuse_waiting_clients();
                }
                self.resume_accepting_at = Some(self.now + ACCEPT_PAUSE);
                self.wake_at(self.now + ACCEPT_PAUSE);
                self.update_listeners();
            }
            _ => {}
        }
    }

    /// A client that is reset tries again, or elsewhere. One left in the queue would just hang.
    fn refuse_waiting_clients(&mut self) {
        self.spare = None;
        for listener in &self.listeners {
            let waiting =
                std::iter::from_fn(|| accept_with(&listener.fd, SocketFlags::CLOEXEC).ok());
            waiting.take(REFUSALS_PER_PAUSE).for_each(|client| socket::abort(client.as_fd()));
        }
        self.spare = spare_descriptor();
    }

    pub(super) fn resume_accepting(&mut self) {
        if self.resume_accepting_at.take_if(|at| *at <= self.now).is_some() {
            self.update_listeners();
        }
    }

    fn deal(&mut self, client: Client) {
        if let Some(canary) = &*self.shared.canary.load()
            && rustix::net::getpeername(&client.socket) == Ok(Some((**canary).into()))
        {
            let _ = socket::send_small(client.socket.as_fd(), CANARY_GREETING);
            return;
        }
        let desks = &self.shared.desks;
        let load = |worker: usize| desks[worker].load.load(Relaxed);
        if (0..desks.len()).map(load).sum::<u32>() >= self.shared.settings.max_connections {
            socket::abort(client.socket.as_fd());
            return self.report(Report::Refusing(None));
        }
        let chosen = least_loaded(desks.len(), self.next_worker, load);
        self.next_worker = chosen + 1;
        let client = if chosen == self.index {
            client
        } else {
            desks[chosen].load.fetch_add(1, Relaxed);
            let Err(Mail::Client(returned)) = desks[chosen].clients.post(Mail::Client(client))
            else {
                return;
            };
            desks[chosen].load.fetch_sub(1, Relaxed);
            returned
        };
        self.desk.load.fetch_add(1, Relaxed);
        self.serve(client);
    }
}
