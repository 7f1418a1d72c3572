//! One service's timed orders. It keeps the monitor and the file in step with them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use hawser_dataplane::Mode;
use hawser_health::{AdminState, Monitor, MonitorHandle};
use hawser_net::Address;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::timeout;
use tracing::info;

use super::file::{OrderFile, Saved};
use super::timed_order::{Clocks, TimedOrder};
use crate::failure::Failure;

/// A timer stops while the host is suspended, and knows nothing of the wall clock. So the clocks
/// are read this often while there is an order.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct OrderBook {
    service: String,
    monitor: MonitorHandle,
    /// Each change is followed by its request to the monitor with no wait in between, so the monitor
    /// sees the changes in the same order.
    orders: RefCell<BTreeMap<Address, TimedOrder>>,
    /// Where the configuration wants the file now.
    path: RefCell<Option<PathBuf>>,
    file: Mutex<Option<OrderFile>>,
    has_changed: Notify,
    is_save_due: Notify,
}

impl OrderBook {
    /// Puts the saved orders in force in a monitor that has yet to run.
    pub(in crate::service) fn new(service: &str, monitor: &mut Monitor, saved: Saved) -> Self {
        let Saved { file, orders } = saved;
        let states = orders.iter().map(|order| (order.backend, order.state));
        monitor.restore_timed_admin_states(states.collect());
        Self {
            service: service.to_owned(),
            monitor: monitor.handle(),
            orders: RefCell::new(orders.into_iter().map(|order| (order.backend, order)).collect()),
            path: RefCell::new(file.as_ref().map(|file| file.path().to_owned())),
            file: Mutex::new(file),
            has_changed: Notify::new(),
            is_save_due: Notify::new(),
        }
    }

    pub(crate) fn timed(&self) -> Vec<TimedOrder> {
        self.orders.borrow().values().cloned().collect()
    }

    /// The state of every order, lasting or timed, even if its backend is no longer listed.
    pub(crate) async fn admin_states(&self) -> BTreeMap<Address, AdminState> {
        let mut states = self.monitor.admin_states().await.unwrap_or_default();
        states.extend(self.orders.borrow().values().map(|order| (order.backend, order.state)));
        states
    }

    /// Returns `None` if the backend has no timed order.
    pub(crate) fn remaining(&self, backend: Address) -> Option<Duration> {
        Some(self.orders.borrow().get(&backend)?.remaining(&Clocks::read()))
    }

    /// Replaces the backend's order with a lasting one, or with none. Call [`Self::save`] next.
    pub(crate) async fn set_lasting(&self, backend: Address, state: Option<AdminState>) {
        self.orders.borrow_mut().remove(&backend);
        self.monitor.set_admin_state(backend, state).await;
    }

    /// Replaces the backend's order with a timed one. Call [`Self::save`] next.
    pub(crate) async fn set_timed(&self, backend: Address, state: AdminState, length: Duration) {
        let reason = match state {
            AdminState::Drained => "drained",
            AdminState::Evicted => "evicted",
        };
        info!(
            event = "ordered", service = self.service, %backend, reason,
            seconds = length.as_secs_f64(),
            "{backend} is {reason} by an operator, for {}", humantime::format_duration(length)
        );
        let order = TimedOrder::new(backend, state, length, &Clocks::read());
        self.orders.borrow_mut().insert(backend, order);
        self.has_changed.notify_one();
        self.monitor.set_timed_admin_state(backend, Some(state)).await;
    }

    /// Has the orders saved in another file from now on, or in none.
    pub(in crate::service) fn set_path(&self, path: Option<PathBuf>) {
        if self.path.replace(path.clone()) != path {
            self.is_save_due.notify_one();
        }
    }

    /// Brings the file up to date, if there is one. A failure is also logged.
    pub(crate) async fn save(&self) -> Result<(), Failure> {
        let mut file = self.file.lock().await;
        let path = self.path.borrow().clone();
        if file.as_ref().map(OrderFile::path) != path.as_deref() {
            // Orders that stayed in the old file would return if it were ever used again.
            if let Some(mut old) = file.take() {
                let _ = old.save(Vec::new()).await;
            }
            *file = path.map(OrderFile::new);
        }
        let orders = self.timed();
        let Some(file) = file.as_mut().filter(|file| !file.holds(&orders)) else { return Ok(()) };
        file.save(orders).await.map_err(|error| {
            let reason =
                format!("cannot be written ({error}), so a restart would undo this change");
            file.warn(&self.service, &reason);
            let cause = format!("{} {reason}", file.path().display());
            Failure::runtime(cause).with_remedy("check --state-dir")
        })
    }

    /// Leaves the file as it is, for a later service of the same name.
    pub(in crate::service) async fn retire(&self) {
        let mut file = self.file.lock().await;
        *file = None;
        self.path.replace(None);
    }

    /// Ends each order when its time is up. A slow disk does not delay that.
    pub(in crate::service) async fn run(self: Rc<Self>, mode: watch::Receiver<Mode>) {
        tokio::join!(self.expire_orders(), self.save_when_due(mode));
    }

    async fn expire_orders(&self) {
        loop {
            let now = Clocks::read();
            let next = self.orders.borrow().values().map(|o| (o.remaining(&now), o.backend)).min();
            match next {
                None => self.has_changed.notified().await,
                Some((Duration::ZERO, backend)) => self.expire(backend).await,
                Some((remaining, _)) => {
                    let wait = remaining.min(CLOCK_CHECK_INTERVAL);
                    let _ = timeout(wait, self.has_changed.notified()).await;
                }
            }
        }
    }

    async fn expire(&self, backend: Address) {
        self.orders.borrow_mut().remove(&backend);
        self.monitor.set_timed_admin_state(backend, None).await;
        info!(
            event = "order_expired", service = self.service, %backend,
            "{backend} is enabled, because the operator's order has expired"
        );
        self.is_save_due.notify_one();
    }

    async fn save_when_due(&self, mut mode: watch::Receiver<Mode>) {
        // In an upgrade, the file belongs to the process that serves.
        while mode.wait_for(|&mode| mode == Mode::Serve).await.is_ok() {
            let _ = self.save().await;
            self.is_save_due.notified().await;
        }
    }
}
