//! Looks for the two kinds of silence that only a worker can see: a client that gets no answer,
//! and a single flow that the network has lost. Neither costs a system call for a message.

use std::time::{Duration, Instant};

use super::{Connection, Worker};
use crate::dataplane::counters::Reset;
use crate::dataplane::driver::{Driver, Leg};
use crate::dataplane::lost_flow::FlowWatch;
use crate::dataplane::plan::{Report, Symptom};
use crate::dataplane::socket;
use crate::dataplane::table::Slot;
use crate::sys;

/// Beyond the link's round trip.
const UNANSWERED_AFTER: Duration = Duration::from_millis(175);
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
    heard_since_sweep: bool,
    /// Keepalive is set at the first sweep, which spares short connections four system calls.
    kept_alive: bool,
    flow: FlowWatch,
}

impl Vitals {
    /// Returns whether the session has to be put on the waiting list.
    pub(super) fn note_question(&mut self, now: Instant) -> bool {
        self.asked_at.get_or_insert(now);
        !std::mem::replace(&mut self.is_listed, true)
    }

    pub(super) fn note_answer(&mut self) {
        self.asked_at = None;
        self.heard_since_sweep = true;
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

    /// When a client's wait will be worth reporting, unless it is over or has just been reported.
    fn still_waiting(&mut self, slot: Slot) -> Option<Instant> {
        let Connection::Relaying(session) = self.connections.get_mut(slot)? else { return None };
        let (lane, vitals) = (session.lane, &mut session.vitals);
        let allowance = UNANSWERED_AFTER + self.lanes[lane].route.round_trip;
        let overdue_at = vitals.asked_at.map(|asked_at| asked_at + allowance);
        vitals.is_listed = overdue_at.is_some_and(|at| at > self.now);
        if vitals.is_listed {
            return overdue_at;
        }
        if vitals.asked_at.take().is_some() {
            self.report_symptom(lane, Symptom::Unanswered);
        }
        None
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
                self.close(slot, Some(Reset::FlowLost));
            }
        }
    }

    fn check_flow(&mut self, slot: Slot) -> Option<Report> {
        let Connection::Relaying(session) = self.connections.get_mut(slot)? else { return None };
        let backend = self.driver.fd(session.relay.socket(Leg::Backend));
        let vitals = &mut session.vitals;
        vitals.kept_alive = vitals.kept_alive || socket::keep_alive(backend).is_ok();
        if std::mem::take(&mut vitals.heard_since_sweep) {
            return None;
        }
        let lane = &self.lanes[session.lane];
        let acknowledgements = sys::acknowledgements(backend).ok()?;
        let is_lost = vitals.flow.is_lost(self.now, acknowledgements, lane.route.reachable_since);
        is_lost.then(|| Report::FlowLost {
            service: lane.service,
            backend: lane.route.backend.address,
        })
    }
}
