//! The admin states that an operator has set for a limited time. Unlike a lasting one, such a state
//! leaves its backend as a last resort. The monitor's caller keeps the time, and ends them.

use std::collections::BTreeMap;

use super::event_loop::Monitor;
use super::status::AdminState;
use crate::Address;

impl Monitor {
    /// Puts the timed admin states of an earlier process in force, and resets no connection. Call
    /// it before [`Self::run`].
    pub fn restore_timed_admin_states(&mut self, states: BTreeMap<Address, AdminState>) {
        self.timed_admin_states = states;
    }

    pub(super) fn set_timed_admin_state(&mut self, backend: Address, state: Option<AdminState>) {
        let Some(state) = state else {
            self.timed_admin_states.remove(&backend);
            return;
        };
        self.admin_states.remove(&backend);
        self.timed_admin_states.insert(backend, state);
        if state == AdminState::Evicted {
            self.judge.force_evict(backend);
        }
    }

    /// The backend's lasting or timed admin state. It never has both.
    pub(super) fn admin_state_of(&self, backend: Address) -> Option<AdminState> {
        self.admin_states.get(&backend).or(self.timed_admin_states.get(&backend)).copied()
    }
}
