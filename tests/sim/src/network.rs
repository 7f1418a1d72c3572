//! TCP connections between nodes and servers, each with one exchange at a time.
//!
//! Every loss waits for a retransmission timeout, which doubles. There is no fast retransmit and no
//! tail loss probe, since a probe's few packets seldom earn either.

use std::time::{Duration, Instant};

use crate::agenda::Event;
use crate::prober::Asking;
use crate::server::Condition;
use crate::{Sim, millis, seconds};

const SYN_TIMEOUT: Duration = seconds(1);
const RETRANSMIT_MARGIN_MIN: Duration = millis(200);
const RETRANSMIT_AFTER_MAX: Duration = seconds(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Connect,
    Handshake,
    Ping,
    Readyz,
    ReadThrough,
    Resync,
    Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Done,
    Status(u16),
    ShuttingDown,
    Reset,
    TimedOut,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Packet {
    Up(Request),
    Down(Reply),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FlowId {
    slot: usize,
    serial: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    Client(usize),
    Probe(Asking),
    /// Between probes.
    Kept(hawser_health::judge::Test),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flow {
    pub(crate) id: FlowId,
    pub(crate) node: usize,
    pub(crate) server: usize,
    pub(crate) owner: Owner,
    /// The life of the server's process that accepted it.
    pub(crate) life: Option<u32>,
    /// The latest request.
    pub(crate) request: Request,
    pub(crate) sent_at: Instant,
    exchanges: i32,
    /// `TCP_USER_TIMEOUT`
    pub(crate) unacknowledged_max: Option<Duration>,
    /// Every packet is dropped, as when a NAT has forgotten it.
    pub(crate) blackholed: bool,
}

impl Sim {
    pub(crate) fn connect(&mut self, node: usize, server: usize, owner: Owner) -> FlowId {
        self.flows_opened += 1;
        let id = FlowId { slot: self.flows.vacant_key(), serial: self.flows_opened };
        self.flows.insert(Flow {
            id,
            node,
            server,
            owner,
            life: None,
            request: Request::Connect,
            sent_at: self.now,
            exchanges: 0,
            unacknowledged_max: None,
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
        (flow.request, flow.sent_at) = (request, now);
        flow.exchanges = flow.exchanges.saturating_add(1);
        self.send(id, Packet::Up(request), 0);
    }

    pub(crate) fn send(&mut self, id: FlowId, packet: Packet, tries: u32) {
        let Some(&mut flow) = self.flow(id) else { return };
        let is_reset = matches!(packet, Packet::Down(Reply::Reset));
        let sender_is_gone =
            matches!(packet, Packet::Down(_)) && flow.life != Some(self.servers[flow.server].life);
        if sender_is_gone && !is_reset {
            return;
        }
        // Certificates take two packets: the server's in the handshake, ours with the next request.
        let packets = match (packet, flow.exchanges) {
            (Packet::Down(_), 2) | (Packet::Up(_), 3) if tries == 0 => 2,
            _ => 1,
        };
        let link = self.setup.link;
        if !self.is_cut(&flow) && (0..packets).all(|_| self.random.f64() >= link.loss) {
            let arrival = match packet {
                Packet::Up(request) => Event::AtServer(id, request),
                Packet::Down(reply) => Event::AtNode(id, reply),
            };
            let delay = link.round_trip.mul_f64(0.475 + 0.05 * self.random.f64());
            return self.agenda.book(self.now + delay, arrival);
        }
        // A lost reset is not retransmitted, but the node's next packet earns another as late.
        let retry_at = self.now + retransmit_after(&flow, link.round_trip, tries);
        let give_up_at = flow.unacknowledged_max.map(|limit| flow.sent_at + limit);
        match give_up_at.filter(|&at| at <= retry_at && matches!(packet, Packet::Up(_))) {
            Some(at) => self.agenda.book(at.max(self.now), Event::AtNode(id, Reply::TimedOut)),
            None => self.agenda.book(retry_at, Event::Send { flow: id, packet, tries: tries + 1 }),
        }
    }

    fn is_cut(&self, flow: &Flow) -> bool {
        let condition = self.servers[flow.server].condition;
        flow.blackholed
            || !self.uplink_is_up
            || matches!(condition, Condition::PoweredOff | Condition::Partitioned)
    }

    /// Call when a path has been cut: probe connections notice that by themselves.
    pub(crate) fn start_keepalive_timers(&mut self) {
        for (_, flow) in &self.flows {
            if let Some(limit) = flow.unacknowledged_max.filter(|_| self.is_cut(flow)) {
                let since_last_packet = seconds(1).mul_f64(self.random.f64());
                let at = self.now + limit - since_last_packet;
                self.agenda.book(at, Event::KeepaliveExpired(flow.id));
            }
        }
    }

    pub(crate) fn on_keepalive_expired(&mut self, id: FlowId) {
        if self.flow(id).copied().is_some_and(|flow| self.is_cut(&flow)) {
            self.agenda.book(self.now, Event::AtNode(id, Reply::TimedOut));
        }
    }
}

/// As Linux reckons it: three round trips on a new connection, falling towards one plus 200 ms.
fn retransmit_after(flow: &Flow, round_trip: Duration, tries: u32) -> Duration {
    let first = if flow.request == Request::Connect {
        SYN_TIMEOUT
    } else {
        let variance = round_trip.mul_f64(2.0 * 0.75_f64.powi(flow.exchanges - 2));
        round_trip + variance.max(RETRANSMIT_MARGIN_MIN)
    };
    (first * (1 << tries.min(10))).min(RETRANSMIT_AFTER_MAX)
}
