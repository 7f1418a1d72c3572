//! A connection from its successful dial to its end.

use std::time::{Duration, Instant};

use super::flow_state::FlowState;
use super::response_wait::ResponseWait;
use super::routing_table::{BackendId, RoutingTable};
use crate::counters::ResetCause;
use crate::driver::{Driver, Leg, Owner, Socket};
use crate::migrated::MigratedHalf;
use crate::pipe_pool::PipePool;
use crate::plan::Route;
use crate::record::ConnectionRecord;
use crate::relay::{Relay, RelayIo};
use crate::table::Slot;
use crate::{socket, sys};

/// What a session starts from, after a dial or a migration.
pub(super) struct Established {
    /// The backend, already acquired in the routing table. The session releases it.
    pub(super) backend: BackendId,
    /// The sockets, indexed by [`Leg`].
    pub(super) legs: [Socket; 2],
    /// The bytes in flight, indexed by the [`Leg`] that they were read from.
    pub(super) halves: [MigratedHalf; 2],
    /// Whether the backend counts as having sent bytes on this connection already.
    pub(super) has_responded: bool,
    /// When the client was accepted.
    pub(super) accepted_at: Instant,
    /// The bytes read so far from each [`Leg`], which the backend's totals include already.
    pub(super) bytes: [u64; 2],
}

pub(super) struct Session {
    pub(super) relay: Relay,
    pub(super) response_wait: ResponseWait,
    pub(super) flow: FlowState,
    /// Whether the last bytes came from the backend.
    pub(super) is_answered: bool,
    backend: BackendId,
    /// The backend's count of evictions when the session began.
    evictions: u32,
    /// When the client was accepted, which may have been in an earlier process.
    accepted_at: Instant,
    /// How many of the relay's bytes the backend's totals include.
    bytes_in_totals: [u64; 2],
}

impl Session {
    pub(super) fn start(
        slot: Slot,
        established: Established,
        routing: &RoutingTable,
        io: &mut RelayIo<impl Driver>,
    ) -> Self {
        let Established { backend, legs, halves, has_responded, accepted_at, bytes } = established;
        io.driver.set_owner(&legs[Leg::Backend as usize], Owner::Leg { slot, leg: Leg::Backend });
        let mut response_wait = ResponseWait::default();
        if has_responded {
            response_wait.on_backend_bytes();
        }
        let mut relay = Relay::start(legs, halves, io);
        relay.bytes = bytes;
        Self {
            relay,
            response_wait,
            flow: FlowState::default(),
            is_answered: false,
            backend,
            evictions: routing.route(backend).evictions,
            accepted_at,
            bytes_in_totals: bytes,
        }
    }

    pub(super) fn backend(&self) -> BackendId {
        self.backend
    }

    pub(super) fn accepted_at(&self) -> Instant {
        self.accepted_at
    }

    pub(super) fn record(
        &self,
        routing: &RoutingTable,
        driver: &impl Driver,
        now: Instant,
    ) -> ConnectionRecord {
        ConnectionRecord {
            client: socket::peer_address(driver.fd(self.relay.socket(Leg::Client))),
            backend: Some(routing.route(self.backend).backend.address),
            age: now.saturating_duration_since(self.accepted_at),
            bytes: self.relay.bytes,
        }
    }

    /// Returns the time since either leg sent or received a byte.
    ///
    /// The kernel keeps that time for each socket. So it costs a message nothing, outlives a
    /// migration, and includes the bytes that a slow reader takes from the socket's send queue.
    pub(super) fn idle_time(&self, driver: &impl Driver) -> Option<Duration> {
        let of_leg = |leg| sys::tcp_state(driver.fd(self.relay.socket(leg))).ok();
        Some(of_leg(Leg::Client)?.idle_for.min(of_leg(Leg::Backend)?.idle_for))
    }

    /// Adds the bytes that were read since the last call to the backend's totals.
    pub(super) fn update_totals(&mut self, routing: &RoutingTable) {
        let counters = routing.backend_counters(self.backend);
        for leg in [Leg::Client as usize, Leg::Backend as usize] {
            counters.bytes[leg].add((self.relay.bytes[leg] - self.bytes_in_totals[leg]) as usize);
        }
        self.bytes_in_totals = self.relay.bytes;
    }

    /// Returns whether the backend, whose route this is, has been evicted since the session began.
    pub(super) fn is_evicted(&self, route: &Route) -> bool {
        self.evictions != route.evictions
    }

    pub(super) fn on_backend_bytes(&mut self, routing: &RoutingTable, now: Instant) {
        self.response_wait.on_backend_bytes();
        self.flow.on_backend_bytes();
        self.is_answered = true;
        routing.note_received(self.backend, now);
    }

    /// Ends the session and closes both legs, with a RST if `reset` gives a cause for one.
    pub(super) fn close(
        self,
        reset: Option<ResetCause>,
        routing: &mut RoutingTable,
        pipes: &mut PipePool,
        driver: &mut impl Driver,
    ) {
        for socket in self.into_sockets(reset, routing, pipes, driver) {
            if reset.is_some() {
                driver.reset(socket);
            } else {
                driver.close(socket);
            }
        }
    }

    /// Ends the session and returns its legs, still open. Unsent bytes are dropped. If the caller
    /// is going to reset the legs, it passes the cause in `reset` to have it counted.
    pub(super) fn into_sockets(
        self,
        reset: Option<ResetCause>,
        routing: &mut RoutingTable,
        pipes: &mut PipePool,
        driver: &impl Driver,
    ) -> [Socket; 2] {
        if let Some(cause) = reset {
            routing.count_reset(self.backend, cause);
        }
        if let Some(service) = routing.service(routing.service_of(self.backend))
            && let Some(access_log) = &service.connections.access_log
        {
            let now = Instant::now();
            access_log.add(self.record(routing, driver, now), reset, now);
        }
        self.leave_worker(routing, pipes)
    }

    /// Returns the legs of a session that this worker no longer has, though another may carry it on.
    pub(super) fn leave_worker(
        mut self,
        routing: &mut RoutingTable,
        pipes: &mut PipePool,
    ) -> [Socket; 2] {
        self.update_totals(routing);
        routing.release(self.backend);
        self.relay.into_sockets(pipes)
    }
}
