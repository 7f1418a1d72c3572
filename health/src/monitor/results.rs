//! What each backend has answered since the settings or the credentials last changed.
//!
//! The judge keeps a backend's state across such a change, so that traffic is not disturbed. Proof
//! may rest only on what came after it.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::Address;
use crate::judge::{Outcome, Probe, Test, Tests};
use crate::probe::Answer;

pub(super) struct Results {
    since: Instant,
    tests: Tests,
    /// Whether any backend has passed a test, which shows that the CA is the right one.
    has_any_pass: bool,
    backends: BTreeMap<Address, BackendResults>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct BackendResults {
    /// Whether it has passed the strongest test that the probe has.
    pub(super) has_passed: bool,
    pub(super) last_heartbeat: Option<Outcome>,
    pub(super) last_readiness: Option<Outcome>,
    /// Whether its last certificate was signed by another CA.
    pub(super) has_other_ca: bool,
}

impl Results {
    pub(super) fn new(now: Instant, tests: Tests) -> Self {
        Self { since: now, tests, has_any_pass: false, backends: BTreeMap::new() }
    }

    /// Whether the probe was sent under the present settings and credentials.
    pub(super) fn is_current(&self, probe: Probe) -> bool {
        probe.asked_at >= self.since
    }

    pub(super) fn record(&mut self, probe: Probe, answer: &Answer) {
        let backend = self.backends.entry(probe.backend).or_default();
        if answer.outcome == Outcome::Passed {
            self.has_any_pass = true;
            backend.has_passed |= probe.test == Test::Readiness || self.tests == Tests::Connect;
        }
        // A probe that failed before its handshake says nothing about the certificate.
        if matches!(answer.outcome, Outcome::Passed | Outcome::Rejected(_)) {
            backend.has_other_ca = answer.has_other_ca;
        }
        match probe.test {
            Test::Heartbeat => backend.last_heartbeat = Some(answer.outcome.clone()),
            Test::Readiness => backend.last_readiness = Some(answer.outcome.clone()),
        }
    }

    /// Records a pass that the process before an upgrade saw.
    pub(super) fn inherit_pass(&mut self, backend: Address) {
        self.backends.entry(backend).or_default().has_passed = true;
    }

    pub(super) fn of(&self, backend: Address) -> Option<&BackendResults> {
        self.backends.get(&backend)
    }

    /// Without probes there is nothing to pass, so every backend counts as having passed.
    pub(super) fn has_passed(&self, backend: Address) -> bool {
        self.tests == Tests::None || self.of(backend).is_some_and(|results| results.has_passed)
    }

    /// Whether the backend has a certificate from another CA, while ours is known to be right.
    pub(super) fn has_other_ca(&self, backend: Address) -> bool {
        self.has_any_pass && self.of(backend).is_some_and(|results| results.has_other_ca)
    }

    pub(super) fn retain(&mut self, is_known: impl Fn(Address) -> bool) {
        self.backends.retain(|&backend, _| is_known(backend));
    }
}
