//! The backends of one service, and what every rule needs in order to act on them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hawser_net::Address;

use super::backend::Backend;
use super::overview::Overview;
use super::probe_history::ProbeSettings;
use super::recoveries::RecentRecoveries;
use super::types::{Action, Policy, Role};

/// How many other backends are probed when one is in trouble.
const ALTERNATIVES_MAX: usize = 3;

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) policy: Policy,
    /// The listed backends in order of preference, followed by the unlisted ones.
    /// Only the methods here may add, remove or reorder them, because `indexes` must follow.
    pub(super) backends: Vec<Backend>,
    indexes: HashMap<Address, usize>,
    /// A rule that runs for each backend asks this, and never searches `backends`.
    pub(super) overview: Overview,
    /// When hawser itself resumed after long pauses.
    pub(super) own_recoveries: RecentRecoveries,
    /// When a fallback is evicted, if the caller has chosen that in place of a random time.
    pub(super) fallback_timeout: Option<Duration>,
    pub(super) probe_settings: ProbeSettings,
    /// Whether the backends are members of a datastore, and not servers in front of one.
    pub(super) is_datastore: bool,
    pub(super) random: fastrand::Rng,
    /// The actions that the next step will return.
    pub(super) actions: Vec<Action>,
}

impl Pool {
    pub(super) fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            backends: Vec::new(),
            indexes: HashMap::new(),
            overview: Overview::default(),
            own_recoveries: RecentRecoveries::default(),
            fallback_timeout: None,
            probe_settings: ProbeSettings::default(),
            is_datastore: false,
            random: fastrand::Rng::with_seed(seed),
            actions: Vec::new(),
        }
    }

    pub(super) fn set_backends(&mut self, now: Instant, listed: &[(Address, Role)]) {
        let mut previous: Vec<_> = self.backends.drain(..).map(Some).collect();
        for &(address, role) in listed {
            let known = self.index_of(address).and_then(|index| previous[index].take());
            let mut backend = match known {
                Some(backend) => backend,
                None => Backend::new(now, address, role, self.random.f32()),
            };
            if backend.unlisted || backend.role != role {
                backend.unlisted = false;
                backend.role = role;
                backend.listing_changed_at = now;
            }
            self.backends.push(backend);
        }
        for mut backend in previous.into_iter().flatten() {
            if !backend.unlisted {
                backend.unlisted = true;
                backend.listing_changed_at = now;
            }
            self.backends.push(backend);
        }
        self.reindex();
    }

    pub(super) fn forget(&mut self, can_be_forgotten: impl Fn(&Backend) -> bool) {
        let count = self.backends.len();
        self.backends.retain(|backend| !can_be_forgotten(backend));
        if self.backends.len() != count {
            self.reindex();
        }
    }

    fn reindex(&mut self) {
        self.indexes.clear();
        for (index, backend) in self.backends.iter().enumerate() {
            self.indexes.entry(backend.address).or_insert(index);
        }
        self.overview = Overview::default();
    }

    pub(super) fn index_of(&self, address: Address) -> Option<usize> {
        self.indexes.get(&address).copied()
    }

    pub(super) fn find(&self, address: Address) -> Option<&Backend> {
        Some(&self.backends[self.index_of(address)?])
    }

    pub(super) fn find_mut(&mut self, address: Address) -> Option<&mut Backend> {
        let index = self.index_of(address)?;
        Some(&mut self.backends[index])
    }

    /// Returns the indexes of the best few backends that qualify, best first, leaving out `troubled`.
    pub(super) fn best_alternatives(
        &self,
        troubled: usize,
        qualifies: impl Fn(&Backend) -> bool,
    ) -> Vec<usize> {
        let mut best = Vec::new();
        for &index in self.overview.candidates(&self.backends, &self.policy) {
            if qualifies(&self.backends[index]) && index != troubled {
                best.push(index);
            }
        }
        best.truncate(ALTERNATIVES_MAX);
        best
    }
}
