//! Decides which backends get new connections, which lose the ones they have, and what to ask next.
//!
//! It is pure: time and a seed are arguments, and what it wants done is returned. The rules cited
//! here by number are those of `docs/health.md`. Read `backend` for the states, `hearing` for
//! evictions and `schedule` for the probes.

mod backend;
mod clock;
mod comebacks;
mod hearing;
mod latency;
mod outside;
mod schedule;
mod track;
mod vocabulary;

use std::time::{Duration, Instant};

use self::backend::Backend;
use self::clock::Clock;
use self::comebacks::{Comebacks, OUTAGE_AT_LEAST};
pub use self::outside::Evidence;
use self::track::Finding;
pub use self::vocabulary::*;
use crate::Address;

/// Being later than this for a step means that we were not running.
const PAUSE_AT_LEAST: Duration = Duration::from_millis(100);
const EVICTION_REMEMBERED_FOR: Duration = Duration::from_secs(60);
/// At start, clients wait for the first verdicts, but not for long after a good one.
const SETTLE_WITHIN: Duration = Duration::from_secs(3);
const SETTLE_AFTER_FIRST_ANSWER: Duration = Duration::from_millis(250);
const OWN_TROUBLE_WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Judge {
    policy: Policy,
    random: fastrand::Rng,
    /// In order of preference.
    backends: Vec<Backend>,
    actions: Vec<Action>,
    deadline: Instant,
    /// Latencies measured across this moment are not the network's.
    interrupted_at: Option<Instant>,
    /// Our own, from long pauses.
    comebacks: Comebacks,
    recent_evictions: [Option<Instant>; 4],
    settle_by: Option<Instant>,
    in_own_trouble: bool,
    warned_at: Option<Instant>,
}

impl Judge {
    pub fn new(now: Instant, policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            random: fastrand::Rng::with_seed(seed),
            backends: Vec::new(),
            actions: Vec::new(),
            deadline: now,
            interrupted_at: None,
            comebacks: Comebacks::default(),
            recent_evictions: [None; 4],
            settle_by: Some(now + SETTLE_WITHIN),
            in_own_trouble: false,
            warned_at: None,
        }
    }

    /// The backends, in order of preference. One that is left out drains and is then forgotten.
    pub fn set_backends(&mut self, now: Instant, listed: &[(Address, Role)]) {
        let mut earlier = std::mem::take(&mut self.backends);
        for &(address, role) in listed {
            let mut backend = match earlier.iter().position(|known| known.address == address) {
                Some(at) => earlier.remove(at),
                None => Backend::new(now, address, role, self.random.f32()),
            };
            if backend.unlisted || backend.role != role {
                (backend.unlisted, backend.role, backend.role_since) = (false, role, now);
            }
            self.backends.push(backend);
        }
        for mut backend in earlier {
            if !backend.unlisted {
                (backend.unlisted, backend.role_since) = (true, now);
            }
            self.backends.push(backend);
        }
    }

    /// Ranks a ready backend below the other ready ones. It never costs a connection.
    pub fn set_demoted(&mut self, is_demoted: impl Fn(Address) -> bool) {
        for backend in &mut self.backends {
            backend.handicapped = is_demoted(backend.address);
        }
    }

    /// Verdicts are kept, unless they rest on other tests. Then clients wait for the new ones.
    pub fn set_policy(&mut self, now: Instant, policy: Policy) {
        if std::mem::replace(&mut self.policy, policy).tests != policy.tests {
            for backend in &mut self.backends {
                (backend.heartbeat, backend.readiness) = Default::default();
            }
            self.settle_by = Some(now + SETTLE_WITHIN);
        }
    }

    /// The probes that were out will never be answered, through no fault of the backend's (rule 3).
    pub fn on_probes_dropped(&mut self, now: Instant, backend: Address) {
        let Some(at) = self.position(backend) else { return };
        for &test in self.policy.tests.all() {
            let backend = &mut self.backends[at];
            if backend.track(test).silent_since.is_none() {
                continue;
            }
            // Only an answer may undo a verdict.
            if backend.state < State::NotReady {
                backend.track_mut(test).restart_clock(now);
            }
            if let Some(hearing) = &mut backend.hearing {
                hearing.adjourn(now);
            }
            self.ask(&Clock::new(now), at, test, true);
        }
    }

    /// `latency` is that of the probe's slowest exchange, without setting up its connection.
    pub fn on_answer(
        &mut self,
        now: Instant,
        probe: Probe,
        outcome: Outcome,
        latency: Option<Duration>,
    ) {
        self.notice_pause(now);
        let Some(at) = self.position(probe.backend) else { return };
        let backend = &mut self.backends[at];
        // A probe's bytes count like a client's.
        if probe.test == Test::Readiness && latency.is_some() {
            backend.note_sign_of_life(now);
        }
        backend.note_answer(now, probe, outcome);
        if let Some(latency) = latency.filter(|_| self.interrupted_at < Some(probe.asked_at)) {
            backend.track_mut(probe.test).note_latency(now, probe.asked_at, latency);
        }
    }

    pub fn on_hint(&mut self, now: Instant, backend: Address, hint: Hint) {
        self.notice_pause(now);
        let Some(at) = self.position(backend) else { return };
        if hint == Hint::DialFailed {
            self.backends[at].dial_failed_at = Some(now);
        }
        self.follow_hint(&Clock::new(now), at, hint);
    }

    /// Call this after every input and at `deadline`.
    pub fn step(&mut self, now: Instant, traffic: impl Fn(Address) -> Traffic) -> Vec<Action> {
        self.notice_pause(now);
        let clock = Clock::new(now);
        let patience = self.least_patience(&clock);
        for backend in &mut self.backends {
            backend.traffic = traffic(backend.address);
            if let Some(heard_at) = backend.traffic.heard_at {
                backend.note_sign_of_life(heard_at);
            }
            backend.set_patience(patience);
        }
        self.backends.retain(|backend| {
            !backend.unlisted
                || backend.traffic.open > 0
                || !clock.reached(backend.role_since + hearing::DRAIN)
        });
        self.update_states(&clock);
        for at in 0..self.backends.len() {
            self.try_backend(&clock, at);
        }
        self.ask_what_is_due(&clock);
        self.settle(&clock);
        self.deadline = clock.next();
        std::mem::take(&mut self.actions)
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Best first.
    pub fn standings(&self) -> Vec<Standing> {
        let mut standings: Vec<_> =
            self.backends.iter().map(|backend| backend.standing(&self.policy)).collect();
        standings.sort_by_key(|standing| standing.rank);
        standings
    }

    /// Whether clients should wait for the first verdicts.
    pub fn is_settling(&self) -> bool {
        self.settle_by.is_some()
    }

    fn position(&self, address: Address) -> Option<usize> {
        self.backends.iter().position(|backend| backend.address == address)
    }

    /// The positions of the best `count` backends that `qualify`.
    fn best(&self, count: usize, qualifies: impl Fn(usize, &Backend) -> bool) -> Vec<usize> {
        let mut best: Vec<_> =
            (0..self.backends.len()).filter(|&at| qualifies(at, &self.backends[at])).collect();
        best.sort_by_key(|&at| self.backends[at].rank());
        best.truncate(count);
        best
    }

    /// Silence that we were not there to hear does not count (rule 3).
    fn notice_pause(&mut self, now: Instant) {
        let missed = now.saturating_duration_since(self.deadline);
        if missed < PAUSE_AT_LEAST {
            return;
        }
        for backend in &mut self.backends {
            backend.hearing.take_if(|_| missed >= OUTAGE_AT_LEAST);
            if let Some(hearing) = &mut backend.hearing {
                hearing.adjourn(now);
            }
            for track in [&mut backend.heartbeat, &mut backend.readiness] {
                track.silent_since = track.silent_since.map(|since| (since + missed).min(now));
            }
        }
        (self.deadline, self.interrupted_at) = (now, Some(now));
        if missed >= OUTAGE_AT_LEAST {
            self.comebacks.note(now);
        }
    }

    /// One eviction is routine. Several in a row suggest that moving is the problem (rule 4).
    fn least_patience(&self, clock: &Clock) -> Duration {
        let evictions = self.recent_evictions.iter().flatten();
        let recent =
            evictions.filter(|&&at| !clock.reached(at + EVICTION_REMEMBERED_FOR)).count() as u32;
        self.policy.failover_after + self.policy.failover_after * recent * recent / 5
    }

    fn update_states(&mut self, clock: &Clock) {
        // Only a pass since the rejection shows that our credentials are still good.
        let last_pass = self.backends.iter().filter(|backend| backend.readiness.has_passed());
        let last_pass = last_pass.filter_map(|backend| backend.readiness.passed_probe_at).max();
        for backend in &mut self.backends {
            let accepted_elsewhere = last_pass > backend.readiness.failed_since();
            self.actions.extend(backend.update_state(clock, &self.policy, accepted_elsewhere));
        }
        self.warn_of_own_trouble(clock);
    }

    /// Once for each spell, and only when no backend is left that might still accept us (rule 5).
    fn warn_of_own_trouble(&mut self, clock: &Clock) {
        let Some(test) = self.policy.tests.strongest() else { return };
        let is_ours = |backend: &&Backend| {
            matches!(backend.track(test).finding, Finding::Rejected { .. } | Finding::Unasked(_))
        };
        if self.backends.iter().any(|backend| backend.track(test).is_passing(clock)) {
            self.in_own_trouble = false;
        } else if !self.in_own_trouble
            && self
                .backends
                .iter()
                .all(|backend| is_ours(&backend) || backend.state >= State::NotReady)
            && self.warned_at.is_none_or(|at| clock.reached(at + OWN_TROUBLE_WARNING_INTERVAL))
            && let Some(backend) = self.backends.iter().find(is_ours)
        {
            (self.in_own_trouble, self.warned_at) = (true, Some(clock.now));
            let reason = format!(
                "{test} of {} {}",
                backend.address,
                backend.track(test).describe(clock.now)
            );
            self.actions
                .push(Action::OwnTrouble { rejected: backend.track(test).is_rejected(), reason });
        }
    }

    fn settle(&mut self, clock: &Clock) {
        let Some(mut settle_by) = self.settle_by else { return };
        let is_settled = |backend: &Backend| {
            backend.state != State::Unknown
                || !matches!(backend.readiness.finding, Finding::Nothing)
        };
        if self
            .backends
            .iter()
            .any(|backend| is_settled(backend) && backend.state <= State::Unknown)
        {
            settle_by = settle_by.min(clock.now + SETTLE_AFTER_FIRST_ANSWER);
        }
        let all_settled = !self.backends.is_empty() && self.backends.iter().all(is_settled);
        self.settle_by = (!all_settled && !clock.reached(settle_by)).then_some(settle_by);
    }
}
