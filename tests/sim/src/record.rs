//! The invariants, checked from what a node was seen to ask and to hear. Nothing here takes the
//! judge's word for anything.

use std::time::{Duration, Instant};

use hawser_health::judge::{Outcome, Policy, Probe, Role, Test, Tests};

use crate::seconds;
use crate::server::Condition;
use crate::sim::index_of;

const DRAIN: Duration = seconds(30);
const WINDOW: Duration = seconds(10);
/// To one backend in a window: ten routine heartbeats, and a few rounds of retries and hearings.
const PROBES_MAX: u32 = 60;
/// Every input earns a step, and tests give a hint each millisecond.
const STEPS_MAX: u32 = 20_000;

#[derive(Clone, Debug)]
pub struct Eviction {
    pub at: Instant,
    pub server: usize,
    pub condition: Condition,
    pub connections: usize,
    /// Whether the record shows both the trouble and a witness.
    pub justified: bool,
    pub reason: String,
}

pub(crate) struct Record {
    policy: Policy,
    servers: Vec<Seen>,
    window_ends_at: Instant,
    steps: u32,
}

#[derive(Clone, Default)]
struct Seen {
    tests: [Results; 2],
    /// Since when it has been something other than a listed member.
    outside_since: Option<Instant>,
    probes_in_window: u32,
}

#[derive(Clone, Copy, Default)]
struct Results {
    asked: u64,
    /// When the first probe since the last pass was sent.
    troubled_since: Option<Instant>,
    /// When the newest probe that passed was sent.
    passed_probe_at: Option<Instant>,
    /// When it first refused or said that it is leaving, since the last pass.
    leaving_since: Option<Instant>,
    /// That is its latest answer, and nothing has been asked since.
    is_only_leaving: bool,
}

impl Record {
    pub(crate) fn new(now: Instant, policy: Policy, servers: usize) -> Self {
        Self { policy, servers: vec![Seen::default(); servers], window_ends_at: now, steps: 0 }
    }

    pub(crate) fn asked(&self, server: usize, test: Test) -> u64 {
        self.servers[server].tests[test as usize].asked
    }

    pub(crate) fn note_listing(&mut self, now: Instant, listed: &[(usize, Role)]) {
        for (server, seen) in self.servers.iter_mut().enumerate() {
            let is_member = listed.contains(&(server, Role::Member));
            seen.outside_since = (!is_member).then(|| seen.outside_since.unwrap_or(now));
        }
    }

    pub(crate) fn note_step(&mut self, now: Instant, deadline: Instant) {
        if now >= self.window_ends_at {
            (self.window_ends_at, self.steps) = (now + WINDOW, 0);
            self.servers.iter_mut().for_each(|seen| seen.probes_in_window = 0);
        }
        self.steps += 1;
        assert!(deadline > now && self.steps <= STEPS_MAX, "the judge spins");
    }

    pub(crate) fn note_asked(&mut self, probe: Probe) {
        let seen = &mut self.servers[index_of(probe.backend)];
        seen.probes_in_window += 1;
        assert!(seen.probes_in_window <= PROBES_MAX, "{} is flooded with probes", probe.backend);
        let results = &mut seen.tests[probe.test as usize];
        results.asked += 1;
        results.troubled_since.get_or_insert(probe.asked_at);
        results.is_only_leaving = false;
    }

    pub(crate) fn note_answer(&mut self, probe: Probe, outcome: &Outcome) {
        let results = &mut self.servers[index_of(probe.backend)].tests[probe.test as usize];
        let passed = match outcome {
            Outcome::Passed => true,
            Outcome::Rejected(_) | Outcome::Throttled => probe.test == Test::Heartbeat,
            _ => false,
        };
        if passed {
            (results.troubled_since, results.leaving_since) = (None, None);
            results.passed_probe_at = results.passed_probe_at.max(Some(probe.asked_at));
        }
        results.is_only_leaving = matches!(outcome, Outcome::Leaving(_) | Outcome::Refused);
        if results.is_only_leaving {
            results.leaving_since.get_or_insert(probe.asked_at);
        }
    }

    /// No eviction without lasting trouble, and a witness that passed the same test since it began.
    pub(crate) fn justifies(&self, now: Instant, server: usize, heard_at: Option<Instant>) -> bool {
        let accused = &self.servers[server];
        let is_witnessed = |test: Test, since: Instant| {
            let passed = |seen: &Seen| seen.tests[test as usize].passed_probe_at >= Some(since);
            self.servers.iter().enumerate().any(|(other, seen)| other != server && passed(seen))
        };
        let failed = |test: Test| {
            let results = accused.tests[test as usize];
            results.troubled_since.is_some_and(|since| {
                let last_byte = heard_at.filter(|_| test == Test::Heartbeat);
                let since = last_byte.map_or(since, |heard_at| heard_at.max(since));
                !results.is_only_leaving
                    && now >= since + self.policy.failover_after
                    && is_witnessed(test, since)
            })
        };
        let leaving = accused.tests.iter().filter_map(|results| results.leaving_since);
        let drained = leaving.chain(accused.outside_since).any(|since| {
            now >= since + DRAIN
                && match self.policy.tests {
                    Tests::None => true,
                    Tests::Connect => is_witnessed(Test::Heartbeat, since),
                    Tests::Both => is_witnessed(Test::Readiness, since),
                }
        });
        failed(Test::Heartbeat) || failed(Test::Readiness) || drained
    }
}
