//! A client, and what a worker does for it: dialling by the judge's standings, and giving hints.

use std::time::Duration;

use hawser_health::Eligibility;
use hawser_health::judge::{Hint, Standing};

use crate::model::address::index_of;
use crate::model::client::{Client, ClientId, Dial, Phase};
use crate::model::event::Event;
use crate::model::flow::{Flow, FlowId, Owner, Reply, Request};
use crate::sim::Sim;
use crate::time::{millis, seconds};

// The workers' timers.
const DIAL_TIMEOUT: Duration = seconds(10);
const NEXT_DIAL_DELAY: Duration = millis(250);
const UNANSWERED_AFTER: Duration = millis(175);
const UNSERVED_AFTER: Duration = seconds(2);
// client-go's timeouts: for a handshake, and for an HTTP/2 connection that has gone silent.
const HANDSHAKE_TIMEOUT: Duration = seconds(10);
const SILENCE_TIMEOUT: Duration = seconds(45);
const RETRY_AFTER: Duration = seconds(1);

impl Sim {
    pub(crate) fn wake_client(&mut self, id: ClientId, after: Duration) {
        let client = self.client(id);
        client.timer += 1;
        let event = Event::ClientDue { client: id, timer: client.timer };
        self.events.schedule(self.now + after, event);
    }

    pub(crate) fn on_client_due(&mut self, id: ClientId, timer: u32) {
        let now = self.now;
        let client = self.client(id);
        if client.timer != timer {
            return;
        }
        client.waiting_since.get_or_insert(now);
        match std::mem::take(&mut client.phase) {
            Phase::Disconnected => {
                let dial = Dial { give_up_at: now + DIAL_TIMEOUT, attempts: vec![], tried: vec![] };
                self.continue_dial(id, dial);
            }
            Phase::Dialling(dial) => self.continue_dial(id, dial),
            Phase::Idle(flow) => self.send_client_request(id, flow, Request::Work),
            Phase::Waiting(flow) => {
                let Flow { server, request, .. } = *self.flow(flow).expect("it is connected");
                let (phase, wait) = match request {
                    Request::Handshake => {
                        (Phase::Unserved(flow), UNSERVED_AFTER - UNANSWERED_AFTER)
                    }
                    _ => (Phase::Overdue(flow), SILENCE_TIMEOUT),
                };
                self.client(id).phase = phase;
                self.wake_client(id, wait);
                self.report_hint(id.node, server, Hint::Disturbance);
            }
            Phase::Unserved(flow) => {
                client.phase = Phase::Overdue(flow);
                let server = self.flow(flow).expect("it is connected").server;
                self.wake_client(id, HANDSHAKE_TIMEOUT - UNSERVED_AFTER);
                self.report_hint(id.node, server, Hint::DialSlow);
            }
            Phase::Overdue(flow) => self.disconnect(id, flow),
        }
    }

    pub(crate) fn on_client_reply(&mut self, id: ClientId, flow: Flow, reply: Reply) {
        if reply == Reply::Streamed {
            self.nodes[id.node].traffic[flow.server].heard_at = Some(self.now);
            return;
        }
        if let Phase::Dialling(dial) = std::mem::take(&mut self.client(id).phase) {
            return self.on_attempt_ended(id, dial, flow, reply);
        }
        if reply == Reply::Reset {
            self.disconnect(id, flow.id);
            return self.report_hint(id.node, flow.server, Hint::Disturbance);
        }
        self.nodes[id.node].traffic[flow.server].heard_at = Some(self.now);
        if flow.request == Request::Handshake {
            return self.send_client_request(id, flow.id, Request::Resync);
        }
        if flow.request == Request::Resync {
            self.continue_stream(flow.id);
        }
        let client = self.client(id);
        client.phase = Phase::Idle(flow.id);
        client.timer += 1;
        if reply != Reply::Done {
            return self.wake_client(id, RETRY_AFTER);
        }
        if let Some(since) = client.waiting_since.take() {
            self.longest_wait = self.longest_wait.max(self.now - since);
        }
        if let Some(pause) = self.setup.clients.pause {
            let pause = pause.mul_f64(0.5 + self.random.f64());
            self.wake_client(id, pause);
        }
    }

    /// Returns how many connections were reset.
    pub(crate) fn reset_connections(&mut self, node: usize, server: usize) -> usize {
        let mut count = 0;
        for index in 0..self.nodes[node].clients.len() {
            let id = ClientId { node, index };
            if let Some(flow) = self.client(id).connection()
                && self.flow(flow).is_some_and(|flow| flow.server == server)
            {
                self.disconnect(id, flow);
                count += 1;
            }
        }
        count
    }

    fn client(&mut self, id: ClientId) -> &mut Client {
        &mut self.nodes[id.node].clients[id.index]
    }

    fn send_client_request(&mut self, id: ClientId, flow: FlowId, request: Request) {
        self.client(id).phase = Phase::Waiting(flow);
        self.request(flow, request);
        let server = self.flow(flow).expect("it is connected").server;
        let standing = self.nodes[id.node].standing(server);
        let round_trip = standing.map_or(Duration::ZERO, |standing| standing.round_trip);
        self.wake_client(id, UNANSWERED_AFTER + round_trip);
    }

    /// Closes the connection. The client reconnects at once, with no back-off.
    fn disconnect(&mut self, id: ClientId, flow: FlowId) {
        self.close_relayed(flow);
        let now = self.now;
        let client = self.client(id);
        client.phase = Phase::Disconnected;
        client.waiting_since.get_or_insert(now);
        self.wake_client(id, millis(1));
    }

    fn close_relayed(&mut self, flow: FlowId) {
        let flow = self.close(flow).expect("a client's flow is closed once");
        self.nodes[flow.node].traffic[flow.server].open -= 1;
    }

    /// Starts another attempt, and then either waits or gives up.
    fn continue_dial(&mut self, id: ClientId, mut dial: Dial) {
        let is_settling = self.nodes[id.node].decider.is_settling();
        let mut wait = millis(10);
        if !is_settling && self.now < dial.give_up_at {
            wait = NEXT_DIAL_DELAY;
            for &(_, server) in &dial.attempts {
                self.report_hint(id.node, server, Hint::DialSlow);
            }
            if let Some(standing) = self.next_route(id.node, &dial) {
                let server = index_of(standing.backend);
                let attempt = self.connect(id.node, server, Owner::Client(id.index));
                dial.attempts.push((attempt, server));
                dial.tried.push(server);
                self.nodes[id.node].traffic[server].open += 1;
                wait += standing.round_trip * 2;
            }
        }
        if self.now >= dial.give_up_at || (dial.attempts.is_empty() && !is_settling) {
            self.drop_attempts(id, &dial);
            wait = RETRY_AFTER;
        } else {
            self.client(id).phase = Phase::Dialling(dial);
        }
        self.wake_client(id, wait);
    }

    fn next_route(&self, node: usize, dial: &Dial) -> Option<Standing> {
        let node = &self.nodes[node];
        let is_usable = |standing: Standing| standing.eligibility() == Eligibility::Usable;
        let usable_dial_is_pending =
            dial.attempts.iter().any(|&(_, server)| node.standing(server).is_some_and(is_usable));
        let candidates = node.decider.standings().into_iter().filter(|standing| {
            let may_dial = match standing.eligibility() {
                Eligibility::Usable => true,
                Eligibility::LastResort => !usable_dial_is_pending,
                Eligibility::Excluded => false,
            };
            may_dial && !dial.tried.contains(&index_of(standing.backend))
        });
        candidates.min_by_key(|standing| {
            let open = node.traffic[index_of(standing.backend)].open;
            (standing.rank, if self.setup.spread { open } else { 0 })
        })
    }

    fn on_attempt_ended(&mut self, id: ClientId, mut dial: Dial, flow: Flow, reply: Reply) {
        dial.attempts.retain(|&(attempt, _)| attempt != flow.id);
        if reply == Reply::Done {
            self.drop_attempts(id, &dial);
            self.dials[flow.server] += 1;
            return self.send_client_request(id, flow.id, Request::Handshake);
        }
        self.close_relayed(flow.id);
        self.report_hint(id.node, flow.server, Hint::DialFailed);
        self.continue_dial(id, dial);
    }

    fn drop_attempts(&mut self, id: ClientId, dial: &Dial) {
        for &(attempt, server) in &dial.attempts {
            let began = self.flow(attempt).expect("it is pending").sent_at;
            self.close_relayed(attempt);
            if self.now >= began + NEXT_DIAL_DELAY + self.setup.link.round_trip * 2 {
                self.report_hint(id.node, server, Hint::DialFailed);
            }
        }
    }
}
