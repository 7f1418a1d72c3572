//! A connection's life from a successful dial to its end.

use super::watching::Vitals;
use super::{Connection, Worker};
use crate::counters::ResetCause;
use crate::driver::{Driver, Event, Leg, Owner, Socket};
use crate::pipes::PIPE_BYTES;
use crate::plan::{MigratedHalf, Symptom};
use crate::relay::{Io, Progress, Relay};
use crate::table::Slot;

const EVENTS_PER_SPLICE: usize = 16;

pub(super) struct Session {
    pub(super) relay: Relay,
    pub(super) lane: usize,
    /// The lane's count when the session began. If they differ, it is to be reset.
    pub(super) evictions: u32,
    pub(super) vitals: Vitals,
}

impl<D: Driver> Worker<'_, D> {
    /// The session takes over the attempt's place in the lane.
    pub(super) fn begin_session(
        &mut self,
        slot: Slot,
        legs: [Socket; 2],
        lane: usize,
        halves: [MigratedHalf; 2],
    ) {
        self.driver.set_owner(&legs[Leg::Backend as usize], Owner::Leg { slot, leg: Leg::Backend });
        let counters = &self.desk.counters;
        let relay = Relay::start(
            legs,
            halves,
            &mut Io { driver: &mut self.driver, pipes: &mut self.pipes, counters },
        );
        let evictions = self.lanes[lane].route.evictions;
        let session = Session { relay, lane, evictions, vitals: Vitals::default() };
        self.connections.put(slot, Connection::Relaying(session));
        self.connections.link(&mut self.lanes[lane].sessions, slot);
        self.schedule_sweep();
    }

    pub(super) fn on_leg_event(&mut self, slot: Slot, leg: Leg, event: &Event) {
        self.relay(slot, leg, |relay, io| relay.on_event(leg, event, io));
    }

    /// A splice takes as long as many small messages, so those go first, and are looked for again
    /// between splices. The busier the turn, the more splices, so that bulk cannot starve.
    pub(super) fn splice_some(&mut self, events: usize) {
        for _ in 0..=(events + self.bulk.len()) / EVENTS_PER_SPLICE {
            let Some((slot, leg)) = self.bulk.pop_front() else { return };
            // A stream that is alone gains from long splices. Several lose by them.
            let is_alone = self.last_spliced.replace(slot) == Some(slot) && self.bulk.is_empty();
            let most = if is_alone { PIPE_BYTES } else { PIPE_BYTES / 2 };
            self.relay(slot, leg, |relay, io| relay.catch_up(leg, most, io));
        }
    }

    fn relay(
        &mut self,
        slot: Slot,
        leg: Leg,
        work: impl FnOnce(&mut Relay, &mut Io<D>) -> Progress,
    ) {
        let Some(Connection::Relaying(session)) = self.connections.get_mut(slot) else { return };
        let counters = &self.desk.counters;
        let mut io = Io { driver: &mut self.driver, pipes: &mut self.pipes, counters };
        let lane = session.lane;
        match (work(&mut session.relay, &mut io), leg) {
            (Progress::Nothing, _) => {}
            (Progress::Postponed, _) => self.bulk.push_back((slot, leg)),
            (Progress::Bytes, Leg::Client) => {
                if session.vitals.note_question(self.now) {
                    self.await_answer(slot);
                }
            }
            (Progress::Bytes, Leg::Backend) => {
                session.vitals.note_answer();
                self.lanes[lane].route.backend.note_heard(self.index, self.now);
            }
            (Progress::Finished, _) => self.close(slot, None),
            (Progress::Broken(Leg::Client), _) => self.close(slot, Some(ResetCause::ByClient)),
            (Progress::Broken(Leg::Backend), _) => {
                let symptom =
                    if session.vitals.was_answered { Symptom::Reset } else { Symptom::Unserved };
                self.report_symptom(lane, symptom);
                self.close(slot, Some(ResetCause::ByBackend));
            }
        }
    }

    pub(super) fn end_session(&mut self, slot: Slot, session: Session, reset: Option<ResetCause>) {
        let lane = &mut self.lanes[session.lane];
        self.connections.unlink(&mut lane.sessions, slot);
        lane.leave();
        if let (Some(reset), Some(counters)) = (reset, &lane.counters) {
            counters[self.index].resets[reset as usize].add(1);
        }
        let legs = session.relay.into_sockets(&mut self.pipes);
        match reset {
            None => legs.into_iter().for_each(|leg| self.driver.close(leg)),
            Some(ResetCause::Evicted) => self.condemn(legs),
            Some(_) => legs.into_iter().for_each(|leg| self.driver.reset(leg)),
        }
    }
}
