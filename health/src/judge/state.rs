//! Derives each backend's [`State`] from the results of its tests. The worst result decides.

use std::time::{Duration, Instant};

use super::backend::Backend;
use super::check::CheckResult;
use super::clock::Clock;
use super::pool::Pool;
use super::types::{Action, State, Test, Tests};
use crate::backoff::Backoff;

/// How long a backend that passes again stays recovering. The time doubles with each flap (rule 4).
const HOLD_DOWN: Backoff =
    Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(60) };
const FLAPS_FORGOTTEN_AFTER: Duration = Duration::from_secs(300);
/// Without probes, only another dial can show that a backend is back, so it is down only this long.
const RETRY_UNPROBED_AFTER: Duration = Duration::from_secs(5);

/// A state, and the evidence that it is based on.
#[derive(Clone, Copy)]
struct Assessment {
    state: State,
    basis: Basis,
}

#[derive(Clone, Copy)]
enum Basis {
    Test(Test),
    Unlisted,
    Dials,
}

/// Updates the state of every backend, and reports each change.
pub(super) fn update_all(pool: &mut Pool, clock: &Clock) {
    let last_accepted_at = last_accepted_at(&pool.backends);
    for backend in &mut pool.backends {
        let from = backend.state;
        let assessment = assess(backend, clock, pool.policy.tests, last_accepted_at);
        enter(backend, clock, assessment.state);
        if backend.state != from {
            pool.actions.push(Action::Changed {
                backend: backend.address,
                from,
                to: backend.state,
                reason: explain(backend, clock.now, assessment.basis),
            });
        }
    }
}

/// Returns the latest time at which our credentials are known to have been good: when the newest
/// probe was sent among the backends that pass readiness.
fn last_accepted_at(backends: &[Backend]) -> Option<Instant> {
    backends
        .iter()
        .filter(|backend| backend.readiness.has_passed() && !backend.foreign)
        .filter_map(|backend| backend.readiness.last_pass_sent_at)
        .max()
}

fn assess(
    backend: &Backend,
    clock: &Clock,
    tests: Tests,
    last_accepted_at: Option<Instant>,
) -> Assessment {
    let by_test = |test| Assessment {
        state: state_by_test(backend, clock, test, last_accepted_at),
        basis: Basis::Test(test),
    };
    let assessment = match tests {
        Tests::None => Assessment { state: state_by_dials(backend, clock), basis: Basis::Dials },
        Tests::Connect => by_test(Test::Heartbeat),
        Tests::Both => {
            let heartbeat = by_test(Test::Heartbeat);
            let readiness = by_test(Test::Readiness);
            // Passing readiness also shows that the process is alive, so a heartbeat without a
            // result does not matter. Only a heartbeat that shows trouble can decide.
            if heartbeat.state > State::Unknown && heartbeat.state >= readiness.state {
                heartbeat
            } else {
                readiness
            }
        }
    };
    if backend.unlisted && assessment.state < State::Leaving {
        return Assessment { state: State::Leaving, basis: Basis::Unlisted };
    }
    assessment
}

fn state_by_dials(backend: &Backend, clock: &Clock) -> State {
    match backend.dial_failed_at {
        Some(failed_at) if !clock.has_reached(failed_at + RETRY_UNPROBED_AFTER) => State::Down,
        _ => State::Ready,
    }
}

fn state_by_test(
    backend: &Backend,
    clock: &Clock,
    test: Test,
    last_accepted_at: Option<Instant>,
) -> State {
    let by_fail_timer = state_by_fail_timer(backend, clock, test);
    match backend.check(test).result {
        CheckResult::Rejected { .. } => {
            // A rejection is the backend's fault only if another has accepted us since (rule 5).
            let accepted_elsewhere = last_accepted_at > backend.readiness.failed_since();
            if accepted_elsewhere { State::NotReady } else { State::Unknown }
        }
        CheckResult::Failed { .. } if test == Test::Readiness => State::NotReady,
        CheckResult::Refused { .. } => State::Down,
        CheckResult::Leaving { .. } => by_fail_timer.unwrap_or(State::Leaving),
        CheckResult::Passed => by_fail_timer.unwrap_or(State::Ready),
        CheckResult::Failed { .. } | CheckResult::NotSent(_) | CheckResult::NoAnswerYet => {
            by_fail_timer.unwrap_or(State::Unknown)
        }
    }
}

/// Returns `None` if the test is not failing.
fn state_by_fail_timer(backend: &Backend, clock: &Clock, test: Test) -> Option<State> {
    let failing_since = backend.check(test).failing_since(clock)?;
    if !clock.has_reached(backend.fail_deadline(test, failing_since)) {
        return Some(State::Suspect);
    }
    match test {
        Test::Heartbeat => Some(State::Down),
        Test::Readiness => Some(State::NotReady),
    }
}

/// Puts the backend in the assessed state, except that it is recovering until its hold-down ends.
fn enter(backend: &mut Backend, clock: &Clock, assessed: State) {
    backend.state = assessed;
    match assessed {
        State::Ready | State::Recovering => apply_hold_down(backend, clock),
        State::Suspect => {}
        State::Unknown | State::Leaving => backend.passing_since = None,
        State::NotReady | State::Down => {
            if backend.passing_since.is_some() {
                backend.flaps += 1;
            }
            backend.passing_since = None;
        }
    }
    if backend.heartbeat.has_passed() && backend.state != State::Down {
        backend.reachable_since.get_or_insert(clock.now);
    } else {
        backend.reachable_since = None;
    }
}

fn apply_hold_down(backend: &mut Backend, clock: &Clock) {
    let passing_since = *backend.passing_since.get_or_insert(clock.now);
    if backend.flaps == 0 {
        return;
    }
    if clock.has_reached(passing_since + FLAPS_FORGOTTEN_AFTER) {
        backend.flaps = 0;
    } else if !clock.has_reached(passing_since + hold_down(backend)) {
        backend.state = State::Recovering;
    }
}

fn hold_down(backend: &Backend) -> Duration {
    HOLD_DOWN.delay(backend.flaps.saturating_sub(1))
}

fn explain(backend: &Backend, now: Instant, basis: Basis) -> String {
    let evidence = match basis {
        Basis::Test(test) => backend.describe(now, test),
        Basis::Unlisted => "it is no longer listed".to_owned(),
        Basis::Dials if backend.state == State::Down => "a dial failed".to_owned(),
        Basis::Dials => "it is not probed, and no dial has failed lately".to_owned(),
    };
    if backend.state == State::Recovering {
        return format!("{evidence}; ready in {} s", hold_down(backend).as_secs());
    }
    evidence
}
