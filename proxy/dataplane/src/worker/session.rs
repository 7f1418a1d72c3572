//! A connection from its successful dial to its end.

use std::time::Instant;

use super::flow_state::FlowState;
use super::response_wait::ResponseWait;
use super::routing_table::{BackendId, RoutingTable};
use crate::counters::ResetCause;
use crate::driver::{Driver, Leg, Owner, Socket};
use crate::migrated::MigratedHalf;
use crate::pipe_pool::PipePool;
use crate::plan::Route;
use crate::relay::{Relay, RelayIo};
use crate::table::Slot;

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
}

pub(super) struct Session {
    pub(super) relay: Relay,
    pub(super) response_wait: ResponseWait,
    pub(super) flow: FlowState,
    pub(super) began_at: Instant,
    /// Whether the last bytes came from the backend.
    pub(super) is_answered: bool,
    backend: BackendId,
    /// The backend's count of evictions when the session began.
    evictions: u32,
}

impl Session {
    pub(super) fn start(
        slot: Slot,
        established: Established,
        routing: &RoutingTable,
        io: &mut RelayIo<impl Driver>,
        now: Instant,
    ) -> Self {
        let Established { backend, legs, halves, has_responded } = established;
        io.driver.set_owner(&legs[Leg::Backend as usize], Owner::Leg { slot, leg: Leg::Backend });
        let mut response_wait = ResponseWait::default();
        if has_responded {
            response_wait.on_backend_bytes();
        }
        Self {
            relay: Relay::start(legs, halves, io),
            response_wait,
            flow: FlowState::default(),
            began_at: now,
            is_answered: false,
            backend,
            evictions: routing.route(backend).evictions,
        }
    }

    pub(super) fn backend(&self) -> BackendId {
        self.backend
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
        for socket in self.into_sockets(reset, routing, pipes) {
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
    ) -> [Socket; 2] {
        routing.release(self.backend);
        if let Some(cause) = reset {
            routing.count_reset(self.backend, cause);
        }
        self.relay.into_sockets(pipes)
    }
}
