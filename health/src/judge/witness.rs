//! Which backends can be witnesses for an eviction (rules 2, 3, 7 and 8).
//!
//! A witness is another backend that passes the test in question. It shows that the fault is not
//! shared, and that the evicted clients have a better place to go.

use super::backend::Backend;
use super::clock::Clock;
use super::eviction_check::{EvictionReason, PendingEviction};
use super::pool::Pool;
use super::types::{Role, State, Test};

/// Returns whether `candidate` can be a witness for another backend's pending eviction.
pub(super) fn can_be_witness(
    pool: &Pool,
    clock: &Clock,
    candidate: &Backend,
    pending: &PendingEviction,
) -> bool {
    let role_qualifies = role_qualifies(pool, candidate.role, pending.reason);
    let passes_test = passes_outside_grace_period(clock, candidate, pending);
    role_qualifies
        && passes_test
        && state_qualifies(candidate.state, pending.reason)
        && !candidate.is_excluded(&pool.policy)
        && !(candidate.last_resort && pool.overview.has_usable_backend)
}

fn state_qualifies(state: State, reason: EvictionReason) -> bool {
    match reason {
        // During an etcd election no server is ready, and a live one is still better than a dead one.
        EvictionReason::Failing(Test::Heartbeat) => state != State::Down,
        EvictionReason::Failing(Test::Readiness) => state <= State::Leaving,
        EvictionReason::Leaving(_) | EvictionReason::Unlisted | EvictionReason::Fallback => {
            state <= State::Recovering
        }
    }
}

/// A fallback may be a VIP, whose probes and connections can reach different servers. So it is a
/// witness only while no member passes its heartbeat, and never for leaving another fallback.
fn role_qualifies(pool: &Pool, role: Role, reason: EvictionReason) -> bool {
    if role == Role::Member {
        return true;
    }
    if reason == EvictionReason::Fallback {
        return false;
    }
    !pool.overview.is_member_alive
}

/// A candidate that has recovered from an outage since the trouble began may have shared that
/// trouble, so it does not count until its grace period ends.
fn passes_outside_grace_period(
    clock: &Clock,
    candidate: &Backend,
    pending: &PendingEviction,
) -> bool {
    let Some(test) = pending.test else { return true };
    let check = candidate.check(test);
    if !check.is_passing(clock) {
        return false;
    }
    let grace_for_test = check.recoveries.grace_ends_at(pending.since);
    let grace_for_heartbeat = candidate.heartbeat.recoveries.grace_ends_at(pending.since);
    match grace_for_test.max(grace_for_heartbeat) {
        Some(grace_ends_at) => clock.has_reached(grace_ends_at),
        None => true,
    }
}
