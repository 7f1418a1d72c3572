//! Resets the connections of evicted backends and those of planned moves, a bounded number in each
//! turn.
//!
//! A client cannot reconnect until it gets its RST, whereas nobody is waiting for the backend's.
//! So every client is reset first, and the backend legs and the descriptors are dealt with after.

use std::sync::Arc;
use std::time::Instant;

use super::connection_table::ConnectionTable;
use super::mover::Mover;
use super::routing_table::{BackendId, RoutingTable};
use crate::counters::ResetCause;
use crate::driver::{Driver, Owner, Socket};
use crate::move_request::MoveRequest;
use crate::pipe_pool::PipePool;
use crate::socket;
use crate::table::Slot;

/// The most connections to reset or close before the worker returns to its other traffic.
const EVICTIONS_PER_TURN: usize = 64;

#[derive(Default)]
pub(super) struct Evictor {
    /// The backends that may still have evicted sessions.
    backends: Vec<BackendId>,
    mover: Mover,
    pending_close: Vec<PendingClose>,
}

/// The legs of an evicted connection whose client has had its RST.
struct PendingClose {
    client: Socket,
    backend: Socket,
}

impl Evictor {
    /// Tells the evictor that the plan has raised these backends' counts of evictions.
    pub(super) fn activate(&mut self, backends: Vec<BackendId>) {
        self.backends.extend(backends);
    }

    pub(super) fn start_moves(
        &mut self,
        request: Arc<MoveRequest>,
        connections: &ConnectionTable,
        routing: &RoutingTable,
    ) {
        self.mover.start(request, connections, routing);
    }

    pub(super) fn is_active(&self) -> bool {
        !self.backends.is_empty() || self.mover.is_active() || !self.pending_close.is_empty()
    }

    /// Does one turn's share of the work.
    pub(super) fn evict_batch(
        &mut self,
        connections: &mut ConnectionTable,
        routing: &mut RoutingTable,
        pipes: &mut PipePool,
        driver: &mut impl Driver,
        now: Instant,
    ) {
        for evicted in 0..EVICTIONS_PER_TURN {
            let (slot, cause) = if let Some(slot) = self.next_to_evict(connections, routing) {
                (slot, ResetCause::Evicted)
            } else if self.mover.is_active() {
                let Some(to_move) = self.mover.visit_next(connections, routing, driver, now) else {
                    continue;
                };
                to_move
            } else {
                self.close_pending(EVICTIONS_PER_TURN - evicted, driver);
                return;
            };
            let session = connections.take_session(slot);
            let [client, backend] = session.into_sockets(Some(cause), routing, pipes, driver);
            socket::send_reset(driver.fd(&client));
            driver.set_owner(&client, Owner::PendingClose);
            driver.set_owner(&backend, Owner::PendingClose);
            self.pending_close.push(PendingClose { client, backend });
            connections.free(slot);
        }
    }

    /// Finishes up to `max_count` evicted connections: resets the backend, and closes both legs.
    pub(super) fn close_pending(&mut self, max_count: usize, driver: &mut impl Driver) {
        let start = self.pending_close.len().saturating_sub(max_count);
        for PendingClose { client, backend } in self.pending_close.drain(start..) {
            driver.close(client);
            driver.reset(backend);
        }
    }

    #[cfg(test)]
    pub(super) fn has_pending_close(&self) -> bool {
        !self.pending_close.is_empty()
    }

    /// Looks only at a backend's oldest session: if that one began after the last eviction, so did
    /// all the others. A backend that has been forgotten meanwhile has no session.
    fn next_to_evict(
        &mut self,
        connections: &ConnectionTable,
        routing: &RoutingTable,
    ) -> Option<Slot> {
        while let Some(&backend) = self.backends.last() {
            if let Some((slot, session)) = connections.oldest_session(backend)
                && session.is_evicted(routing.route(backend))
            {
                return Some(slot);
            }
            self.backends.pop();
        }
        None
    }
}
