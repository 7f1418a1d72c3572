//! The backends of one service, and what every rule needs in order to act on them.

use std::time::{Duration, Instant};

use hawser_net::Address;

use super::backend::Backend;
use super::recoveries::RecentRecoveries;
use super::types::{Action, Policy, Role};

/// How many other backends are probed when one is in trouble.
const ALTERNATIVES_MAX: usize = 3;

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) policy: Policy,
    /// The listed backends in order of preference, followed by the unlisted ones.
    pub(super) backends: Vec<Backend>,
    /// When hawser itself resumed after long pauses.
    pub(super) own_recoveries: RecentRecoveries,
    /// When a fallback is evicted, if the caller has chosen that in place of a random time.
    pub(super) fallback_timeout: Option<Duration>,
    pub(super) random: fastrand::Rng,
    /// The actions that the next step will return.
    pub(super) actions: Vec<Action>,
}

impl Pool {
    pub(super) fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            backends: Vec::new(),
            own_recoveries: RecentRecoveries::default(),
            fallback_timeout: None,
            random: fastrand::Rng::with_seed(seed),
            actions: Vec::new(),
        }
    }

    pub(super) fn set_backends(&mut self, now: Instant, listed: &[(Address, Role)]) {
        let mut previous = std::mem::take(&mut self.backends);
        for &(address, role) in listed {
            let mut backend = match previous.iter().position(|known| known.address == address) {
                Some(index) => previous.remove(index),
                None => Backend::new(now, address, role, self.random.f32()),
            };
            if backend.unlisted || backend.role != role {
                backend.unlisted = false;
                backend.role = role;
                backend.listing_changed_at = now;
            }
            self.backends.push(backend);
        }
        for mut backend in previous {
            if !backend.unlisted {
                backend.unlisted = true;
                backend.listing_changed_at = now;
            }
            self.backends.push(backend);
        }
    }

    pub(super) fn index_of(&self, address: Address) -> Option<usize> {
        self.backends.iter().position(|backend| backend.address == address)
    }

    pub(super) fn find(&self, address: Address) -> Option<&Backend> {
        self.backends.iter().find(|backend| backend.address == address)
    }

    pub(super) fn find_mut(&mut self, address: Address) -> Option<&mut Backend> {
        self.backends.iter_mut().find(|backend| backend.address == address)
    }

    /// Returns the indexes of the best few backends that qualify, best first, leaving out `troubled`.
    pub(super) fn best_alternatives(
        &self,
        troubled: usize,
        qualifies: impl Fn(&Backend) -> bool,
    ) -> Vec<usize> {
        let mut best = Vec::new();
        for (index, backend) in self.backends.iter().enumerate() {
            if qualifies(backend) && index != troubled {
                best.push(index);
            }
        }
        best.sort_by_key(|&index| self.backends[index].rank());
        best.truncate(ALTERNATIVES_MAX);
        best
    }
}
