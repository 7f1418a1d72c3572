//! One round of planned moves, which the workers carry out together.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use hawser_net::Address;
use hawser_net::moves::{ROUND_INTERVAL, Round};

use crate::counters::ResetCause;

/// Asks the workers to reset some connections. They all draw on the same counts, so the limits hold
/// however the connections are divided among them. Unlike a plan, a request may be missed.
pub struct MoveRequest {
    pub(crate) service: u32,
    pub(crate) sources: Vec<Source>,
    pub(crate) began_before: Instant,
    pub(crate) cause: ResetCause,
    due: AtomicU32,
    overdue: AtomicU32,
    /// A worker that has not run in time must not act on an old decision.
    expires_at: Instant,
    is_cancelled: AtomicBool,
}

pub(crate) struct Source {
    pub(crate) backend: Address,
    left: AtomicU32,
    moved: AtomicU32,
}

impl MoveRequest {
    /// Makes the request for a round that was decided at `now`. Its resets count under `cause`.
    pub fn new(service: u32, round: &Round, cause: ResetCause, now: Instant) -> Self {
        let source = |&(backend, connections): &(Address, u32)| Source {
            backend,
            left: connections.into(),
            moved: 0.into(),
        };
        Self {
            service,
            sources: round.sources.iter().map(source).collect(),
            began_before: round.began_before,
            cause,
            due: round.allowance.due.into(),
            overdue: round.allowance.overdue.into(),
            expires_at: now + ROUND_INTERVAL,
            is_cancelled: false.into(),
        }
    }

    /// Has the workers reset no more connections for this request.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Returns the backends from which connections have been moved so far, with their numbers.
    pub fn moved(&self) -> impl Iterator<Item = (Address, u32)> {
        let moved = self.sources.iter().map(|source| (source.backend, source.moved.load(Relaxed)));
        moved.filter(|&(_, connections)| connections > 0)
    }

    pub(crate) fn is_open(&self, now: Instant) -> bool {
        now < self.expires_at && !self.is_cancelled.load(Relaxed) && self.due.load(Relaxed) > 0
    }

    /// Returns whether the caller must reset one connection of the source at this index. What a
    /// failed claim has taken is not given back, because the next round offers it again.
    pub(crate) fn claim(&self, source: usize, is_quiet: bool) -> bool {
        let source = &self.sources[source];
        let is_claimed = source.has_any_left()
            && (is_quiet || take_one(&self.overdue))
            && take_one(&source.left)
            && take_one(&self.due);
        if is_claimed {
            source.moved.fetch_add(1, Relaxed);
        }
        is_claimed
    }
}

impl Source {
    pub(crate) fn has_any_left(&self) -> bool {
        self.left.load(Relaxed) > 0
    }
}

fn take_one(count: &AtomicU32) -> bool {
    count.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok()
}
