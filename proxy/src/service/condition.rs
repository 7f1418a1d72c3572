//! What a service's shared ports need to know about its backends.

use std::collections::BTreeMap;
use std::time::Instant;

use hawser_health::Proof;
use hawser_health::judge::{Standing, State};
use hawser_net::Address;
use tokio::sync::watch;

use crate::listener::ProofHistory;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Condition {
    /// The monitor has given its first routes, which may be none.
    pub(super) has_routes: bool,
    pub(super) knows_a_backend: bool,
    pub(super) proof: ProofHistory,
    pub(super) failures: FailureCounts,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct FailureCounts {
    pub(super) evictions: u64,
    /// How often a backend has failed after being ready.
    pub(super) failed_backends: u64,
}

/// Turns what the monitor reports into a [`Condition`], and tells its subscribers of each change.
pub(super) struct ConditionTracker {
    condition: watch::Sender<Condition>,
    backends: BTreeMap<Address, BackendRecord>,
}

#[derive(Clone, Copy)]
struct BackendRecord {
    /// It has been ready, and has not failed since. It may be suspect or leaving now.
    was_ready: bool,
    evictions: u32,
}

impl ConditionTracker {
    pub(super) fn new() -> Self {
        let proof = ProofHistory::new();
        let condition = Condition {
            has_routes: false,
            knows_a_backend: false,
            proof,
            failures: FailureCounts::default(),
        };
        Self { condition: watch::Sender::new(condition), backends: BTreeMap::new() }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Condition> {
        self.condition.subscribe()
    }

    pub(super) fn evictions(&self) -> u64 {
        self.condition.borrow().failures.evictions
    }

    pub(super) fn on_proof(&self, now: Instant, proof: &Proof) {
        self.change(|condition| condition.proof.record(now, proof.clone()));
    }

    pub(super) fn inherit_proof(&self, now: Instant) {
        self.change(|condition| condition.proof.inherit(now));
    }

    pub(super) fn on_standings(&mut self, standings: impl Iterator<Item = Standing>) {
        let before = std::mem::take(&mut self.backends);
        let mut failures = self.condition.borrow().failures;
        for Standing { backend, state, evictions, .. } in standings {
            let old = before.get(&backend).copied();
            let old = old.unwrap_or(BackendRecord { was_ready: false, evictions });
            let has_failed = matches!(state, State::NotReady | State::Down);
            if old.was_ready && has_failed {
                failures.failed_backends += 1;
            }
            if old.evictions != evictions {
                failures.evictions += 1;
            }
            let was_ready = state == State::Ready || (old.was_ready && !has_failed);
            self.backends.insert(backend, BackendRecord { was_ready, evictions });
        }
        let knows_a_backend = !self.backends.is_empty();
        self.change(|condition| {
            condition.has_routes = true;
            condition.knows_a_backend = knows_a_backend;
            condition.failures = failures;
        });
    }

    fn change(&self, change: impl FnOnce(&mut Condition)) {
        self.condition.send_if_modified(|condition| {
            let before = condition.clone();
            change(condition);
            *condition != before
        });
    }
}
