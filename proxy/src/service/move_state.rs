//! What the rest of a service shares with the task that plans its moves.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hawser_dataplane::MoveRequest;
use hawser_health::judge::Role;
use hawser_net::Address;
use tokio::sync::Notify;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MoveReason {
    Rebalance,
    Fallback,
    Reclaim,
}

impl MoveReason {
    /// Every reason with its label in the metrics.
    pub(crate) const ALL: [(Self, &str); 3] =
        [(Self::Rebalance, "rebalance"), (Self::Fallback, "fallback"), (Self::Reclaim, "reclaim")];
}

#[derive(Default)]
pub(crate) struct MoveState {
    pub(super) fallbacks: RefCell<BTreeSet<Address>>,
    /// The backends whose dials have had trouble since the task last looked.
    pub(super) troubled: RefCell<BTreeSet<Address>>,
    /// The requests that the workers may be carrying out now.
    pub(super) requests: RefCell<Vec<Arc<MoveRequest>>>,
    pub(super) is_planning: Cell<bool>,
    pub(super) has_changed: Notify,
    totals: [Cell<u64>; MoveReason::ALL.len()],
    fallback_evictions: RefCell<BTreeMap<Address, u32>>,
}

impl MoveState {
    /// The service has changed, so whatever was decided before may be wrong now.
    pub(super) fn on_change(&self) {
        for request in self.requests.borrow_mut().drain(..) {
            request.cancel();
        }
        self.has_changed.notify_one();
    }

    pub(super) fn on_listed(&self, backends: &[(Address, Role)]) {
        let is_listed = |address| backends.iter().any(|&(listed, _)| listed == address);
        self.fallback_evictions.borrow_mut().retain(|&address, _| is_listed(address));
        let fallbacks = backends.iter().filter(|&&(_, role)| role == Role::Fallback);
        let fallbacks: BTreeSet<_> = fallbacks.map(|&(address, _)| address).collect();
        if *self.fallbacks.borrow() != fallbacks {
            self.fallbacks.replace(fallbacks);
            self.on_change();
        }
    }

    pub(super) fn on_dial_trouble(&self, backend: Address) {
        if self.is_planning.get() {
            self.troubled.borrow_mut().insert(backend);
            self.on_change();
        }
    }

    pub(super) fn count(&self, reason: MoveReason, connections: u64) {
        self.totals[reason as usize].update(|total| total + connections);
    }

    pub(super) fn count_fallback_eviction(&self, backend: Address) {
        *self.fallback_evictions.borrow_mut().entry(backend).or_default() += 1;
    }

    /// How often this backend's connections were moved because it is a fallback.
    pub(crate) fn fallback_evictions(&self, backend: Address) -> u32 {
        self.fallback_evictions.borrow().get(&backend).copied().unwrap_or(0)
    }

    /// How many connections have been moved for this reason.
    pub(crate) fn total(&self, reason: MoveReason) -> u64 {
        self.totals[reason as usize].get()
    }
}
