//! When probes are sent: cheap ones often, expensive ones seldom, and both at once on a hint.

use std::time::Duration;

use super::backend::Backend;
use super::check::CheckState;
use super::clock::Clock;
use super::intervals::{Activity, FAST_PROBES_MAX, Intervals};
use super::pool::Pool;
use super::probe_history::ReadinessScope;
use super::types::{Action, Hint, Probe, State, Test};

/// Each interval is multiplied by a random factor from 0.85 to 1.15.
const INTERVAL_FACTOR_MIN: f32 = 0.85;
const INTERVAL_FACTOR_SPREAD: f32 = 0.3;

const FAST_RETRY_INTERVAL_MAX: Duration = Duration::from_secs(1);

const FAILED_DIAL_REMEMBERED_FOR: Duration = Duration::from_secs(60);

/// Which connection a probe uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ProbeConnection {
    /// The kept connection, or a new one if that is busy or broken.
    Kept,
    New,
}

impl ProbeConnection {
    /// Returns the connection on which other backends are probed to compare them with `troubled`.
    ///
    /// After a rejection it must be a new one, because an open TLS connection may predate a change
    /// of credentials or the certificate's expiry, and would still pass (rule 5).
    pub(super) fn to_compare_with(troubled: &CheckState) -> Self {
        if troubled.is_rejected() { Self::New } else { Self::Kept }
    }
}

pub(super) fn send_due_probes(pool: &mut Pool, clock: &Clock) {
    let intervals = Intervals::new(pool, clock.now);
    for index in 0..pool.backends.len() {
        let backend = &mut pool.backends[index];
        backend.probe_history.record_connections(clock.now, backend.traffic.open);
        let activity = intervals.activity(index, backend);
        for &test in pool.policy.tests.all() {
            let backend = &pool.backends[index];
            if is_due(pool, clock, &intervals, backend, test, activity) {
                let scope = intervals.routine_scope(backend, activity);
                send_probe_with_scope(pool, clock, index, test, ProbeConnection::Kept, scope);
            }
            if activity == Activity::InUse {
                probe_alternatives_if_troubled(pool, clock, index, test);
            }
        }
    }
}

pub(super) fn probe_on_hint(pool: &mut Pool, clock: &Clock, index: usize, hint: Hint) {
    let tests = pool.policy.tests.all();
    let backend = &mut pool.backends[index];
    if !tests.iter().any(|&test| hint_adds_to(backend, test, hint)) {
        return;
    }
    if !backend.hint_budget.try_spend(clock.now) {
        backend.probe_history.unserved_hint_at = Some(clock.now);
        return;
    }
    let spares_heartbeat =
        tests.contains(&Test::Readiness) && !readiness_missed_failed_dial(backend, clock);
    for &test in tests {
        let backend = &pool.backends[index];
        if !hint_adds_to(backend, test, hint) {
            continue;
        }
        let connection = match hint {
            // Slow dials are expected of a server that has slowed, and a handshake adds to its load.
            Hint::DialSlow if backend.has_slowed(test) => ProbeConnection::Kept,
            // If the listener has closed, a kept connection cannot be replaced. Readiness is enough to
            // show that, and the heartbeat goes on showing whether the server still serves (rule 6).
            Hint::DialFailed if test == Test::Heartbeat && spares_heartbeat => {
                ProbeConnection::Kept
            }
            // A kept connection can work while new ones fail.
            Hint::DialSlow | Hint::DialFailed => ProbeConnection::New,
            Hint::Disturbance => ProbeConnection::Kept,
        };
        send_probe(pool, clock, index, test, connection);
    }
}

/// A hint adds nothing to a test that is already being retried or awaits an answer.
fn hint_adds_to(backend: &Backend, test: Test, hint: Hint) -> bool {
    let may_hang_while_draining =
        hint == Hint::Disturbance && backend.has_only_kept_connection(test);
    backend.check(test).silent_since.is_none()
        && (backend.state <= State::Leaving || may_hang_while_draining)
}

/// Returns whether readiness has passed since a recent failed dial. A supervisor's readiness does
/// that when its listener has closed, because it keeps its connection to save a check of the token.
fn readiness_missed_failed_dial(backend: &Backend, clock: &Clock) -> bool {
    backend.dial_failed_at.is_some_and(|failed_at| {
        clock.now < failed_at + FAILED_DIAL_REMEMBERED_FOR
            && backend.readiness.has_passed_since(failed_at)
    })
}

/// Traffic also stops when all is well, so this leaves the last of the budget to a waiting client.
pub(super) fn probe_if_traffic_has_stopped(pool: &mut Pool, clock: &Clock, index: usize) {
    if pool.policy.tests.all().is_empty() {
        return;
    }
    let backend = &mut pool.backends[index];
    if !backend.steady_traffic.has_stopped(clock, backend.traffic) {
        return;
    }
    if backend.hint_budget.has_spare(clock.now) {
        probe_on_hint(pool, clock, index, Hint::Disturbance);
    } else {
        backend.probe_history.unserved_hint_at = Some(clock.now);
    }
}

pub(super) fn send_probe(
    pool: &mut Pool,
    clock: &Clock,
    index: usize,
    test: Test,
    connection: ProbeConnection,
) {
    send_probe_with_scope(pool, clock, index, test, connection, ReadinessScope::Full);
}

fn send_probe_with_scope(
    pool: &mut Pool,
    clock: &Clock,
    index: usize,
    test: Test,
    connection: ProbeConnection,
    scope: ReadinessScope,
) {
    let backend = &mut pool.backends[index];
    if test == Test::Readiness {
        backend.probe_history.record_readiness_probe(clock.now, scope);
    }
    let fresh = connection == ProbeConnection::New;
    let probe = Probe { backend: backend.address, test, asked_at: clock.now, fresh };
    let check = backend.check_mut(test);
    // Several rules can ask for the same probe in one step.
    if check.last_sent_at == Some(clock.now) && !fresh {
        return;
    }
    let interval_factor = INTERVAL_FACTOR_MIN + INTERVAL_FACTOR_SPREAD * pool.random.f32();
    check.record_probe(clock.now, interval_factor);
    if let Some(overdue_at) = check.overdue_at() {
        clock.wake_at(overdue_at);
    }
    pool.actions.push(Action::Ask(probe));
}

/// When a backend in use has trouble, new connections go to backends whose last result may be a
/// minute old, so those are probed now. This also shows early whether the trouble is shared (rule 1).
fn probe_alternatives_if_troubled(pool: &mut Pool, clock: &Clock, index: usize, test: Test) {
    let check = pool.backends[index].check(test);
    let Some(trouble_since) = check.failing_since(clock).or(check.draining_since()) else { return };
    let connection = ProbeConnection::to_compare_with(check);
    let alternatives = pool.best_alternatives(index, |other| {
        other.state <= State::Unknown || other.check(test).is_passing(clock)
    });
    for alternative in alternatives {
        let check = pool.backends[alternative].check(test);
        let was_probed_since = check.last_sent_at.is_some_and(|sent_at| sent_at >= trouble_since);
        if check.silent_since.is_none() && !was_probed_since {
            send_probe(pool, clock, alternative, test, connection);
        }
    }
}

fn is_due(
    pool: &Pool,
    clock: &Clock,
    intervals: &Intervals,
    backend: &Backend,
    test: Test,
    activity: Activity,
) -> bool {
    let check = backend.check(test);
    let Some(last_sent_at) = check.last_sent_at else { return true };
    let heartbeat_has_trouble = backend.heartbeat.failing_since(clock).is_some()
        || backend.heartbeat.draining_since().is_some();
    // Only this test can still tell whether the server drains or hangs, so it follows a refusal at once.
    let is_last_test = backend.has_only_kept_connection(test) && backend.traffic.open > 0;
    if is_last_test && check.silent_since.is_none() && Some(last_sent_at) < backend.refused_since()
    {
        return true;
    }
    if test == Test::Readiness && heartbeat_has_trouble && !is_last_test {
        return false;
    }
    let wait = if needs_fast_retry(pool, clock, backend, test) {
        check.response_timeout().min(FAST_RETRY_INTERVAL_MAX).max(check.round_trip() * 2)
    } else {
        let Some(interval) = intervals.between_probes(backend, test, activity) else {
            return false;
        };
        interval.mul_f32(check.interval_factor)
    };
    clock.has_reached(last_sent_at + wait)
}

/// Fast retries exist to prevent a needless eviction, so they are sent only when one is likely:
/// there are connections to lose, and another backend has passed since the failure began.
fn needs_fast_retry(pool: &Pool, clock: &Clock, backend: &Backend, test: Test) -> bool {
    let check = backend.check(test);
    let Some(failing_since) = check.failing_since(clock) else { return false };
    backend.traffic.open > 0
        && check.probes_since_pass < FAST_PROBES_MAX
        && !check.is_rejected()
        && !backend.awaits_last_connection(test)
        // More handshakes would add to the load of a server that has slowed.
        && !backend.has_slowed(test)
        && pool.overview.has_any_passed_since(test, failing_since)
}
