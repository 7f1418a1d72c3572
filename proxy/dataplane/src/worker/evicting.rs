//! Resets a backend's connections, a few in each turn. Clients are waiting to hear and the backend
//! is not, so every client gets its RST before any other work is done for them.

use super::{Connection, Worker};
use crate::counters::ResetCause;
use crate::driver::{Driver, Leg, Owner, Socket};
use crate::socket;
use crate::table::Slot;

/// Resets between two looks at everyone else's traffic.
const EVICTIONS_PER_TURN: usize = 64;

impl<D: Driver> Worker<'_, D> {
    pub(super) fn evict_some(&mut self) {
        for done in 0..EVICTIONS_PER_TURN {
            let Some(slot) = self.next_to_evict() else {
                self.close_condemned(EVICTIONS_PER_TURN - done);
                self.evicting = !self.condemned.is_empty();
                return;
            };
            self.close(slot, Some(ResetCause::Evicted));
        }
    }

    /// A lane's list is oldest first, so what predates its last eviction is at the front.
    fn next_to_evict(&self) -> Option<Slot> {
        self.lanes.iter().find_map(|(_, lane)| {
            lane.sessions.first().filter(|&slot| match &self.connections[slot] {
                Connection::Relaying(session) => session.evictions != lane.route.evictions,
                Connection::Dialling(_) => false,
            })
        })
    }

    pub(super) fn condemn(&mut self, legs: [Socket; 2]) {
        socket::abort(self.driver.fd(&legs[Leg::Client as usize]));
        legs.iter().for_each(|leg| self.driver.set_owner(leg, Owner::Nobody));
        self.condemned.push(legs);
    }

    pub(super) fn close_condemned(&mut self, most: usize) {
        for [client, backend] in self.condemned.drain(self.condemned.len().saturating_sub(most)..) {
            self.driver.close(client);
            self.driver.reset(backend);
        }
    }
}
