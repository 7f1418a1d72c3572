//! Carries packets between nodes and servers.
//!
//! Every loss waits for a retransmission timeout, which doubles. There is no fast retransmit and no
//! tail loss probe, since a probe has too few packets to trigger either often.

use std::time::Duration;

use hawser_health::judge::Test;

use crate::model::condition::Path;
use crate::model::event::Event;
use crate::model::flow::{Flow, FlowId, Owner, Packet, Reply, Request};
use crate::sim::Sim;
use crate::time::{millis, seconds};

const SYN_TIMEOUT: Duration = seconds(1);
const RETRANSMIT_MARGIN_MIN: Duration = millis(200);
const RETRANSMIT_AFTER_MAX: Duration = seconds(120);

impl Sim {
    pub(crate) fn connect(&mut self, node: usize, server: usize, owner: Owner) -> FlowId {
        self.flows_opened += 1;
        let id = FlowId { slot: self.flows.vacant_key(), serial: self.flows_opened };
        self.flows.insert(Flow {
            id,
            node,
            server,
            owner,
            generation: None,
            request: Request::Connect,
            sent_at: self.now,
            exchanges: 0,
            user_timeout: None,
            blackholed: false,
        });
        self.request(id, Request::Connect);
        id
    }

    pub(crate) fn flow(&mut self, id: FlowId) -> Option<&mut Flow> {
        self.flows.get_mut(id.slot).filter(|flow| flow.id == id)
    }

    /// The server is not told, so it finishes whatever work it has queued for this flow.
    pub(crate) fn close(&mut self, id: FlowId) -> Option<Flow> {
        self.flow(id)?;
        Some(self.flows.remove(id.slot))
    }

    pub(crate) fn request(&mut self, id: FlowId, request: Request) {
        let now = self.now;
        let flow = self.flow(id).expect("requests are made on open flows");
        flow.request = request;
        flow.sent_at = now;
        flow.exchanges = flow.exchanges.saturating_add(1);
        self.send(id, Packet::ToServer(request), 0);
    }

    pub(crate) fn send(&mut self, id: FlowId, packet: Packet, tries: u32) {
        let Some(&mut flow) = self.flow(id) else { return };
        let is_reset = matches!(packet, Packet::ToNode(Reply::Reset));
        let sender_is_gone = matches!(packet, Packet::ToNode(_))
            && flow.generation != Some(self.servers[flow.server].generation);
        if sender_is_gone && !is_reset {
            return;
        }
        // Certificates take two packets: the server's in the handshake, ours with the next request.
        let packets = match (packet, flow.exchanges) {
            (Packet::ToNode(_), 2) | (Packet::ToServer(_), 3) if tries == 0 => 2,
            _ => 1,
        };
        let link = self.setup.link;
        if !self.is_cut(&flow) && (0..packets).all(|_| self.random.f64() >= link.loss) {
            let arrival = match packet {
                Packet::ToServer(request) => Event::AtServer(id, request),
                Packet::ToNode(reply) => Event::AtNode(id, reply),
            };
            let delay = link.round_trip.mul_f64(0.475 + 0.05 * self.random.f64());
            self.events.schedule(self.now + delay, arrival);
            return;
        }
        // A lost RST is not retransmitted. The node's own retransmission causes another, after the
        // same delay.
        let retry_at = self.now + retransmit_after(&flow, link.round_trip, tries);
        if matches!(packet, Packet::ToServer(_))
            && let Some(user_timeout) = flow.user_timeout
            && flow.sent_at + user_timeout <= retry_at
        {
            let give_up_at = (flow.sent_at + user_timeout).max(self.now);
            self.events.schedule(give_up_at, Event::AtNode(id, Reply::TimedOut));
        } else {
            self.events.schedule(retry_at, Event::Send { flow: id, packet, tries: tries + 1 });
        }
    }

    pub(crate) fn is_cut(&self, flow: &Flow) -> bool {
        let is_dropped = match self.servers[flow.server].parts.path {
            Path::Clear => false,
            Path::Dropping => true,
            // Only a connection that is not established yet acts on the firewall's answer.
            Path::Rejecting => flow.generation.is_some(),
        };
        flow.blackholed || !self.uplink_is_up || is_dropped
    }

    /// Call this when a path has been cut, so that its readiness connections time out by keepalive.
    /// A heartbeat's connection has no keepalives.
    pub(crate) fn start_keepalive_timers(&mut self) {
        for (_, flow) in &self.flows {
            let has_keepalives = match flow.owner {
                Owner::Kept(test) => test == Test::Readiness,
                Owner::Probe(run) => run.probe.test == Test::Readiness,
                Owner::Client(_) => false,
            };
            if let Some(user_timeout) = flow.user_timeout
                && has_keepalives
                && self.is_cut(flow)
            {
                let since_last_packet = seconds(1).mul_f64(self.random.f64());
                let at = self.now + user_timeout - since_last_packet;
                self.events.schedule(at, Event::KeepaliveExpired(flow.id));
            }
        }
    }

    pub(crate) fn on_keepalive_expired(&mut self, id: FlowId) {
        if self.flow(id).copied().is_some_and(|flow| self.is_cut(&flow)) {
            self.events.schedule(self.now, Event::AtNode(id, Reply::TimedOut));
        }
    }
}

/// Returns Linux's retransmission timeout: three round trips on a new connection, falling towards
/// one round trip plus 200 ms.
fn retransmit_after(flow: &Flow, round_trip: Duration, tries: u32) -> Duration {
    let first = if flow.request == Request::Connect {
        SYN_TIMEOUT
    } else {
        let variance = round_trip.mul_f64(2.0 * 0.75_f64.powi(flow.exchanges - 2));
        round_trip + variance.max(RETRANSMIT_MARGIN_MIN)
    };
    (first * (1 << tries.min(10))).min(RETRANSMIT_AFTER_MAX)
}
