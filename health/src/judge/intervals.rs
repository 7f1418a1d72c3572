//! How long each test of a backend waits between two probes, and how much readiness asks.
//!
//! The periods are those of the default `--probe-interval`.

use std::time::{Duration, Instant};

use super::backend::Backend;
use super::check::{CheckResult, CheckState};
use super::pool::Pool;
use super::probe_history::{ProbeSettings, ReadinessScope};
use super::types::{State, Test, Tests};
use crate::backoff::Backoff;

const HEARTBEAT_IN_USE: Duration = Duration::from_secs(1);
const HEARTBEAT_STANDBY: Duration = Duration::from_secs(5);
const HEARTBEAT_IDLE_SUPERVISOR: Duration = Duration::from_secs(15);
/// For the `tcp` probe, while the backend has connections.
const CONNECT_WITH_CONNECTIONS: Duration = Duration::from_secs(2);
const READINESS_IN_USE: Duration = Duration::from_secs(5);
/// An etcd member that has lost its peers gives no hint, because gRPC acknowledges each request that
/// then hangs. Only control-plane nodes are its clients, so these probes add up to little.
const READINESS_BUSY_MEMBER: Duration = Duration::from_millis(750);
const READINESS_STANDBY: Duration = Duration::from_secs(60);
/// A worker resets a flow that goes unacknowledged for 30 s while its backend is reachable. An
/// outage of the whole path must show in a heartbeat before that, so this does not scale.
const HEARTBEAT_WITH_CONNECTIONS_MAX: Duration = Duration::from_secs(20);
/// A backend with short connections is still in use between them.
const IN_USE_AFTER_LAST_BYTE: Duration = Duration::from_secs(10);
/// After this time the next probe of a backend in use is a full one. That makes it every seventh.
const FULL_READINESS_AFTER: Duration = Duration::from_millis(32_500);

/// One silent connection may only be in TCP's retransmission back-off. So before an eviction, up to
/// this many probes in all follow each other closely, each on a connection of its own.
pub(super) const FAST_PROBES_MAX: u32 = 4;
/// Apart from fast retries, an unanswered probe is awaited for this long, while TCP retransmits it.
/// Another probe would need a handshake, and a fleet's handshakes keep a slow server slow.
const SILENT_RETRY: Duration = Duration::from_secs(10);
/// The interval for a test that is answered but does not pass.
const FAILED_RETRY: Backoff =
    Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(5) };
/// A supervisor that is starting answers 503, closes the connection and logs an error each time.
const STARTING_SUPERVISOR_RETRY: Backoff =
    Backoff { initial: Duration::from_secs(10), max: Duration::from_secs(40) };

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    InUse,
    Standby,
}

/// What the intervals depend on besides the backend itself. It holds for one step.
pub(super) struct Intervals {
    now: Instant,
    settings: ProbeSettings,
    tests: Tests,
    is_datastore: bool,
    first_choice: Option<usize>,
    /// How many backends could take new connections. It is 0 while a backend in use has trouble.
    dependable_backends: usize,
}

impl Intervals {
    pub(super) fn new(pool: &Pool, now: Instant) -> Self {
        let mut intervals = Self {
            now,
            settings: pool.probe_settings,
            tests: pool.policy.tests,
            is_datastore: pool.is_datastore,
            first_choice: (0..pool.backends.len()).min_by_key(|&index| pool.backends[index].rank()),
            dependable_backends: 0,
        };
        for backend in &pool.backends {
            if backend.state >= State::Suspect && intervals.has_traffic(backend) {
                intervals.dependable_backends = 0;
                break;
            }
            if backend.state == State::Ready && !backend.is_excluded(&pool.policy) {
                intervals.dependable_backends += 1;
            }
        }
        intervals
    }

    pub(super) fn activity(&self, index: usize, backend: &Backend) -> Activity {
        if self.first_choice == Some(index) || self.has_traffic(backend) {
            Activity::InUse
        } else {
            Activity::Standby
        }
    }

    /// Returns the time from the test's last probe to its next one, or `None` if none is needed.
    pub(super) fn between_probes(
        &self,
        backend: &Backend,
        test: Test,
        activity: Activity,
    ) -> Option<Duration> {
        if self.is_starting_supervisor(backend) {
            // Each answer to readiness shows that the process is alive, which saves the heartbeat.
            if test == Test::Heartbeat {
                return None;
            }
            let failures = backend.readiness.probes_since_pass.saturating_sub(1);
            return Some(self.scale_retry(STARTING_SUPERVISOR_RETRY, false).delay(failures));
        }
        let check = backend.check(test);
        if check.silent_since.is_some() || !check.has_passed() {
            return Some(self.retry(check));
        }
        let period = self.period(backend, test, activity);
        let mut interval = self.settings.interval;
        // A hint that was over its budget, or a slowdown, must be resolved as soon as by default.
        let is_in_doubt = backend.probe_history.has_unserved_hint(check.last_sent_at)
            || (activity == Activity::InUse && backend.has_slowed(test));
        // These probes stand in for the hints that an etcd member does not give.
        let replaces_hints = test == Test::Readiness && self.is_busy_member(backend);
        if is_in_doubt || replaces_hints {
            interval = interval.urgent();
        }
        if test == Test::Heartbeat && backend.traffic.open > 0 {
            return Some(interval.scale(period).min(HEARTBEAT_WITH_CONNECTIONS_MAX));
        }
        Some(interval.scale(period))
    }

    /// Returns how much a readiness probe asks that is sent only because its interval has passed.
    pub(super) fn routine_scope(&self, backend: &Backend, activity: Activity) -> ReadinessScope {
        let history = &backend.probe_history;
        let is_routine = self.dependable_backends > 0
            && backend.state == State::Ready
            && backend.readiness.silent_since.is_none();
        if !is_routine {
            return ReadinessScope::Full;
        }
        if activity == Activity::Standby {
            return ReadinessScope::OwnChecks;
        }
        // An announced shutdown matters to new connections, so it is looked for while they come.
        let period = self.settings.interval.scale(FULL_READINESS_AFTER);
        let is_recent = |at: Option<Instant>, within| at.is_some_and(|at| self.now < at + within);
        let has_new_connections = is_recent(history.connections_changed_at, FULL_READINESS_AFTER)
            || (backend.traffic.open == 0 && self.has_traffic(backend));
        if has_new_connections || !is_recent(history.last_full_readiness_at, period) {
            return ReadinessScope::Full;
        }
        ReadinessScope::Datastore
    }

    /// Returns the period of a test that passes.
    fn period(&self, backend: &Backend, test: Test, activity: Activity) -> Duration {
        if self.tests == Tests::Connect {
            return match activity {
                Activity::InUse if backend.traffic.open > 0 => CONNECT_WITH_CONNECTIONS,
                Activity::InUse => READINESS_IN_USE,
                Activity::Standby => READINESS_STANDBY,
            };
        }
        // A node seldom has a client for its supervisors, and its API service probes the same hosts.
        let is_idle_supervisor = self.settings.is_paired_supervisor && !self.has_traffic(backend);
        match (test, activity) {
            (Test::Readiness, _) if self.is_busy_member(backend) => READINESS_BUSY_MEMBER,
            (Test::Heartbeat, _) if is_idle_supervisor => HEARTBEAT_IDLE_SUPERVISOR,
            // Each heartbeat of an untrusted backend costs it a handshake.
            (Test::Heartbeat, Activity::InUse) if !backend.untrusted => HEARTBEAT_IN_USE,
            (Test::Heartbeat, _) => HEARTBEAT_STANDBY,
            (Test::Readiness, Activity::InUse) if !is_idle_supervisor => READINESS_IN_USE,
            (Test::Readiness, _) => READINESS_STANDBY,
        }
    }

    fn retry(&self, check: &CheckState) -> Duration {
        let doublings = check.probes_since_pass.saturating_sub(FAST_PROBES_MAX);
        if check.silent_since.is_some() {
            let backoff = Backoff { initial: SILENT_RETRY, max: SILENT_RETRY };
            return self.scale_retry(backoff, false).delay(doublings).max(SILENT_RETRY);
        }
        let backoff = self.scale_retry(FAILED_RETRY, check.is_rejected());
        backoff.delay(doublings).max(check.response_timeout()).min(backoff.max)
    }

    /// A longer probe interval lets a back-off grow further, but only while nothing waits for the
    /// backend's recovery: there is both a backend to use and a witness, or the cause is a rejection,
    /// which lasts until the credentials change.
    fn scale_retry(&self, backoff: Backoff, is_rejected: bool) -> Backoff {
        let urgent = self.settings.interval.urgent();
        let can_wait = self.dependable_backends >= 2 || is_rejected;
        let longest = if can_wait { self.settings.interval } else { urgent };
        Backoff { initial: urgent.scale(backoff.initial), max: longest.scale(backoff.max) }
    }

    fn is_starting_supervisor(&self, backend: &Backend) -> bool {
        self.settings.is_supervisor
            && self.dependable_backends > 0
            && matches!(backend.readiness.result, CheckResult::Failed { .. })
            && backend.readiness.silent_since.is_none()
            && backend.heartbeat.has_passed()
            && backend.heartbeat.silent_since.is_none()
    }

    fn is_busy_member(&self, backend: &Backend) -> bool {
        self.is_datastore && backend.traffic.heard_at > backend.readiness.last_sent_at
    }

    fn has_traffic(&self, backend: &Backend) -> bool {
        let traffic = backend.traffic;
        traffic.open > 0
            || traffic.heard_at.is_some_and(|at| self.now < at + IN_USE_AFTER_LAST_BYTE)
    }
}
