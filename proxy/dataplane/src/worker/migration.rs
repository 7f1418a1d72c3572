//! Exports a worker's connections with their bytes in flight, and imports them again.
//!
//! In an upgrade the old process exports and the new one imports. If the new process fails, the
//! old one imports the same connections back.

use std::time::Instant;

use super::connection_table::{Connection, ConnectionTable};
use super::dialer::Dialer;
use super::routing_table::RoutingTable;
use super::session::{Established, Session};
use crate::counters::ResetCause;
use crate::driver::{Descriptor, Driver, Leg, Owner};
use crate::migrated::{MigratedBackend, MigratedConnection};
use crate::pipe_pool::PipePool;
use crate::shared::Client;
use crate::table::Slot;

/// Empties the connection table. A dial is cancelled and exported as a bare client, which the next
/// worker dials afresh. The driver must be suspended and quiescent.
pub(super) fn export_all(
    connections: &mut ConnectionTable,
    dialer: &mut Dialer,
    routing: &mut RoutingTable,
    pipes: &mut PipePool,
    driver: &mut impl Driver,
    now: Instant,
) -> Vec<MigratedConnection> {
    let mut exported = Vec::new();
    for slot in connections.slots() {
        match connections.take(slot) {
            Connection::Dialling(dial) => {
                let service = dial.service();
                let socket = dialer.cancel(*dial, routing, driver, now);
                let client = driver.take(socket);
                exported.push(MigratedConnection { service, client, backend: None });
            }
            Connection::Relaying(session) => {
                if let Some(connection) = export_session(session, routing, pipes, driver) {
                    exported.push(connection);
                }
            }
        }
        connections.free(slot);
    }
    exported
}

/// Resets the session and returns `None` if it has already failed.
fn export_session(
    mut session: Session,
    routing: &mut RoutingTable,
    pipes: &mut PipePool,
    driver: &mut impl Driver,
) -> Option<MigratedConnection> {
    let Some(halves) = session.relay.export(pipes, driver) else {
        session.close(Some(ResetCause::ByBackend), routing, pipes, driver);
        return None;
    };
    let service = routing.service_of(session.backend());
    let address = routing.route(session.backend()).backend.address;
    let accepted_at = session.accepted_at();
    let bytes = session.relay.bytes;
    let [client, socket] = session.leave_worker(routing, pipes).map(|leg| driver.take(leg));
    let backend = MigratedBackend { address, socket, halves, accepted_at, bytes };
    Some(MigratedConnection { service, client, backend: Some(backend) })
}

/// Prepares an exported session to be relayed in `slot`.
pub(super) fn import(
    slot: Slot,
    client: Client,
    migrated: MigratedBackend,
    routing: &mut RoutingTable,
    driver: &mut impl Driver,
    now: Instant,
) -> Established {
    let backend = routing.find_or_add(client.service, migrated.address, now);
    routing.acquire(backend);
    let legs = [
        driver.add(Descriptor::Owned(client.socket), Owner::Leg { slot, leg: Leg::Client }),
        driver.add(Descriptor::Owned(migrated.socket), Owner::Leg { slot, leg: Leg::Backend }),
    ];
    let MigratedBackend { halves, accepted_at, bytes, .. } = migrated;
    // The connection is not new, so its silence must not suggest that new ones go unserved.
    Established { backend, legs, halves, has_responded: true, accepted_at, bytes }
}
