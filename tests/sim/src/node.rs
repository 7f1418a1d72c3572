//! One hawser: what its monitor does around the judge.

use std::time::{Duration, Instant};

use hawser_health::Address;
use hawser_health::judge::{Action, Hint, Judge, Outcome, Probe, Role, Standing, Traffic};

use crate::Sim;
use crate::agenda::Event;
use crate::client::Client;
use crate::prober::Prober;
use crate::record::{Eviction, Record};
use crate::setup::Rule;
use crate::sim::index_of;

/// The judge's interface, so that a naive rule can take its place as a control.
pub(crate) trait Brain {
    fn set_backends(&mut self, now: Instant, listed: &[(Address, Role)]);
    fn on_answer(&mut self, now: Instant, probe: Probe, outcome: Outcome, took: Option<Duration>);
    fn on_hint(&mut self, now: Instant, backend: Address, hint: Hint);
    /// Also returns the next deadline.
    fn step(&mut self, now: Instant, traffic: &[Traffic]) -> (Vec<Action>, Instant);
    fn standings(&self) -> Vec<Standing>;
    fn is_settling(&self) -> bool;
}

impl Brain for Judge {
    fn set_backends(&mut self, now: Instant, listed: &[(Address, Role)]) {
        self.set_backends(now, listed);
    }

    fn on_answer(&mut self, now: Instant, probe: Probe, outcome: Outcome, took: Option<Duration>) {
        self.on_answer(now, probe, outcome, took);
    }

    fn on_hint(&mut self, now: Instant, backend: Address, hint: Hint) {
        self.on_hint(now, backend, hint);
    }

    fn step(&mut self, now: Instant, traffic: &[Traffic]) -> (Vec<Action>, Instant) {
        (self.step(now, |backend| traffic[index_of(backend)]), self.deadline())
    }

    fn standings(&self) -> Vec<Standing> {
        self.standings()
    }

    fn is_settling(&self) -> bool {
        self.is_settling()
    }
}

pub(crate) struct Node {
    pub(crate) brain: Box<dyn Brain>,
    /// Servers, in order of preference.
    pub(crate) order: Vec<usize>,
    /// By server.
    pub(crate) probers: Vec<Prober>,
    pub(crate) traffic: Vec<Traffic>,
    pub(crate) clients: Vec<Client>,
    pub(crate) record: Record,
    /// When its next step is booked.
    pub(crate) due: Option<Instant>,
}

impl Node {
    pub(crate) fn standing(&self, server: usize) -> Option<Standing> {
        self.brain.standings().into_iter().find(|standing| index_of(standing.backend) == server)
    }
}

impl Sim {
    pub(crate) fn answer(
        &mut self,
        node: usize,
        probe: Probe,
        outcome: Outcome,
        latency: Option<Duration>,
    ) {
        self.nodes[node].record.note_answer(probe, &outcome);
        self.nodes[node].brain.on_answer(self.now, probe, outcome, latency);
        self.step_at(node, self.now);
    }

    pub(crate) fn hint_from(&mut self, node: usize, server: usize, hint: Hint) {
        self.nodes[node].brain.on_hint(self.now, crate::sim::address_of(server).into(), hint);
        self.step_at(node, self.now);
    }

    pub(crate) fn step_at(&mut self, node: usize, at: Instant) {
        if self.nodes[node].due.is_none_or(|due| at < due) {
            self.nodes[node].due = Some(at);
            self.agenda.book(at, Event::JudgeDue { node });
        }
    }

    pub(crate) fn on_judge_due(&mut self, index: usize) {
        let (node, now) = (&mut self.nodes[index], self.now);
        if node.due.take_if(|due| *due <= now).is_none() {
            return;
        }
        let (actions, deadline) = node.brain.step(now, &node.traffic);
        node.record.note_step(now, deadline);
        self.step_at(index, deadline);
        for action in actions {
            if index == 0 && !matches!(action, Action::Ask(_)) {
                self.tell(format_args!("{action:?}"));
            }
            self.perform(index, action);
        }
    }

    fn perform(&mut self, node: usize, action: Action) {
        match action {
            Action::Ask(probe) => {
                self.nodes[node].record.note_asked(probe);
                self.ask(node, probe);
            }
            Action::Evict { backend, reason, .. } => {
                let server = index_of(backend);
                let Node { record, traffic, .. } = &self.nodes[node];
                let justified = record.justifies(self.now, server, traffic[server].heard_at);
                assert!(
                    justified || self.setup.rule == Rule::Naive,
                    "node {node} evicted server {server} against the record: {reason}"
                );
                let eviction = Eviction {
                    at: self.now,
                    server,
                    condition: self.servers[server].condition,
                    connections: self.reset_connections(node, server),
                    justified,
                    reason,
                };
                self.evictions.push(eviction);
            }
            Action::OwnTrouble { reason, .. } => self.warnings.push(reason),
            Action::Changed { backend, to, .. } if node == 0 => {
                self.changes.push((index_of(backend), to));
            }
            Action::Hold { .. } => self.holds += 1,
            Action::Changed { .. } => {}
        }
    }
}
