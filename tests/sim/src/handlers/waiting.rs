//! Holds each waiting client of a lone node to the deadline that `model::wait_bound` gives it.

use std::time::{Duration, Instant};

use hawser_health::judge::Tests;

use crate::model::client::{Client, Phase};
use crate::setup::{Link, Rule, Stream};
use crate::sim::Sim;
use crate::time::{millis, seconds};

/// A watch counts as waiting only if it had been receiving events for this long before the fault.
const WATCH_IS_STEADY_AFTER: Duration = seconds(3);
const STEADY_GAP_MAX: Duration = millis(400);
/// A node has measured its links after this long.
const STARTED_AFTER: Duration = seconds(1);

impl Sim {
    /// Call this before each step of the judge, so that a late eviction is seen too.
    pub(crate) fn check_waiting_clients(&mut self) {
        let setup = self.setup;
        // In a fleet, load makes servers slow without any fault.
        if setup.nodes > 1 || setup.rule != Rule::Judge || setup.policy.tests != Tests::Both {
            return;
        }
        let is_starting = self.now < self.epoch + STARTED_AFTER;
        let is_faultless = self.servers.iter().all(|server| server.parts.is_healthy());
        if setup.link != Link::LAN
            || !self.uplink_is_up
            || self.clock_is_wrong
            || self.lacks_descriptors
            || (is_starting && !is_faultless)
        {
            return self.wait_bound.record_impairment(self.now);
        }
        for client in &self.nodes[0].clients {
            let Some(flow) = client.connection() else { continue };
            let flow = &self.flows[flow.slot];
            let Some(since) = self.waiting_since(client, flow.server, flow.sent_at) else {
                continue;
            };
            if let Some(deadline) = self.wait_bound.deadline(flow.server, since) {
                assert!(
                    self.now <= deadline,
                    "a client is still on server {} after {:?}, though there is a witness: {:?}",
                    flow.server,
                    self.now - since,
                    self.servers[flow.server].parts
                );
            }
        }
    }

    fn waiting_since(&self, client: &Client, server: usize, sent_at: Instant) -> Option<Instant> {
        if !matches!(client.phase, Phase::Idle(_)) {
            return Some(sent_at);
        }
        let broken_since = self.wait_bound.broken_since(server)?;
        let Stream::Watch(gap) = self.setup.clients.stream else { return None };
        let is_steady = gap <= STEADY_GAP_MAX && sent_at + WATCH_IS_STEADY_AFTER <= broken_since;
        // A watch starts to wait when its next event is due at the latest.
        is_steady.then_some(broken_since + gap.mul_f64(1.5))
    }
}
