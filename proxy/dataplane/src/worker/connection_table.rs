//! All of a worker's connections, with each backend's sessions in the order of their age.

use super::dialer::Dial;
use super::routing_table::{BackendId, RoutingTable};
use super::session::Session;
use crate::counters::ResetCause;
use crate::driver::Driver;
use crate::pipe_pool::PipePool;
use crate::shared::WorkerHandle;
use crate::table::{List, Slot, Table};

pub(super) enum Connection {
    /// The dial is boxed because it is larger than a session, and short-lived.
    Dialling(Box<Dial>),
    Relaying(Session),
}

/// A connection keeps one slot from `reserve` to `free`. Taking its value out leaves the slot
/// reserved, so the caller must then put a value back or free the slot.
pub(super) struct ConnectionTable<'a> {
    table: Table<Connection>,
    /// The sessions of each backend, indexed by [`BackendId`], so that evicting one backend visits
    /// no other's.
    sessions_by_backend: Vec<List>,
    worker: &'a WorkerHandle,
}

impl<'a> ConnectionTable<'a> {
    pub(super) fn new(worker: &'a WorkerHandle) -> Self {
        Self { table: Table::default(), sessions_by_backend: Vec::new(), worker }
    }

    /// Reserves a slot for a connection that is already counted in the worker's load.
    pub(super) fn reserve(&mut self) -> Slot {
        self.table.reserve()
    }

    /// Frees an empty slot, and takes its connection off the worker's load.
    pub(super) fn free(&mut self, slot: Slot) {
        self.table.free(slot);
        self.worker.remove_load(1);
        self.worker.counters.closes.add(1);
    }

    pub(super) fn put_dial(&mut self, slot: Slot, dial: Box<Dial>) {
        self.table.put(slot, Connection::Dialling(dial));
    }

    /// Stores a session as the newest of its backend.
    pub(super) fn put_session(&mut self, slot: Slot, session: Session) {
        let backend = session.backend().index();
        if backend >= self.sessions_by_backend.len() {
            self.sessions_by_backend.resize_with(backend + 1, List::default);
        }
        self.table.put(slot, Connection::Relaying(session));
        self.table.link(&mut self.sessions_by_backend[backend], slot);
    }

    pub(super) fn take(&mut self, slot: Slot) -> Connection {
        let connection = self.table.take(slot);
        if let Connection::Relaying(session) = &connection {
            self.table.unlink(&mut self.sessions_by_backend[session.backend().index()], slot);
        }
        connection
    }

    /// Takes the dial out of a slot that is known to hold one.
    pub(super) fn take_dial(&mut self, slot: Slot) -> Box<Dial> {
        match self.take(slot) {
            Connection::Dialling(dial) => dial,
            Connection::Relaying(_) => unreachable!("only dials have attempts and deadlines"),
        }
    }

    /// Takes the session out of a slot that is known to hold one.
    pub(super) fn take_session(&mut self, slot: Slot) -> Session {
        match self.take(slot) {
            Connection::Relaying(session) => session,
            Connection::Dialling(_) => unreachable!("the caller has just seen a session here"),
        }
    }

    /// Closes the session in `slot`, as [`Session::close`] does, and frees the slot.
    pub(super) fn close_session(
        &mut self,
        slot: Slot,
        reset: Option<ResetCause>,
        routing: &mut RoutingTable,
        pipes: &mut PipePool,
        driver: &mut impl Driver,
    ) {
        self.take_session(slot).close(reset, routing, pipes, driver);
        self.free(slot);
    }

    /// Returns `None` if the slot is free or holds a dial.
    pub(super) fn session_mut(&mut self, slot: Slot) -> Option<&mut Session> {
        match self.table.get_mut(slot)? {
            Connection::Relaying(session) => Some(session),
            Connection::Dialling(_) => None,
        }
    }

    /// Returns `None` if the slot is free.
    pub(super) fn get_mut(&mut self, slot: Slot) -> Option<&mut Connection> {
        self.table.get_mut(slot)
    }

    pub(super) fn oldest_session(&self, backend: BackendId) -> Option<(Slot, &Session)> {
        let slot = self.sessions_by_backend.get(backend.index())?.first()?;
        match &self.table[slot] {
            Connection::Relaying(session) => Some((slot, session)),
            Connection::Dialling(_) => None,
        }
    }

    /// Returns a backend's sessions, oldest first.
    pub(super) fn sessions_by_age(
        &self,
        backend: BackendId,
    ) -> impl Iterator<Item = (Slot, &Session)> {
        let list = self.sessions_by_backend.get(backend.index());
        let slots = list.into_iter().flat_map(|list| self.table.slots_of(list));
        slots.filter_map(|slot| match &self.table[slot] {
            Connection::Relaying(session) => Some((slot, session)),
            Connection::Dialling(_) => None,
        })
    }

    /// Returns the slots that are in use now.
    pub(super) fn slots(&self) -> Vec<Slot> {
        self.table.slots().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }
}
