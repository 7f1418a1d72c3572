//! The judge's interface: its inputs, and the step that applies the rules in order.

use std::time::{Duration, Instant};

use hawser_net::Address;

use super::backend::Backend;
use super::check::CheckState;
use super::clock::Clock;
use super::eviction::{self, RecentEvictions};
use super::eviction_reasons::DRAIN_TIMEOUT;
use super::evidence::Evidence;
use super::overview::Overview;
use super::own_lag::{self, OwnLag};
use super::own_trouble::OwnTroubleWarning;
use super::pace::step_spacing;
use super::pool::Pool;
use super::probe_history::{ProbeSettings, ReadinessScope};
use super::recoveries::OUTAGE_MIN;
use super::schedule::{self, ProbeConnection};
use super::state;
use super::types::{Action, Hint, Outcome, Policy, Probe, Role, Standing, State, Test, Traffic};
use crate::probe_interval::ProbeInterval;

/// A step that comes this long after its deadline shows that hawser was not running.
const PAUSE_MIN: Duration = Duration::from_millis(100);
/// A failure that takes this long to arrive is the expiry of a timeout in the server.
const LATE_FAILURE_MIN: Duration = Duration::from_secs(1);
/// At start, clients wait this long at most for every backend's first result.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(3);
/// Once one backend has given a good result, clients wait only this long for the others.
const SETTLE_AFTER_GOOD_RESULT_TIMEOUT: Duration = Duration::from_millis(250);

/// The health of one service's backends.
///
/// The caller reports answers and hints, calls [`Self::step`], performs the actions that it returns,
/// and routes by [`Self::standings`].
#[derive(Debug)]
pub struct Judge {
    pool: Pool,
    recent_evictions: RecentEvictions,
    own_trouble_warning: OwnTroubleWarning,
    own_lag: OwnLag,
    /// When the next step is due.
    deadline: Instant,
    /// Until then, inputs are gathered for one step.
    earliest_step: Instant,
    /// When hawser last resumed after a pause.
    resumed_at: Option<Instant>,
    /// When clients stop waiting for the first results. It is `None` once they have stopped.
    settle_deadline: Option<Instant>,
}

impl Judge {
    /// Creates a judge without backends. The same seed and inputs give the same decisions.
    pub fn new(now: Instant, policy: Policy, seed: u64) -> Self {
        Self {
            pool: Pool::new(policy, seed),
            recent_evictions: RecentEvictions::default(),
            own_trouble_warning: OwnTroubleWarning::default(),
            own_lag: OwnLag::default(),
            deadline: now,
            earliest_step: now,
            resumed_at: None,
            settle_deadline: Some(now + SETTLE_TIMEOUT),
        }
    }

    /// Sets the backends, in order of preference. One that is left out drains and is then forgotten.
    pub fn set_backends(&mut self, now: Instant, listed: &[(Address, Role)]) {
        self.pool.set_backends(now, listed);
    }

    /// Changes the policy. If the set of tests changes, all results are discarded and clients wait
    /// for new ones, as they do at start.
    pub fn set_policy(&mut self, now: Instant, policy: Policy) {
        if policy.tests != self.pool.policy.tests {
            for backend in &mut self.pool.backends {
                backend.heartbeat = CheckState::default();
                backend.readiness = CheckState::default();
            }
            self.settle_deadline = Some(now + SETTLE_TIMEOUT);
        }
        self.pool.policy = policy;
    }

    /// Sets how long a listed server must have been ready before a fallback is evicted (rule 8).
    pub(crate) fn set_fallback_timeout(&mut self, timeout: Duration) {
        self.pool.fallback_timeout = Some(timeout);
    }

    /// Sets the interval of the heartbeat of a backend in use, with which the other routine probes
    /// scale. It is 1 s at first, and is limited to between 100 ms and a minute.
    pub fn set_probe_interval(&mut self, interval: Duration) {
        self.pool.probe_settings.interval = ProbeInterval::new(interval);
    }

    pub(crate) fn set_probe_settings(&mut self, settings: ProbeSettings) {
        self.pool.probe_settings = settings;
    }

    /// Returns how much the backend's latest readiness probe must ask.
    pub(crate) fn readiness_scope(&self, backend: Address) -> ReadinessScope {
        let backend = self.pool.find(backend);
        backend.map_or(ReadinessScope::Full, |backend| backend.probe_history.readiness_scope)
    }

    /// Says that the backends are members of a datastore such as etcd. One that has lost its peers
    /// still sends bytes to its clients, so its readiness is tested often while it has traffic.
    pub fn set_datastore(&mut self, is_datastore: bool) {
        self.pool.is_datastore = is_datastore;
    }

    /// Sets which ready backends rank below the other ready ones. This never resets a connection.
    pub fn set_demoted(&mut self, is_demoted: impl Fn(Address) -> bool) {
        for backend in &mut self.pool.backends {
            backend.demoted = is_demoted(backend.address);
        }
    }

    /// Sets which backends an operator has taken out. Such a backend gets no new connections and
    /// cannot be a witness, but it is still probed and can still be evicted.
    pub fn set_admin_disabled(&mut self, is_disabled: impl Fn(Address) -> bool) {
        for backend in &mut self.pool.backends {
            backend.admin_disabled = is_disabled(backend.address);
        }
    }

    /// Sets which backends an operator has taken out for a limited time. Such a backend is dialled,
    /// and is a witness, only when no other is usable.
    pub(crate) fn set_last_resort(&mut self, is_last_resort: impl Fn(Address) -> bool) {
        for backend in &mut self.pool.backends {
            backend.last_resort = is_last_resort(backend.address);
        }
    }

    /// Sets which backends belong to another cluster. Such a backend is excluded as if an operator
    /// had taken it out, and its passes say nothing about our credentials.
    pub(crate) fn set_foreign(&mut self, is_foreign: impl Fn(Address) -> bool) {
        for backend in &mut self.pool.backends {
            backend.foreign = is_foreign(backend.address);
        }
    }

    /// Reports that probes now use other credentials or settings, and that the caller will report no
    /// answer to an earlier probe. Rejections are forgotten, and every test is sent again (rule 5).
    pub(crate) fn on_new_credentials(&mut self, now: Instant) {
        self.own_trouble_warning.end_period();
        for index in 0..self.pool.backends.len() {
            let backend = &mut self.pool.backends[index];
            backend.untrusted = false;
            if backend.readiness.is_rejected() {
                backend.readiness.clear_result();
            }
            let address = backend.address;
            self.on_probes_dropped(now, address);
            self.probe_now(now, address);
        }
    }

    /// Sends each of a backend's tests that awaits no answer. Unlike a hint, this has no budget.
    pub(crate) fn probe_now(&mut self, now: Instant, backend: Address) {
        let Some(index) = self.pool.index_of(backend) else { return };
        let clock = Clock::new(now);
        for &test in self.pool.policy.tests.all() {
            if self.pool.backends[index].check(test).silent_since.is_none() {
                schedule::send_probe(&mut self.pool, &clock, index, test, ProbeConnection::Kept);
            }
        }
    }

    /// Evicts a backend at an operator's request, which needs no witness. The eviction shows in
    /// [`Standing::evictions`], and no [`Action::Evict`] is returned for it.
    pub fn force_evict(&mut self, backend: Address) {
        if let Some(backend) = self.pool.find_mut(backend) {
            backend.count_eviction();
        }
    }

    /// Gives a backend the state that it had in the process before an upgrade. The first probes then
    /// confirm or change that state.
    pub fn restore_state(
        &mut self,
        now: Instant,
        backend: Address,
        state: State,
        since: Instant,
        reason: &str,
        latency: Option<Duration>,
    ) {
        if let Some(backend) = self.pool.find_mut(backend) {
            backend.restore_state(now, state, since, reason, latency);
        }
    }

    /// Reports that the caller has cancelled a backend's unanswered probes. They are sent again, and
    /// their silence does not count against the backend (rule 3).
    pub fn on_probes_dropped(&mut self, now: Instant, backend: Address) {
        let Some(index) = self.pool.index_of(backend) else { return };
        let clock = Clock::new(now);
        for &test in self.pool.policy.tests.all() {
            let backend = &mut self.pool.backends[index];
            if backend.check(test).silent_since.is_none() {
                continue;
            }
            if !backend.has_failed() {
                backend.check_mut(test).restart_fail_timer(now);
            }
            if let Some(eviction_check) = &mut backend.eviction_check {
                eviction_check.extend_once(now);
            }
            schedule::send_probe(&mut self.pool, &clock, index, test, ProbeConnection::New);
        }
    }

    /// Reports a probe's outcome. `latency` is the time of the probe's slowest exchange, without the
    /// time to set up its connection.
    pub fn on_answer(
        &mut self,
        now: Instant,
        probe: Probe,
        outcome: Outcome,
        latency: Option<Duration>,
    ) {
        self.discount_pause(now);
        let Some(backend) = self.pool.find_mut(probe.backend) else { return };
        // An answer to readiness shows that the process is alive, as bytes sent to a client do.
        if probe.test == Test::Readiness && latency.is_some() {
            backend.record_sign_of_life(now);
        }
        // A server that waits for its datastore and then reports the failure is neither far away nor
        // overloaded, and must not gain time by it (rule 4).
        let is_late_failure = matches!(outcome, Outcome::Failed(_) | Outcome::Unfit(_))
            && latency >= Some(LATE_FAILURE_MIN);
        backend.record_answer(now, probe, outcome);

        // A latency that includes a pause of hawser says nothing about the network.
        let spans_pause = self.resumed_at.is_some_and(|resumed_at| resumed_at >= probe.asked_at);
        if let Some(latency) = latency
            && !spans_pause
            && !is_late_failure
        {
            let omits_read = probe.test == Test::Readiness
                && backend.probe_history.readiness_scope == ReadinessScope::OwnChecks
                && !backend.has_slowed(probe.test);
            let check = backend.check_mut(probe.test);
            let usual = if check.latency.is_some() { check.round_trip() } else { latency };
            let mut latency = self.own_lag.discount(latency, probe.asked_at, usual);
            // `/readyz` alone can be far quicker than a read, which would then look like a slowdown.
            if omits_read {
                latency = latency.max(usual);
            }
            check.record_latency(now, probe.asked_at, latency);
        }
    }

    /// Reports a sign of trouble, so that the backend is probed in the next step.
    pub fn on_hint(&mut self, now: Instant, backend: Address, hint: Hint) {
        self.discount_pause(now);
        let Some(index) = self.pool.index_of(backend) else { return };
        schedule::probe_on_hint(&mut self.pool, &Clock::new(now), index, hint);
        if hint == Hint::DialFailed {
            self.pool.backends[index].dial_failed_at = Some(now);
        }
    }

    /// Applies the rules and returns what to do. Call this after every input and at
    /// [`Self::deadline`].
    pub fn step(&mut self, now: Instant, traffic: impl Fn(Address) -> Traffic) -> Vec<Action> {
        self.discount_pause(now);
        let clock = Clock::new(now);
        let pool = &mut self.pool;

        let least_fail_timeout =
            self.recent_evictions.least_fail_timeout(&clock, pool.policy.failover_after);
        for backend in &mut pool.backends {
            backend.traffic = traffic(backend.address);
            if let Some(heard_at) = backend.traffic.heard_at {
                backend.record_sign_of_life(heard_at);
            }
            backend.update_fail_timeouts(least_fail_timeout);
        }
        pool.forget(|backend| can_be_forgotten(backend, &clock));

        state::update_all(pool, &clock);
        pool.overview = Overview::new(&pool.backends, &pool.policy, &clock);
        self.own_trouble_warning.update(pool, &clock);
        for index in 0..pool.backends.len() {
            eviction::evict_or_hold(pool, &mut self.recent_evictions, &clock, index);
        }
        schedule::send_due_probes(pool, &clock);
        for index in 0..pool.backends.len() {
            schedule::probe_if_traffic_has_stopped(pool, &clock, index);
            own_lag::watch_for_lag(&pool.backends[index], &clock);
        }
        self.update_settling(&clock);

        let spacing = step_spacing(self.pool.backends.len(), self.pool.policy.failover_after);
        self.earliest_step = now + spacing;
        self.deadline = clock.next_deadline().max(self.earliest_step);
        self.take_actions()
    }

    /// Returns the time before which answers and hints should not cause a step. A step takes time
    /// in proportion to the number of backends, so a service with many gathers its inputs.
    pub(crate) fn earliest_step(&self) -> Instant {
        self.earliest_step
    }

    /// Returns the probes that inputs have asked for since the last step. Their timers are already
    /// running, so a caller that delays the next step must send them now.
    pub(crate) fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.pool.actions)
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = Address> {
        self.pool.backends.iter().map(|backend| backend.address)
    }

    pub(crate) fn knows(&self, backend: Address) -> bool {
        self.pool.index_of(backend).is_some()
    }

    /// Returns when [`Self::step`] must next be called.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Returns every backend's standing, best first.
    pub fn standings(&self) -> Vec<Standing> {
        let policy = &self.pool.policy;
        let mut standings: Vec<_> =
            self.pool.backends.iter().map(|backend| backend.standing(policy)).collect();
        standings.sort_by_key(|standing| standing.rank);
        standings
    }

    /// Returns the last result of each of a backend's tests. The list is empty for an address that
    /// the judge does not know.
    pub fn evidence(&self, now: Instant, backend: Address) -> Vec<Evidence> {
        let Some(backend) = self.pool.find(backend) else { return Vec::new() };
        let tests = self.pool.policy.tests.all();
        tests.iter().map(|&test| Evidence::new(now, test, backend.check(test))).collect()
    }

    /// Has clients wait for the first results, unless they already do. This is for backends that
    /// became known only after the wait at start had ended.
    pub(crate) fn await_first_results(&mut self, now: Instant) {
        self.settle_deadline.get_or_insert(now + SETTLE_TIMEOUT);
    }

    /// Returns whether clients should wait for the backends' first results.
    pub fn is_settling(&self) -> bool {
        self.settle_deadline.is_some()
    }

    /// Detects that hawser has not been running, and keeps that time from counting as a backend's
    /// silence (rule 3).
    fn discount_pause(&mut self, now: Instant) {
        self.own_lag.record(self.deadline, now);
        let pause = now.saturating_duration_since(self.deadline);
        if pause < PAUSE_MIN {
            return;
        }
        let is_outage = pause >= OUTAGE_MIN;
        for backend in &mut self.pool.backends {
            if is_outage {
                backend.eviction_check = None;
            } else if let Some(eviction_check) = &mut backend.eviction_check {
                eviction_check.extend_once(now);
            }
            backend.heartbeat.discount_pause(now, pause);
            backend.readiness.discount_pause(now, pause);
        }
        if is_outage {
            self.pool.own_recoveries.record(now);
        }
        self.deadline = now;
        self.resumed_at = Some(now);
    }

    fn update_settling(&mut self, clock: &Clock) {
        let Some(mut deadline) = self.settle_deadline else { return };
        let backends = &self.pool.backends;
        let has_result =
            |backend: &Backend| backend.state != State::Unknown || backend.readiness.has_result();
        if backends.iter().any(|backend| has_result(backend) && backend.state <= State::Unknown) {
            deadline = deadline.min(clock.now + SETTLE_AFTER_GOOD_RESULT_TIMEOUT);
        }
        let all_have_results = !backends.is_empty() && backends.iter().all(has_result);
        if all_have_results || clock.has_reached(deadline) {
            self.settle_deadline = None;
        } else {
            self.settle_deadline = Some(deadline);
        }
    }
}

fn can_be_forgotten(backend: &Backend, clock: &Clock) -> bool {
    backend.unlisted
        && backend.traffic.open == 0
        && clock.has_reached(backend.listing_changed_at + DRAIN_TIMEOUT)
}
