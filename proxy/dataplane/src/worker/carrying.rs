//! Gives up every connection, with its bytes in flight, and takes connections in again. The same
//! two steps serve a new process and an old one whose successor failed.

use std::sync::Arc;

use hawser_net::egress::DialTarget;

use super::{Connection, Worker};
use crate::counters::ResetCause;
use crate::driver::{Descriptor, Driver, Leg, Owner};
use crate::plan::{Backend, Eligibility, MigratedBackend, MigratedConnection, Route};
use crate::pool::Client;
use crate::table::Slot;

impl<D: Driver> Worker<'_, D> {
    pub(super) fn give_up_connections(&mut self) {
        self.driver.set_frozen(true);
        // A receive that beats its cancellation has bytes, which are relayed or kept as usual.
        while self.evicting || !self.driver.is_quiet() {
            self.turn(!self.evicting);
        }
        let slots: Vec<_> = self.connections.slots().collect();
        let carried = slots.into_iter().filter_map(|slot| self.pack(slot)).collect();
        self.driver.set_frozen(false);
        let posted = self.shared.given_up.post(carried);
        assert!(posted.is_ok(), "the mailbox has a place for each worker");
    }

    fn pack(&mut self, slot: Slot) -> Option<MigratedConnection> {
        let carried = match self.connections.take(slot) {
            Connection::Dialling(dial) => {
                let (service, client) = self.withdraw_dial(slot, *dial);
                MigratedConnection { service, client: self.driver.take(client), backend: None }
            }
            Connection::Relaying(mut session) => {
                let Some(halves) = session.relay.pack(&mut self.pipes) else {
                    self.connections.put(slot, Connection::Relaying(session));
                    self.close(slot, Some(ResetCause::ByBackend));
                    return None;
                };
                let lane = &mut self.lanes[session.lane];
                self.connections.unlink(&mut lane.sessions, slot);
                lane.leave();
                let [client, socket] =
                    session.relay.into_sockets(&mut self.pipes).map(|leg| self.driver.take(leg));
                let backend =
                    Some(MigratedBackend { address: lane.route.backend.address, socket, halves });
                MigratedConnection { service: lane.service, client, backend }
            }
        };
        self.free(slot);
        Some(carried)
    }

    pub(super) fn adopt(
        &mut self,
        MigratedConnection { service, client, backend }: MigratedConnection,
    ) {
        let Some(MigratedBackend { address, socket, halves }) = backend else {
            return self.serve(Client { service, socket: client });
        };
        let known = self
            .lanes
            .iter()
            .find(|(_, lane)| lane.service == service && lane.route.backend.address == address);
        // Its service may be gone from the new configuration. It is still relayed to its end.
        let lane = known.map(|(lane, _)| lane).unwrap_or_else(|| {
            let route = Route {
                backend: Arc::new(Backend::new(address, self.shared.desks.len(), self.now)),
                target: DialTarget { dial: None, proxy: None },
                rank: u8::MAX,
                eligibility: Eligibility::Excluded,
                evictions: 0,
                round_trip: Default::default(),
                reachable_since: None,
            };
            self.lane_for(service, &route, None)
        });
        self.lanes[lane].enter();
        let slot = self.connections.reserve();
        let owner = Owner::Leg { slot, leg: Leg::Client };
        let legs = [client, socket].map(|fd| self.driver.add(Descriptor::Own(fd), owner));
        self.begin_session(slot, legs, lane, halves);
        if let Connection::Relaying(session) = &mut self.connections[slot] {
            session.vitals.was_answered = true;
        }
    }
}
