//! What the `apiserver` and `tcp` probes do with a question from the judge.
//!
//! There is one kept connection for each backend and test. A probe that finds it busy or broken
//! opens another. Silence is never reported.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hawser_health::judge::{Hint, Outcome, Probe, Test, Tests};

use crate::network::{Flow, FlowId, Owner, Reply, Request};
use crate::sim::index_of;
use crate::{Sim, seconds};

const PROBE_LIMIT: Duration = seconds(15);
const IN_FLIGHT_MAX: usize = 12;

#[derive(Default)]
pub(crate) struct Prober {
    kept: [Option<FlowId>; 2],
    in_flight: VecDeque<(FlowId, Instant)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Asking {
    probe: Probe,
    on_kept: bool,
    slowest: Duration,
    shutting_down: bool,
}

impl Sim {
    pub(crate) fn ask(&mut self, node: usize, probe: Probe) {
        let (server, now) = (index_of(probe.backend), self.now);
        loop {
            let in_flight = &mut self.nodes[node].probers[server].in_flight;
            let is_full = in_flight.len() == IN_FLIGHT_MAX;
            match in_flight.pop_front_if(|&mut (_, at)| is_full || now >= at + PROBE_LIMIT) {
                Some((abandoned, _)) => self.close(abandoned),
                None => break,
            };
        }
        let asking = Asking { probe, on_kept: true, slowest: Duration::ZERO, shutting_down: false };
        match self.nodes[node].probers[server].kept[probe.test as usize].take() {
            Some(kept) if !probe.fresh => {
                self.nodes[node].probers[server].in_flight.push_back((kept, now));
                self.go_on(kept, asking, first_request(probe.test));
            }
            kept => {
                kept.and_then(|kept| self.close(kept));
                self.ask_on_new_connection(node, asking);
            }
        }
    }

    fn ask_on_new_connection(&mut self, node: usize, asking: Asking) {
        let (probe, server) = (asking.probe, index_of(asking.probe.backend));
        if self.lacks_descriptors {
            let outcome = Outcome::Unasked("too many open files".to_owned());
            return self.answer(node, probe, outcome, None);
        }
        let flow = self.connect(node, server, Owner::Probe(Asking { on_kept: false, ..asking }));
        self.nodes[node].probers[server].in_flight.push_back((flow, probe.asked_at));
    }

    pub(crate) fn on_probe_reply(&mut self, flow: Flow, mut asking: Asking, reply: Reply) {
        let (probe, took) = (asking.probe, self.now - flow.sent_at);
        if self.now >= probe.asked_at + PROBE_LIMIT {
            return self.hang_up(&flow);
        }
        if !matches!(flow.request, Request::Connect | Request::Handshake) {
            asking.slowest = asking.slowest.max(took);
        }
        let failed = |cause: &str| Outcome::Failed(cause.to_owned());
        let (outcome, latency) = match (flow.request, reply) {
            (_, Reply::Reset | Reply::TimedOut) if asking.on_kept => {
                self.hang_up(&flow);
                let asking = Asking { slowest: Duration::ZERO, shutting_down: false, ..asking };
                return self.ask_on_new_connection(flow.node, asking);
            }
            (Request::Connect, Reply::Reset) => (Outcome::Refused, None),
            (_, Reply::Reset) => (failed("connection reset"), None),
            (_, Reply::TimedOut) => (failed("connection timed out"), None),
            (Request::Connect, _) if self.setup.policy.tests == Tests::Connect => {
                (Outcome::Passed, Some(took))
            }
            (Request::Connect, _) => {
                let idle = seconds(if probe.test == Test::Heartbeat { 1 } else { 15 });
                self.flow(flow.id).expect("it has just answered").unacknowledged_max =
                    Some(idle + seconds(2).max(took * 16));
                return self.go_on(flow.id, asking, Request::Handshake);
            }
            (Request::Handshake, _) if self.clock_is_wrong => {
                (Outcome::Rejected("its certificate has expired".to_owned()), None)
            }
            (Request::Handshake, _) => {
                return self.go_on(flow.id, asking, first_request(probe.test));
            }
            (Request::Readyz, Reply::Done | Reply::ShuttingDown) => {
                asking.shutting_down = reply == Reply::ShuttingDown;
                return self.go_on(flow.id, asking, Request::ReadThrough);
            }
            _ => return self.conclude(&flow, asking, reply),
        };
        self.hang_up(&flow);
        self.answer(flow.node, probe, outcome, latency);
    }

    pub(crate) fn on_kept_connection_lost(&mut self, flow: Flow, test: Test) {
        self.close(flow.id);
        self.nodes[flow.node].probers[flow.server].kept[test as usize] = None;
        if test == Test::Heartbeat {
            self.hint_from(flow.node, flow.server, Hint::Disturbance);
        }
    }

    fn go_on(&mut self, flow: FlowId, asking: Asking, request: Request) {
        self.flow(flow).expect("closed flows are forgotten").owner = Owner::Probe(asking);
        self.request(flow, request);
    }

    fn conclude(&mut self, flow: &Flow, asking: Asking, reply: Reply) {
        let outcome = match reply {
            Reply::Status(429) => Outcome::Throttled,
            Reply::Status(status @ (401 | 403)) => Outcome::Rejected(format!("status {status}")),
            Reply::Status(status) => Outcome::Failed(format!("status {status}")),
            _ if asking.shutting_down => Outcome::Leaving("it is shutting down".to_owned()),
            _ => Outcome::Passed,
        };
        let test = asking.probe.test;
        let prober = &mut self.nodes[flow.node].probers[flow.server];
        if *prober.kept[test as usize].get_or_insert(flow.id) == flow.id {
            prober.in_flight.retain(|&(id, _)| id != flow.id);
            self.flow(flow.id).expect("it has just answered").owner = Owner::Kept(test);
        } else {
            self.hang_up(flow);
        }
        self.answer(flow.node, asking.probe, outcome, Some(asking.slowest));
    }

    fn hang_up(&mut self, flow: &Flow) {
        self.nodes[flow.node].probers[flow.server].in_flight.retain(|&(id, _)| id != flow.id);
        self.close(flow.id);
    }
}

fn first_request(test: Test) -> Request {
    match test {
        Test::Heartbeat => Request::Ping,
        Test::Readiness => Request::Readyz,
    }
}
