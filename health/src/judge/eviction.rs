//! Decides whether a backend is evicted (rule 2). Only an operator's eviction bypasses this.
//!
//! 1. `eviction_reasons` lists the backend's pending evictions, each with a time at which it is due.
//! 2. One response timeout before that time, an eviction check starts: the backend and its best
//!    witnesses are sent the same test at the same moment.
//! 3. If the backend passes, its failure ends and so does the check. If the reason still holds and a
//!    witness has passed, the backend is evicted.
//! 4. If there is no witness, the backend's connections are held.

use std::time::{Duration, Instant};

use super::clock::Clock;
use super::eviction_check::{EvictionCheck, EvictionReason, PendingEviction};
use super::eviction_reasons::{self, pending_evictions};
use super::pool::Pool;
use super::schedule::{ProbeConnection, send_probe};
use super::types::{Action, State};
use super::witness::can_be_witness;

/// An eviction check starts again if no witness has passed this long after the eviction became
/// possible. That happens when the witnesses only throttle their probes.
const WITNESS_TIMEOUT: Duration = Duration::from_secs(5);
const EVICTION_REMEMBERED_FOR: Duration = Duration::from_secs(60);

/// The times of the latest evictions for failure. Evictions at the end of a drain do not count.
#[derive(Debug, Default)]
pub(super) struct RecentEvictions {
    newest_first: [Option<Instant>; 4],
}

impl RecentEvictions {
    fn record(&mut self, now: Instant) {
        self.newest_first.rotate_right(1);
        self.newest_first[0] = Some(now);
    }

    /// Returns `failover_after` times 1, 1.2, 1.8, 2.8 or 4.2, for 0 to 4 recent evictions.
    ///
    /// One eviction is routine, but several in a row suggest that moving the clients is what
    /// overloads the servers (rule 4).
    pub(super) fn least_fail_timeout(&self, clock: &Clock, failover_after: Duration) -> Duration {
        let mut count = 0;
        for &evicted_at in self.newest_first.iter().flatten() {
            if !clock.has_reached(evicted_at + EVICTION_REMEMBERED_FOR) {
                count += 1;
            }
        }
        // The multiplier is 1 + count² / 5.
        failover_after + failover_after * count * count / 5
    }
}

enum Progress {
    /// The backend at index `witness` has passed, so the eviction goes ahead.
    Confirmed {
        witness: usize,
    },
    Waiting,
    Abandoned,
}

/// Takes the backend at `index` one step towards an eviction, if there is a reason for one.
pub(super) fn evict_or_hold(
    pool: &mut Pool,
    recent: &mut RecentEvictions,
    clock: &Clock,
    index: usize,
) {
    let backend = &mut pool.backends[index];
    if backend.traffic.open == 0 {
        backend.has_connections_since = None;
        backend.eviction_check = None;
        // Dials count as connections, so those of a bad backend come and go. Its hold is reported
        // again only if it has been usable in between.
        if backend.state <= State::Unknown {
            backend.hold_reported = false;
        }
        return;
    }
    backend.has_connections_since.get_or_insert(clock.now);
    let running_check = backend.eviction_check.take();
    let all_pending = pending_evictions(pool, clock, &pool.backends[index]);

    if let Some(mut check) = running_check
        && let Some(pending) = all_pending.iter().find(|pending| check.is_for(pending))
    {
        match continue_check(pool, clock, &mut check, pending) {
            Progress::Confirmed { witness } => {
                if matches!(pending.reason, EvictionReason::Failing(_)) {
                    recent.record(clock.now);
                }
                evict(pool, clock.now, index, witness, pending);
                return;
            }
            Progress::Waiting => {
                pool.backends[index].eviction_check = Some(check);
                return;
            }
            Progress::Abandoned => {}
        }
    }
    for pending in &all_pending {
        if let Some(check) = start_check(pool, clock, index, pending) {
            pool.backends[index].eviction_check = Some(check);
            return;
        }
    }
    report_hold(pool, clock, index, &all_pending);
}

/// Sends the probes of an eviction check. Returns `None` if it is too early or there is no witness.
fn start_check(
    pool: &mut Pool,
    clock: &Clock,
    index: usize,
    pending: &PendingEviction,
) -> Option<EvictionCheck> {
    if !clock.has_reached(pending.due_at - pending.response_timeout) {
        return None;
    }
    let witnesses =
        pool.best_alternatives(index, |candidate| can_be_witness(pool, clock, candidate, pending));
    if witnesses.is_empty() {
        return None;
    }
    if let Some(test) = pending.test {
        let connection = ProbeConnection::to_compare_with(pool.backends[index].check(test));
        for &witness in &witnesses {
            send_probe(pool, clock, witness, test, connection);
        }
        if !pool.backends[index].awaits_last_connection(test) {
            send_probe(pool, clock, index, test, ProbeConnection::Kept);
        }
    }
    clock.wake_at(clock.now + pending.response_timeout);
    let addresses = witnesses.iter().map(|&witness| pool.backends[witness].address).collect();
    Some(EvictionCheck::new(clock.now, pending.reason, addresses))
}

fn continue_check(
    pool: &Pool,
    clock: &Clock,
    check: &mut EvictionCheck,
    pending: &PendingEviction,
) -> Progress {
    check.witnesses.retain(|&address| {
        pool.find(address).is_some_and(|witness| can_be_witness(pool, clock, witness, pending))
    });
    let earliest_eviction = check.earliest_eviction(pending);
    if clock.has_reached(earliest_eviction)
        && let Some(witness) = first_witness_that_passed(pool, check, pending)
    {
        return Progress::Confirmed { witness };
    }
    if check.witnesses.is_empty() || clock.has_reached(earliest_eviction + WITNESS_TIMEOUT) {
        return Progress::Abandoned;
    }
    Progress::Waiting
}

fn first_witness_that_passed(
    pool: &Pool,
    check: &EvictionCheck,
    pending: &PendingEviction,
) -> Option<usize> {
    let mut witnesses = check.witnesses.iter().filter_map(|&address| pool.index_of(address));
    let Some(test) = pending.test else { return witnesses.next() };
    witnesses.find(|&witness| pool.backends[witness].check(test).has_passed_since(check.started_at))
}

fn evict(pool: &mut Pool, now: Instant, index: usize, witness: usize, pending: &PendingEviction) {
    let witness_result = match pending.test {
        Some(test) => pool.backends[witness].check(test).describe(now),
        None => "is listed".to_owned(),
    };
    let witness = pool.backends[witness].address;
    let backend = &mut pool.backends[index];
    let reason = eviction_reasons::describe(now, backend, pending);

    backend.count_eviction();
    backend.has_connections_since = None;
    backend.hold_reported = false;
    pool.actions.push(Action::Evict {
        backend: backend.address,
        witness,
        connections: backend.traffic.open,
        reason: format!("{reason}, and {witness} {witness_result}"),
    });
}

/// Reports, once, that an eviction is due and has no witness.
fn report_hold(pool: &mut Pool, clock: &Clock, index: usize, all_pending: &[PendingEviction]) {
    let backend = &mut pool.backends[index];
    if all_pending.is_empty() {
        backend.hold_reported = false;
        return;
    }
    let Some(due) = all_pending.iter().find(|pending| clock.has_reached(pending.due_at)) else {
        return;
    };
    if backend.hold_reported {
        return;
    }
    backend.hold_reported = true;
    let reason = eviction_reasons::describe(clock.now, backend, due);
    pool.actions.push(Action::Hold {
        backend: backend.address,
        reason: format!("{reason}, but no other backend is shown to be better"),
    });
}
