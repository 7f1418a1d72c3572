//! The invariants of every run. They are checked against the probes that a node sent and the answers
//! that it received, and never against the judge's own state.

use std::time::{Duration, Instant};

use hawser_health::judge::{Outcome, Policy, Probe, Role, Test, Tests};

use super::address::index_of;
use crate::time::seconds;

const DRAIN_TIMEOUT: Duration = seconds(30);
const WINDOW: Duration = seconds(10);
/// The most probes to one backend in a window: ten routine heartbeats, and a few rounds of retries
/// and eviction checks.
const PROBES_MAX: u32 = 60;
/// The most steps in a window. Every input causes one, and a test may give a hint each millisecond.
const STEPS_MAX: u32 = 20_000;

pub(crate) struct Invariants {
    policy: Policy,
    servers: Vec<ServerHistory>,
    window_ends_at: Instant,
    steps: u32,
}

#[derive(Clone, Default)]
struct ServerHistory {
    tests: [TestHistory; 2],
    /// Since when it has been something other than a listed member.
    outside_since: Option<Instant>,
    probes_in_window: u32,
}

#[derive(Clone, Copy, Default)]
struct TestHistory {
    asked: u64,
    /// When the first probe since the last pass was sent.
    troubled_since: Option<Instant>,
    /// When the newest probe that passed was sent.
    passed_probe_at: Option<Instant>,
    /// When it first refused or said that it is leaving, since the last pass.
    leaving_since: Option<Instant>,
    /// Its latest answer was a refusal or an announced shutdown, and no probe was sent since.
    is_only_leaving: bool,
}

impl Invariants {
    pub(crate) fn new(now: Instant, policy: Policy, servers: usize) -> Self {
        Self {
            policy,
            servers: vec![ServerHistory::default(); servers],
            window_ends_at: now,
            steps: 0,
        }
    }

    pub(crate) fn asked(&self, server: usize, test: Test) -> u64 {
        self.servers[server].tests[test as usize].asked
    }

    pub(crate) fn record_listing(&mut self, now: Instant, listed: &[(usize, Role)]) {
        for (server, history) in self.servers.iter_mut().enumerate() {
            let is_member = listed.contains(&(server, Role::Member));
            if is_member {
                history.outside_since = None;
            } else {
                history.outside_since.get_or_insert(now);
            }
        }
    }

    pub(crate) fn record_step(&mut self, now: Instant, deadline: Instant) {
        if now >= self.window_ends_at {
            self.window_ends_at = now + WINDOW;
            self.steps = 0;
            for history in &mut self.servers {
                history.probes_in_window = 0;
            }
        }
        self.steps += 1;
        assert!(deadline > now && self.steps <= STEPS_MAX, "the judge spins");
    }

    pub(crate) fn record_probe(&mut self, probe: Probe) {
        let history = &mut self.servers[index_of(probe.backend)];
        history.probes_in_window += 1;
        assert!(history.probes_in_window <= PROBES_MAX, "{} is flooded with probes", probe.backend);
        let results = &mut history.tests[probe.test as usize];
        results.asked += 1;
        results.troubled_since.get_or_insert(probe.asked_at);
        results.is_only_leaving = false;
    }

    pub(crate) fn record_answer(&mut self, probe: Probe, outcome: &Outcome) {
        let results = &mut self.servers[index_of(probe.backend)].tests[probe.test as usize];
        let passed = match outcome {
            Outcome::Passed => true,
            Outcome::Rejected(_) | Outcome::Throttled => probe.test == Test::Heartbeat,
            _ => false,
        };
        if passed {
            results.troubled_since = None;
            results.leaving_since = None;
            results.passed_probe_at = results.passed_probe_at.max(Some(probe.asked_at));
        }
        results.is_only_leaving = matches!(outcome, Outcome::Leaving(_) | Outcome::Refused);
        if results.is_only_leaving {
            results.leaving_since.get_or_insert(probe.asked_at);
        }
    }

    /// Returns whether `server` has had lasting trouble, and a witness has passed the same test since
    /// that began. `heard_at` is when the server last sent a byte to a client.
    pub(crate) fn justifies_eviction(
        &self,
        now: Instant,
        server: usize,
        heard_at: Option<Instant>,
    ) -> bool {
        self.has_failed(now, server, Test::Heartbeat, heard_at)
            || self.has_failed(now, server, Test::Readiness, None)
            || self.has_drained(now, server)
    }

    fn has_failed(
        &self,
        now: Instant,
        server: usize,
        test: Test,
        timer_restarted_at: Option<Instant>,
    ) -> bool {
        let results = self.servers[server].tests[test as usize];
        let Some(mut since) = results.troubled_since else { return false };
        if let Some(restarted_at) = timer_restarted_at {
            since = since.max(restarted_at);
        }
        !results.is_only_leaving
            && now >= since + self.policy.failover_after
            && self.has_witness(server, test, since)
    }

    fn has_drained(&self, now: Instant, server: usize) -> bool {
        let history = &self.servers[server];
        let leaving = history.tests.iter().filter_map(|results| results.leaving_since);
        leaving.chain(history.outside_since).any(|since| {
            let has_witness = match self.policy.tests {
                Tests::None => true,
                Tests::Connect => self.has_witness(server, Test::Heartbeat, since),
                Tests::Both => self.has_witness(server, Test::Readiness, since),
            };
            now >= since + DRAIN_TIMEOUT && has_witness
        })
    }

    fn has_witness(&self, server: usize, test: Test, since: Instant) -> bool {
        self.servers.iter().enumerate().any(|(other, history)| {
            other != server && history.tests[test as usize].passed_probe_at >= Some(since)
        })
    }
}
