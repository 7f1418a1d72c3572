//! Finds the reasons to evict a backend, and the time at which each is due (rules 2, 6 and 8).

use std::time::{Duration, Instant};

use super::backend::Backend;
use super::clock::Clock;
use super::eviction_check::{EvictionReason, PendingEviction};
use super::pool::Pool;
use super::types::{Role, State, Test};

/// How long a backend that still works keeps its connections once they should move elsewhere.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// A random part of this is added to a fallback's drain, so that a fleet does not leave it at once.
const FALLBACK_DRAIN_SPREAD: Duration = Duration::from_secs(25);

/// Returns the evictions that are pending for `backend`, most urgent first: for its heartbeat, for
/// its readiness, and for the drain that ends soonest.
pub(super) fn pending_evictions(
    pool: &Pool,
    clock: &Clock,
    backend: &Backend,
) -> Vec<PendingEviction> {
    let mut pending = Vec::new();
    pending.extend(for_failure(clock, backend, Test::Heartbeat));
    pending.extend(for_failure(clock, backend, Test::Readiness));
    pending.extend(for_drain(pool, backend));

    let has_connections_since = backend.has_connections_since.unwrap_or(clock.now);
    for eviction in &mut pending {
        // Connections that arrive after an eviction get a complete eviction check of their own.
        let earliest = has_connections_since + eviction.response_timeout * 2;
        eviction.due_at = eviction.due_at.max(earliest);
        // A pause of hawser itself counts as an outage that every backend shared (rule 3).
        if let Some(grace_ends_at) = pool.own_recoveries.grace_ends_at(eviction.since) {
            eviction.due_at = eviction.due_at.max(grace_ends_at);
        }
    }
    pending
}

/// Describes the reason for the log.
pub(super) fn describe(now: Instant, backend: &Backend, pending: &PendingEviction) -> String {
    let seconds = (now - pending.since).as_secs();
    match pending.reason {
        EvictionReason::Failing(test) => backend.describe(now, test),
        EvictionReason::Leaving(test) => format!("{} for {seconds} s", backend.describe(now, test)),
        EvictionReason::Unlisted => format!("not listed for {seconds} s"),
        EvictionReason::Fallback => {
            format!("it may be a VIP, a listed server has been ready for {seconds} s")
        }
    }
}

fn for_failure(clock: &Clock, backend: &Backend, test: Test) -> Option<PendingEviction> {
    let check = backend.check(test);
    let failing_since = check.failing_since(clock)?;
    // A rejected backend stays unknown until another one accepts us. Until then the fault is taken
    // to be ours (rule 5).
    if check.is_rejected() && backend.state == State::Unknown {
        return None;
    }
    Some(PendingEviction {
        reason: EvictionReason::Failing(test),
        since: check.fail_timer_start(failing_since),
        due_at: backend.fail_deadline(test, failing_since),
        test: Some(test),
        response_timeout: check.response_timeout(),
    })
}

fn for_drain(pool: &Pool, backend: &Backend) -> Option<PendingEviction> {
    let test = pool.policy.tests.strongest();
    let drain = |reason, since, timeout| PendingEviction {
        reason,
        since,
        due_at: since + timeout,
        test,
        response_timeout: match test {
            Some(test) => backend.check(test).response_timeout(),
            None => Duration::ZERO,
        },
    };

    let mut drains = Vec::new();
    for test in [Test::Readiness, Test::Heartbeat] {
        if let Some(since) = backend.check(test).draining_since() {
            drains.push(drain(EvictionReason::Leaving(test), since, DRAIN_TIMEOUT));
        }
    }
    if backend.unlisted {
        drains.push(drain(EvictionReason::Unlisted, backend.listing_changed_at, DRAIN_TIMEOUT));
    }
    if backend.role == Role::Fallback
        && let Some(member_passing_since) = pool.overview.first_member_passing_since
    {
        let since = member_passing_since.max(backend.listing_changed_at);
        let random_timeout = DRAIN_TIMEOUT + FALLBACK_DRAIN_SPREAD.mul_f32(backend.jitter);
        let timeout = pool.fallback_timeout.unwrap_or(random_timeout);
        drains.push(drain(EvictionReason::Fallback, since, timeout));
    }
    drains.into_iter().min_by_key(|drain| drain.due_at)
}
