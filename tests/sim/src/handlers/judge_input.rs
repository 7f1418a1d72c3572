//! Passes answers and hints to a node's judge, and schedules its next step.

use std::time::{Duration, Instant};

use hawser_health::judge::{Hint, Outcome, Probe};

use crate::model::address::address_of;
use crate::model::event::Event;
use crate::sim::Sim;

impl Sim {
    pub(crate) fn report_answer(
        &mut self,
        node: usize,
        probe: Probe,
        outcome: Outcome,
        latency: Option<Duration>,
    ) {
        self.nodes[node].invariants.record_answer(probe, &outcome);
        self.nodes[node].decider.on_answer(self.now, probe, outcome, latency);
        self.schedule_step(node, self.now);
    }

    pub(crate) fn report_hint(&mut self, node: usize, server: usize, hint: Hint) {
        self.wait_bound.record_hint(self.now, server);
        self.nodes[node].decider.on_hint(self.now, address_of(server).into(), hint);
        self.schedule_step(node, self.now);
    }

    pub(crate) fn schedule_step(&mut self, node: usize, at: Instant) {
        if self.nodes[node].due.is_none_or(|due| at < due) {
            self.nodes[node].due = Some(at);
            self.events.schedule(at, Event::JudgeDue { node });
        }
    }
}
