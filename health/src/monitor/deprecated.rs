//! The released methods that have been renamed or replaced.

use std::collections::BTreeMap;

use super::event_loop::Monitor;
use super::handle::{MonitorHandle, Request};
use super::snapshot::HealthSnapshot;
use super::status::{AdminState, MonitorStatus};
use crate::Address;

impl MonitorHandle {
    /// Runs `visit` on the monitor. When this returns, whatever it changed is in force. Returns
    /// `None` if the monitor has ended.
    #[deprecated(note = "use the typed requests, such as `status`")]
    pub async fn visit<T: 'static>(
        &self,
        visit: impl FnOnce(&mut Monitor) -> T + 'static,
    ) -> Option<T> {
        self.request(|reply| {
            Request::Visit(Box::new(|monitor| {
                if let Some(monitor) = monitor.downcast_mut() {
                    let _ = reply.send(visit(monitor));
                }
            }))
        })
        .await
    }
}

impl Monitor {
    /// The former name of [`Monitor::status`].
    #[deprecated(note = "renamed to `status`")]
    pub fn account(&self) -> MonitorStatus {
        self.status()
    }

    /// The former name of [`Monitor::set_admin_state`].
    #[deprecated(note = "renamed to `set_admin_state`")]
    pub fn set_word(&mut self, backend: Address, state: Option<AdminState>) {
        self.set_admin_state(backend, state);
    }

    /// The former name of [`Monitor::admin_states`].
    #[deprecated(note = "renamed to `admin_states`")]
    pub fn words(&self) -> BTreeMap<Address, AdminState> {
        self.admin_states()
    }

    /// The former name of [`Monitor::snapshot`].
    #[deprecated(note = "renamed to `snapshot`")]
    pub fn memento(&self) -> HealthSnapshot {
        self.snapshot()
    }

    /// The former name of [`Monitor::is_all_taken_out`].
    #[deprecated(note = "renamed to `is_all_taken_out`")]
    pub fn is_all_withheld(&self) -> bool {
        self.is_all_taken_out()
    }
}
