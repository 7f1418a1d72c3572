//! Released names of the judge's methods, which forward to the current ones.

use std::time::{Duration, Instant};

use hawser_net::Address;

use super::engine::Judge;
use super::types::State;

impl Judge {
    /// The former name of [`Self::set_admin_disabled`].
    #[deprecated(note = "renamed to `set_admin_disabled`")]
    pub fn set_withheld(&mut self, is_withheld: impl Fn(Address) -> bool) {
        self.set_admin_disabled(is_withheld);
    }

    /// The former name of [`Self::set_demoted`].
    #[deprecated(note = "renamed to `set_demoted`")]
    pub fn set_handicapped(&mut self, is_handicapped: impl Fn(Address) -> bool) {
        self.set_demoted(is_handicapped);
    }

    /// The former name of [`Self::force_evict`].
    #[deprecated(note = "renamed to `force_evict`")]
    pub fn evict_on_order(&mut self, backend: Address) {
        self.force_evict(backend);
    }

    /// The former name of [`Self::restore_state`].
    #[deprecated(note = "renamed to `restore_state`")]
    pub fn presume(
        &mut self,
        now: Instant,
        backend: Address,
        state: State,
        since: Instant,
        reason: &str,
        latency: Option<Duration>,
    ) {
        self.restore_state(now, backend, state, since, reason, latency);
    }
}
