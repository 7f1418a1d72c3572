//! Looks for the two kinds of silence that only a worker can see: a client that gets no answer,
//! and a single flow that the network has lost. Neither costs a system call for a message.

use std::time::{Duration, Instant};

use super::relaying::Session;
use super::{Connection, Worker};
use crate::counters::ResetCause;
use crate::driver::{Driver, Leg};
use crate::lost_flow::FlowWatch;
use crate::plan::{Report, Symptom};
use crate::socket;
use crate::sys::{self, TcpState};
use crate::table::Slot;

/// Beyond the link's round trip.
const UNANSWERED_AFTER: Duration = Duration::from_millis(175);
/// This hint costs the server handshakes, so it waits for longer than a busy server takes.
const UNSERVED_AFTER: Duration = Duration::from_secs(2);
/// The least time between two looks at the waiting clients.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const SWEEPS_PER_TURN: usize = 64;

#[derive(Default)]
pub(super) struct Watch {
    /// Sessions whose client spoke since the last look. A slot may have been reused meanwhile.
    waiting: Vec<Slot>,
    look_at: Option<Instant>,
    unswept: Vec<Slot>,
    sweep_at: Option<Instant>,
}

impl Watch {
    pub(super) fn is_sweeping(&self) -> bool {
        !self.unswept.is_empty()
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.look_at.into_iter().chain(self.sweep_at).min()
    }
}

#[derive(Default)]
pub(super) struct Vitals {
    /// The first client byte since the backend's last.
    asked_at: Option<Instant>,
    is_listed: bool,
    is_reported: bool,
    heard_since_sweep: bool,
    /// The backend has said something, so it serves new connections.
    pub(super) was_answered: bool,
    /// For each leg. It is first set at a sweep, which spares short connections four system calls.
    kept_alive: [Option<bool>; 2],
    flow: FlowWatch,
}

impl Vitals {
    /// Returns whether the session has to be put on the waiting list.
    pub(super) fn note_question(&mut self, now: Instant) -> bool {
        self.asked_at.get_or_insert(now);
        !std::mem::replace(&mut self.is_listed, true)
    }

    pub(super) fn note_answer(&mut self) {
        (self.asked_at, self.is_reported) = (None, false);
        (self.heard_since_sweep, self.was_answered) = (true, true);
    }
}

impl<D: Driver> Worker<'_, D> {
    pub(super) fn await_answer(&mut self, slot: Slot) {
        self.watch.waiting.push(slot);
        if self.watch.look_at.is_none() {
            self.watch.look_at = Some(self.now + UNANSWERED_AFTER);
            self.wake_at(self.now + UNANSWERED_AFTER);
        }
    }

    pub(super) fn look_for_silence(&mut self) {
        if self.watch.look_at.take_if(|at| *at <= self.now).is_none() {
            return;
        }
        let mut waiting = std::mem::take(&mut self.watch.waiting);
        waiting.sort_unstable();
        waiting.dedup();
        // No later, because a client that speaks from now on must not wait longer than this.
        let mut next_look = self.now + UNANSWERED_AFTER;
        waiting.retain(|&slot| {
            let overdue_at = self.still_waiting(slot);
            next_look = next_look.min(overdue_at.unwrap_or(next_look));
            overdue_at.is_some()
        });
        self.watch.look_at = (!waiting.is_empty()).then(|| next_look.max(self.now + LOOK_INTERVAL));
        self.watch.waiting = waiting;
    }

    /// When a client's wait will be worth reporting, if it is to be looked at again.
    fn still_waiting(&mut self, slot: Slot) -> Option<Instant> {
        let Connection::Relaying(session) = self.connections.get_mut(slot)? else { return None };
        let (lane, vitals) = (session.lane, &mut session.vitals);
        let Some(asked_at) = vitals.asked_at else {
            vitals.is_listed = false;
            return None;
        };
        // A connection that has never been answered is reported twice, the second time as such.
        let (patience, symptom) = match vitals.is_reported {
            false => (UNANSWERED_AFTER, Symptom::Unanswered),
            true => (UNSERVED_AFTER, Symptom::Unserved),
        };
        let overdue_at = asked_at + patience + self.lanes[lane].route.round_trip;
        if overdue_at > self.now {
            return Some(overdue_at);
        }
        let stays = !vitals.was_answered && !vitals.is_reported;
        (vitals.is_listed, vitals.is_reported, vitals.asked_at) =
            (stays, stays, stays.then_some(asked_at));
        self.report_symptom(lane, symptom);
        stays.then_some(asked_at + UNSERVED_AFTER)
    }

    pub(super) fn schedule_sweep(&mut self) {
        if self.watch.sweep_at.is_none() {
            self.watch.sweep_at = Some(self.now + SWEEP_INTERVAL);
            self.wake_at(self.now + SWEEP_INTERVAL);
        }
    }

    pub(super) fn begin_due_sweep(&mut self) {
        if self.watch.sweep_at.take_if(|at| *at <= self.now).is_none() {
            return;
        }
        self.pipes.trim();
        self.watch.unswept = self.connections.slots().collect();
        if !self.connections.is_empty() || self.pipes.has_idle() {
            self.schedule_sweep();
        }
    }

    pub(super) fn sweep_some(&mut self) {
        for _ in 0..SWEEPS_PER_TURN {
            let Some(slot) = self.watch.unswept.pop() else { return };
            if let Some(report) = self.check_flow(slot) {
                self.report(report);
                self.close(slot, Some(ResetCause::FlowLost));
            }
        }
    }

    fn check_flow(&mut self, slot: Slot) -> Option<Report> {
        let Connection::Relaying(session) = self.connections.get_mut(slot)? else { return None };
        // Until its FIN, a client's keepalive is as its listener had it.
        if !session.relay.is_reading(Leg::Client) {
            tend_keepalive(session, Leg::Client, &self.driver);
        }
        if std::mem::take(&mut session.vitals.heard_since_sweep)
            && session.vitals.kept_alive[Leg::Backend as usize].is_some()
        {
            return None;
        }
        let acknowledgements =
            tend_keepalive(session, Leg::Backend, &self.driver)?.acknowledgements;
        let lane = &self.lanes[session.lane];
        let is_lost =
            session.vitals.flow.is_lost(self.now, acknowledgements, lane.route.reachable_since);
        is_lost.then(|| Report::FlowLost {
            service: lane.service,
            backend: lane.route.backend.address,
        })
    }
}

/// A peer that has closed is soon forgotten by its kernel, which then answers a keepalive with a
/// RST. That is how we learn that it is gone, but it must wait until a slow reader has all that the
/// peer sent, or the rest would be lost.
fn tend_keepalive(session: &mut Session, leg: Leg, driver: &impl Driver) -> Option<TcpState> {
    let [socket, sink] = [leg, leg.other()].map(|leg| driver.fd(session.relay.socket(leg)));
    let state = sys::tcp_state(socket).ok()?;
    let is_owed = || !session.relay.has_ended(leg) || sys::has_undelivered(sink);
    let wanted = !(state.peer_has_closed && is_owed());
    let kept_alive = &mut session.vitals.kept_alive[leg as usize];
    if *kept_alive != Some(wanted) {
        let set = if wanted { socket::keep_alive(socket) } else { socket::stop_keepalive(socket) };
        *kept_alive = set.ok().map(|()| wanted);
    }
    Some(state)
}
