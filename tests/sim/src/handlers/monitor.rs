//! Steps a node's judge and performs its actions, as hawser's monitor does.

use hawser_health::judge::Action;

use crate::model::address::index_of;
use crate::model::node::Node;
use crate::setup::Rule;
use crate::sim::{Eviction, Sim};

impl Sim {
    pub(crate) fn on_judge_due(&mut self, index: usize) {
        let now = self.now;
        self.check_waiting_clients();
        let node = &mut self.nodes[index];
        // An event is stale if the step was moved to an earlier time.
        if node.due.is_none_or(|due| due > now) {
            return;
        }
        node.due = None;
        let (actions, deadline) = node.decider.step(now, &node.traffic);
        node.invariants.record_step(now, deadline);
        self.schedule_step(index, deadline);
        for action in actions {
            if index == 0 && !matches!(action, Action::Ask(_)) {
                self.trace(format_args!("{action:?}"));
            }
            self.perform(index, action);
        }
    }

    fn perform(&mut self, node: usize, action: Action) {
        match action {
            Action::Ask(probe) => {
                self.nodes[node].invariants.record_probe(probe);
                self.send_probe(node, probe);
            }
            Action::Evict { backend, reason, .. } => {
                let server = index_of(backend);
                let Node { invariants, traffic, .. } = &self.nodes[node];
                let justified =
                    invariants.justifies_eviction(self.now, server, traffic[server].heard_at);
                assert!(
                    justified || self.setup.rule == Rule::Naive,
                    "node {node} evicted server {server} without justification: {reason}"
                );
                let eviction = Eviction {
                    at: self.now,
                    server,
                    condition: self.servers[server].condition,
                    connections: self.reset_connections(node, server),
                    justified,
                    reason,
                };
                self.wait_bound.record_eviction(self.now);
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
