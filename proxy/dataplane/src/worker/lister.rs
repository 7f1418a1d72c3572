//! Collects the worker's open connections for an operator, a bounded number in each turn.

use std::time::Instant;

use super::connection_table::{Connection, ConnectionTable};
use super::routing_table::RoutingTable;
use crate::driver::Driver;
use crate::listing::ListingReply;
use crate::record::OpenConnection;
use crate::shared::WorkerHandle;
use crate::table::Slot;

/// The most connections to visit before the worker returns to its other traffic. Each takes three
/// system calls.
const VISITS_PER_TURN: usize = 64;

pub(super) struct Lister<'a> {
    worker: &'a WorkerHandle,
    /// Further requests wait in the worker's queue until this one is answered.
    request: Option<Request>,
}

struct Request {
    /// These may have been freed or reused since the request was taken.
    unvisited: Vec<Slot>,
    found: Vec<OpenConnection>,
    reply: ListingReply,
}

impl<'a> Lister<'a> {
    pub(super) fn new(worker: &'a WorkerHandle) -> Self {
        Self { worker, request: None }
    }

    pub(super) fn is_listing(&self) -> bool {
        self.request.is_some()
    }

    /// Takes up the next request, unless one is in progress.
    pub(super) fn start_if_asked(&mut self, connections: &ConnectionTable) {
        if self.request.is_none()
            && let Some(reply) = self.worker.take_listing_request()
        {
            let unvisited = connections.slots();
            let found = Vec::with_capacity(unvisited.len());
            self.request = Some(Request { unvisited, found, reply });
        }
    }

    /// Does one turn's share of the present request.
    pub(super) fn list_batch(
        &mut self,
        connections: &mut ConnectionTable,
        routing: &RoutingTable,
        driver: &impl Driver,
        now: Instant,
    ) {
        let Some(mut request) = self.request.take() else { return };
        for _ in 0..VISITS_PER_TURN {
            let Some(slot) = request.unvisited.pop() else {
                // This fails only if the operator is no longer waiting.
                let _ = request.reply.try_send(request.found);
                self.start_if_asked(connections);
                return;
            };
            if let Some(connection) = connections.get_mut(slot) {
                request.found.push(describe(connection, routing, driver, now));
            }
        }
        self.request = Some(request);
    }
}

fn describe(
    connection: &Connection,
    routing: &RoutingTable,
    driver: &impl Driver,
    now: Instant,
) -> OpenConnection {
    match connection {
        Connection::Dialling(dial) => {
            OpenConnection { service: dial.service(), record: dial.record(driver, now), idle: None }
        }
        Connection::Relaying(session) => OpenConnection {
            service: routing.service_of(session.backend()),
            record: session.record(routing, driver, now),
            idle: session.idle_time(driver),
        },
    }
}
