//! What others may know of the judge's mind or put into it: an operator, and the next process.

use std::time::{Duration, Instant};

use super::Judge;
use super::track::Finding;
use super::vocabulary::{State, Test};
use crate::Address;

/// Longer than any patience.
const LONG_AGO: Duration = Duration::from_secs(30);

/// What one test last showed of a backend.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub test: Test,
    /// Nothing before its first answer.
    pub passed: Option<bool>,
    pub is_rejected: bool,
    pub latency: Option<Duration>,
    pub words: String,
}

impl Judge {
    pub fn evidence(&self, now: Instant, backend: Address) -> Vec<Evidence> {
        let Some(at) = self.position(backend) else { return Vec::new() };
        let evidence = |&test| {
            let track = self.backends[at].track(test);
            let passed = (!matches!(track.finding, Finding::Nothing)).then(|| track.has_passed());
            Evidence {
                test,
                passed,
                is_rejected: track.is_rejected(),
                latency: track.latency.map(|latency| latency.last()),
                words: track.describe(now),
            }
        };
        self.policy.tests.all().iter().map(evidence).collect()
    }

    /// The former name of [`Self::set_admin_disabled`].
    pub fn set_withheld(&mut self, is_withheld: impl Fn(Address) -> bool) {
        self.set_admin_disabled(is_withheld);
    }

    /// The former name of [`Self::set_demoted`].
    pub fn set_handicapped(&mut self, is_handicapped: impl Fn(Address) -> bool) {
        self.set_demoted(is_handicapped);
    }

    /// The former name of [`Self::force_evict`].
    pub fn evict_on_order(&mut self, backend: Address) {
        self.force_evict(backend);
    }

    /// The former name of [`Self::restore_state`].
    pub fn presume(
        &mut self,
        now: Instant,
        backend: Address,
        state: State,
        since: Instant,
        reason: &str,
        latency: Option<Duration>,
    ) {
        self.restore_state(now, backend, state, since, reason, latency);
    }

    /// A disabled backend gets no new connections, and so is no witness. It is judged as before.
    pub fn set_admin_disabled(&mut self, is_disabled: impl Fn(Address) -> bool) {
        for backend in &mut self.backends {
            backend.withheld = is_disabled(backend.address);
        }
    }

    /// An operator needs no witness.
    pub fn force_evict(&mut self, backend: Address) {
        if let Some(at) = self.position(backend) {
            self.backends[at].evictions = self.backends[at].evictions.wrapping_add(1);
        }
    }

    /// Starts a backend from an earlier process's verdict, which the first probes then test.
    pub fn restore_state(
        &mut self,
        now: Instant,
        backend: Address,
        state: State,
        since: Instant,
        reason: &str,
        latency: Option<Duration>,
    ) {
        let Some(at) = self.position(backend) else { return };
        let backend = &mut self.backends[at];
        let failed =
            |since| Finding::Failed { since, cause: format!("before the upgrade, {reason}") };
        let long_ago = now.checked_sub(LONG_AGO).unwrap_or(since);
        (backend.heartbeat.finding, backend.readiness.finding) = match state {
            State::Unknown => return,
            State::Leaving if !backend.unlisted => (
                Finding::Passed,
                Finding::Leaving { since, cause: "it is shutting down".to_owned() },
            ),
            State::Ready | State::Recovering | State::Leaving => (Finding::Passed, Finding::Passed),
            State::Suspect => (failed(now), Finding::Passed),
            State::NotReady => (Finding::Passed, failed(now)),
            State::Down => (failed(long_ago), Finding::Nothing),
        };
        if backend.unlisted {
            backend.role_since = since;
        }
        if let Some(latency) = latency {
            backend.heartbeat.note_latency(now, now, latency);
        }
        backend.state = state;
        backend.passing_since =
            matches!(state, State::Ready | State::Recovering | State::Suspect).then_some(since);
    }
}
