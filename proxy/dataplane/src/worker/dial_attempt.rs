//! One attempt to reach one backend: a TCP connect, then the handshake with the egress proxy if
//! there is one, and then the PROXY protocol's header if the backend expects one.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hawser_net::Eligibility;
use hawser_net::dial::ProxyProtocol;
use hawser_net::egress::{Handshake, Step};
use rustix::io::Errno;

use super::routing_table::BackendId;
use crate::driver::{Descriptor, Driver, Event, Interest, Owner, Socket};
use crate::plan::Route;
use crate::report::DialError;
use crate::socket;

/// How long an attempt runs before the next backend is dialled in parallel. Twice the backend's
/// round trip is added to it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

pub(super) struct Attempt {
    socket: Socket,
    backend: BackendId,
    /// The backend's count of evictions when the attempt began.
    evictions: u32,
    slow_at: Instant,
    is_proxied: bool,
    /// This is set once the TCP connection to the egress proxy is open.
    handshake: Option<Box<Handshake>>,
}

pub(super) enum AttemptStatus {
    Pending,
    /// The backend is reached. `early_bytes` came from it together with the proxy's last reply.
    Connected {
        early_bytes: Vec<u8>,
    },
}

impl Attempt {
    /// Takes over `fd`, whose connect has begun.
    pub(super) fn start(
        fd: OwnedFd,
        backend: BackendId,
        route: &Route,
        owner: Owner,
        driver: &mut impl Driver,
        now: Instant,
    ) -> Self {
        let socket = driver.add(Descriptor::Owned(fd), owner);
        driver.arm(&socket, Interest::Connected);
        Self {
            socket,
            backend,
            evictions: route.evictions,
            slow_at: now + ATTEMPT_DELAY + route.round_trip * 2,
            is_proxied: route.target.proxy.is_some(),
            handshake: None,
        }
    }

    pub(super) fn backend(&self) -> BackendId {
        self.backend
    }

    /// Returns the time from which the attempt counts as slow.
    pub(super) fn slow_at(&self) -> Instant {
        self.slow_at
    }

    pub(super) fn is_slow(&self, now: Instant) -> bool {
        self.slow_at <= now
    }

    /// Returns the error to record if the attempt is ended for taking too long.
    pub(super) fn timeout_error(&self) -> DialError {
        if self.handshake.is_some() {
            DialError::TunnelTimeout
        } else {
            DialError::Socket(Errno::TIMEDOUT)
        }
    }

    pub(super) fn into_socket(self) -> Socket {
        self.socket
    }

    /// Handles an event on the attempt's socket. `route` is the backend's current route.
    pub(super) fn on_event(
        &mut self,
        event: &Event,
        route: &Route,
        driver: &mut impl Driver,
    ) -> Result<AttemptStatus, DialError> {
        let fd = driver.fd(&self.socket);
        match event {
            Event::ErrorPending => return Err(DialError::Socket(socket::take_error(fd))),
            Event::Failed(errno) => return Err(DialError::Socket(*errno)),
            _ => {}
        }
        if self.is_outdated(route) {
            return Err(DialError::Cancelled);
        }
        let received = driver.received();
        match self.next_step(route, received)? {
            Step::Open { surplus } => {
                let early_bytes = received[received.len() - surplus..].to_vec();
                return Ok(AttemptStatus::Connected { early_bytes });
            }
            Step::Send(bytes) => socket::send_small(fd, &bytes).map_err(DialError::Socket)?,
            Step::Receive => {}
        }
        driver.arm(&self.socket, Interest::Receive);
        Ok(AttemptStatus::Pending)
    }

    /// Tells the backend, which the attempt has reached, who `client` is.
    pub(super) fn send_header(
        &self,
        version: ProxyProtocol,
        client: &Socket,
        driver: &impl Driver,
    ) -> Result<(), DialError> {
        let client = driver.fd(client);
        // A header without the client's address would pass the client off as this host.
        let (from, to) = socket::peer_address(client)
            .zip(socket::local_address(client))
            .ok_or(DialError::Cancelled)?;
        socket::send_small(driver.fd(&self.socket), &version.header(from, to))
            .map_err(DialError::Socket)
    }

    /// Returns whether, since the attempt began, the backend has been evicted or excluded, or has
    /// gained or lost an egress proxy.
    fn is_outdated(&self, route: &Route) -> bool {
        route.evictions != self.evictions
            || route.eligibility == Eligibility::Excluded
            || route.target.proxy.is_some() != self.is_proxied
    }

    fn next_step(&mut self, route: &Route, received: &[u8]) -> Result<Step, DialError> {
        if let Some(handshake) = &mut self.handshake {
            return handshake.feed(received).map_err(DialError::Tunnel);
        }
        let Some(proxy) = &route.target.proxy else { return Ok(Step::Open { surplus: 0 }) };
        let (handshake, greeting) = Handshake::begin(Arc::clone(proxy), route.backend.address);
        self.handshake = Some(Box::new(handshake));
        Ok(Step::Send(greeting))
    }
}
