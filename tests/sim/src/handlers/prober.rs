//! Sends the judge's probes, as the `apiserver` and `tcp` probe kinds do.
//!
//! There is one kept connection for each backend and test. A probe that finds it busy or broken
//! opens another. An unanswered probe is never reported.

use std::time::Duration;

use hawser_health::judge::{Hint, Outcome, Probe, Test, Tests};

use crate::model::address::index_of;
use crate::model::flow::{Flow, FlowId, Owner, ProbeRun, Reply, Request};
use crate::sim::Sim;
use crate::time::seconds;

const PROBE_TIMEOUT: Duration = seconds(15);
const IN_FLIGHT_MAX: usize = 12;
/// An apiserver closes a connection that has been idle for this long, unless it is a websocket.
const SERVER_IDLE_TIMEOUT: Duration = seconds(90);

impl Sim {
    pub(crate) fn send_probe(&mut self, node: usize, probe: Probe) {
        let server = index_of(probe.backend);
        self.abandon_old_probes(node, server);
        let run = ProbeRun { probe, on_kept: true, slowest: Duration::ZERO, shutting_down: false };
        match self.nodes[node].probers[server].kept[probe.test as usize].take() {
            Some(kept) if !probe.fresh && !self.has_idled_out(kept, probe.test) => {
                self.nodes[node].probers[server].in_flight.push_back((kept, self.now));
                self.send_probe_request(kept, run, first_request(probe.test));
            }
            kept => {
                if let Some(kept) = kept {
                    self.close(kept);
                }
                self.probe_on_new_connection(node, run);
            }
        }
    }

    fn has_idled_out(&mut self, kept: FlowId, test: Test) -> bool {
        let now = self.now;
        test == Test::Readiness
            && self.flow(kept).is_some_and(|flow| now > flow.sent_at + SERVER_IDLE_TIMEOUT)
    }

    /// Closes the probes that have timed out, and the oldest one if there is no room for another.
    fn abandon_old_probes(&mut self, node: usize, server: usize) {
        while let Some(&(flow, sent_at)) = self.nodes[node].probers[server].in_flight.front() {
            let in_flight = &mut self.nodes[node].probers[server].in_flight;
            if in_flight.len() != IN_FLIGHT_MAX && self.now < sent_at + PROBE_TIMEOUT {
                return;
            }
            in_flight.pop_front();
            self.close(flow);
        }
    }

    fn probe_on_new_connection(&mut self, node: usize, run: ProbeRun) {
        let probe = run.probe;
        let server = index_of(probe.backend);
        if self.lacks_descriptors {
            let outcome = Outcome::Unasked("too many open files".to_owned());
            return self.report_answer(node, probe, outcome, None);
        }
        let flow = self.connect(node, server, Owner::Probe(ProbeRun { on_kept: false, ..run }));
        self.nodes[node].probers[server].in_flight.push_back((flow, probe.asked_at));
    }

    pub(crate) fn on_probe_reply(&mut self, flow: Flow, mut run: ProbeRun, reply: Reply) {
        let probe = run.probe;
        let took = self.now - flow.sent_at;
        if self.now >= probe.asked_at + PROBE_TIMEOUT {
            return self.close_probe_connection(&flow);
        }
        if !matches!(flow.request, Request::Connect | Request::Handshake) {
            run.slowest = run.slowest.max(took);
        }
        let failed = |cause: &str| Outcome::Failed(cause.to_owned());
        let (outcome, latency) = match (flow.request, reply) {
            (_, Reply::Reset | Reply::TimedOut) if run.on_kept => {
                self.close_probe_connection(&flow);
                let run = ProbeRun { slowest: Duration::ZERO, shutting_down: false, ..run };
                return self.probe_on_new_connection(flow.node, run);
            }
            (Request::Connect, Reply::Reset) => (Outcome::Refused, None),
            (_, Reply::Reset) => (failed("connection reset"), None),
            (_, Reply::TimedOut) => (failed("connection timed out"), None),
            (Request::Connect, _) if self.setup.policy.tests == Tests::Connect => {
                (Outcome::Passed, Some(took))
            }
            (Request::Connect, _) => {
                let idle = match probe.test {
                    Test::Heartbeat => seconds(1),
                    Test::Readiness => self.setup.probe_interval.max(seconds(1)) * 25,
                };
                self.flow(flow.id).expect("it has just answered").user_timeout =
                    Some(idle + seconds(2).max(took * 16));
                return self.send_probe_request(flow.id, run, Request::Handshake);
            }
            (Request::Handshake, _) if self.clock_is_wrong => {
                (Outcome::Rejected("its certificate has expired".to_owned()), None)
            }
            (Request::Handshake, _) => {
                return self.send_probe_request(flow.id, run, first_request(probe.test));
            }
            (Request::Readyz, Reply::Done | Reply::ShuttingDown) => {
                run.shutting_down = reply == Reply::ShuttingDown;
                return self.send_probe_request(flow.id, run, Request::ReadThrough);
            }
            _ => return self.finish_probe(&flow, run, reply),
        };
        self.close_probe_connection(&flow);
        self.report_answer(flow.node, probe, outcome, latency);
    }

    pub(crate) fn on_kept_connection_lost(&mut self, flow: Flow, test: Test) {
        self.close(flow.id);
        self.nodes[flow.node].probers[flow.server].kept[test as usize] = None;
        if test == Test::Heartbeat {
            self.report_hint(flow.node, flow.server, Hint::Disturbance);
        }
    }

    fn send_probe_request(&mut self, flow: FlowId, run: ProbeRun, request: Request) {
        self.flow(flow).expect("closed flows are forgotten").owner = Owner::Probe(run);
        self.request(flow, request);
    }

    fn finish_probe(&mut self, flow: &Flow, run: ProbeRun, reply: Reply) {
        let outcome = match reply {
            Reply::Status(429) => Outcome::Throttled,
            Reply::Status(status @ (401 | 403)) => Outcome::Rejected(format!("status {status}")),
            Reply::Status(status) => Outcome::Failed(format!("status {status}")),
            _ if run.shutting_down => Outcome::Leaving("it is shutting down".to_owned()),
            _ => Outcome::Passed,
        };
        let test = run.probe.test;
        let prober = &mut self.nodes[flow.node].probers[flow.server];
        if prober.kept[test as usize].is_none_or(|kept| kept == flow.id) {
            prober.kept[test as usize] = Some(flow.id);
            prober.in_flight.retain(|&(id, _)| id != flow.id);
            self.flow(flow.id).expect("it has just answered").owner = Owner::Kept(test);
        } else {
            self.close_probe_connection(flow);
        }
        self.report_answer(flow.node, run.probe, outcome, Some(run.slowest));
    }

    fn close_probe_connection(&mut self, flow: &Flow) {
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
