//! Requests to a running monitor.

use std::any::Any;
use std::collections::BTreeMap;

use tokio::sync::{mpsc, oneshot};

use super::setup::Setup;
use super::snapshot::HealthSnapshot;
use super::status::{AdminState, MonitorStatus};
use crate::Address;
use crate::judge::Hint;

const REQUESTS_MAX: usize = 256;

/// Sends requests to a running monitor, which handles them in order. A request that has a reply
/// returns `None` if the monitor has ended.
#[derive(Clone)]
pub struct MonitorHandle(mpsc::Sender<Request>);

pub(super) enum Request {
    Hint(Address, Hint),
    Replace(Box<Setup>),
    Rearrange(oneshot::Sender<()>),
    Status(oneshot::Sender<MonitorStatus>),
    AdminStates(oneshot::Sender<BTreeMap<Address, AdminState>>),
    SetAdminState(Address, Option<AdminState>, oneshot::Sender<()>),
    SetTimedAdminState(Address, Option<AdminState>, oneshot::Sender<()>),
    Snapshot(oneshot::Sender<HealthSnapshot>),
    IsAllTakenOut(oneshot::Sender<bool>),
    /// Only the deprecated `MonitorHandle::visit` sends this. The argument is the monitor.
    Visit(Visitor),
}

pub(super) type Visitor = Box<dyn FnOnce(&mut dyn Any)>;

impl MonitorHandle {
    pub(super) fn channel() -> (Self, mpsc::Receiver<Request>) {
        let (sender, requests) = mpsc::channel(REQUESTS_MAX);
        (Self(sender), requests)
    }

    /// Gives the judge a reason to probe now. The hint is dropped if the monitor's queue is full.
    pub fn hint(&self, backend: Address, hint: Hint) {
        let _ = self.0.try_send(Request::Hint(backend, hint));
    }

    /// Gives the monitor new settings. Backends that stay keep their states and connections, and
    /// the others drain.
    pub async fn replace(&self, setup: Setup) {
        let _ = self.0.send(Request::Replace(Box::new(setup))).await;
    }

    /// Has the monitor call [`Relay::arrange`](crate::Relay::arrange) again, and waits for that.
    pub async fn rearrange(&self) -> Option<()> {
        self.request(Request::Rearrange).await
    }

    /// The service's health, for an operator.
    pub async fn status(&self) -> Option<MonitorStatus> {
        self.request(Request::Status).await
    }

    /// The lasting admin state of each backend that has one, even if it is no longer listed.
    pub async fn admin_states(&self) -> Option<BTreeMap<Address, AdminState>> {
        self.request(Request::AdminStates).await
    }

    /// `None` clears the admin state. When this returns, the change is in force.
    pub async fn set_admin_state(&self, backend: Address, state: Option<AdminState>) -> Option<()> {
        self.request(|reply| Request::SetAdminState(backend, state, reply)).await
    }

    /// Replaces the backend's admin state with one that leaves it as a last resort. The caller ends
    /// that with `None`, which does not clear a lasting admin state. Nothing is logged.
    pub async fn set_timed_admin_state(
        &self,
        backend: Address,
        state: Option<AdminState>,
    ) -> Option<()> {
        self.request(|reply| Request::SetTimedAdminState(backend, state, reply)).await
    }

    /// The state to hand over in an upgrade.
    pub async fn snapshot(&self) -> Option<HealthSnapshot> {
        self.request(Request::Snapshot).await
    }

    /// Whether the service has listed backends, and an operator has drained or evicted them all.
    pub async fn is_all_taken_out(&self) -> Option<bool> {
        self.request(Request::IsAllTakenOut).await
    }

    pub(super) async fn request<T>(
        &self,
        request: impl FnOnce(oneshot::Sender<T>) -> Request,
    ) -> Option<T> {
        let (reply, replied) = oneshot::channel();
        self.0.send(request(reply)).await.ok()?;
        replied.await.ok()
    }
}
