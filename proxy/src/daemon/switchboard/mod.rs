//! Where the monitors meet the workers: verdicts become a plan, and traffic becomes evidence.

mod line;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use hawser_health::judge::Hint;
use hawser_health::{Address, MonitorHandle};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

pub(super) use self::line::Line;
use super::listeners::Listener;
use super::sharing::Bypassing;
use crate::config::Sharing;
use hawser_dataplane::{
    Backend, MigratedConnection, Mode, Plan, Route, ServiceCounters, ServicePlan, WorkerPool,
};

const TURN_LOOKS: u32 = 100;
const TURN_LOOK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Switchboard {
    pool: WorkerPool,
    mode: watch::Sender<Mode>,
    services: RefCell<BTreeMap<u32, Service>>,
    next_id: Cell<u32>,
    /// The workers look out for one canary at a time.
    canary: Mutex<()>,
    /// Held while an operator's order is checked and given.
    pub(super) orders: Mutex<()>,
    pub(super) observing: bool,
    pub(super) bypassing: Bypassing,
    /// Why `--node` leaves ports alone.
    pub(super) notes: RefCell<Vec<String>>,
}

struct Service {
    view: View,
    least_connections: bool,
    settling: bool,
    /// It is no longer configured, and lives only until its connections end.
    retired: bool,
    /// When observing: where this node's connection would be, and that backend's evictions then.
    pretended: Option<(Address, u32)>,
    news: watch::Sender<Option<Known>>,
}

/// A service as others see it.
#[derive(Clone)]
pub(super) struct View {
    pub(super) name: Rc<str>,
    pub(super) monitor: MonitorHandle,
    pub(super) sharing: Sharing,
    /// Where it listens or is about to.
    pub(super) claims: Vec<SocketAddr>,
    pub(super) listeners: Vec<Listener>,
    pub(super) counters: Arc<[CachePadded<ServiceCounters>]>,
    routes: Vec<Route>,
}

impl View {
    pub(super) fn open(&self, address: Address) -> u32 {
        self.backend(address).map_or(0, |backend| backend.connections())
    }

    pub(super) fn backends_in_use(&self) -> impl Iterator<Item = Address> {
        let backends = self.routes.iter().map(|route| &route.backend);
        backends.filter(|backend| backend.connections() > 0).map(|backend| backend.address)
    }

    fn backend(&self, address: Address) -> Option<&Arc<Backend>> {
        self.routes.iter().map(|route| &route.backend).find(|backend| backend.address == address)
    }
}

/// What a shared port waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Known {
    pub(super) has_backend: bool,
    /// At any time since the start.
    pub(super) has_reached_backend: bool,
}

impl Switchboard {
    pub(super) fn new(pool: WorkerPool, observing: bool) -> Self {
        let (mode, services, next_id, canary, orders, bypassing, notes) = Default::default();
        Self { pool, mode, services, next_id, canary, orders, observing, bypassing, notes }
    }

    pub(super) fn pool(&self) -> &WorkerPool {
        &self.pool
    }

    pub(super) fn add(self: &Rc<Self>, name: &str, monitor: MonitorHandle) -> Line {
        let (id, name) = (self.new_id(), Rc::<str>::from(name));
        let counters = (0..self.pool.workers()).map(|_| CachePadded::default()).collect();
        let (claims, listeners, routes, news) = Default::default();
        let view = View {
            name: Rc::clone(&name),
            monitor,
            sharing: Sharing::No,
            claims,
            listeners,
            counters,
            routes,
        };
        let service = Service {
            view,
            least_connections: false,
            settling: true,
            retired: false,
            pretended: None,
            news,
        };
        self.services.borrow_mut().insert(id, service);
        Line { board: Rc::clone(self), id, name }
    }

    pub(super) fn views(&self) -> Vec<View> {
        self.views_of(false)
    }

    /// Services that are no longer configured, and still have connections.
    pub(super) fn retired_views(&self) -> Vec<View> {
        self.views_of(true)
    }

    fn views_of(&self, retired: bool) -> Vec<View> {
        self.services
            .borrow()
            .values()
            .filter(|service| service.retired == retired)
            .map(|service| service.view.clone())
            .collect()
    }

    pub(super) fn name(&self, service: u32) -> Option<Rc<str>> {
        self.services.borrow().get(&service).map(|service| Rc::clone(&service.view.name))
    }

    /// Who is to look after a carried connection. Its service may have another name by now.
    pub(super) fn heir(&self, name: &str, backend: Option<Address>) -> Option<u32> {
        let services = self.services.borrow();
        let named = services.iter().find(|(_, service)| &*service.view.name == name);
        let with_backend = || {
            services
                .iter()
                .find(|(_, it)| backend.and_then(|backend| it.view.backend(backend)).is_some())
        };
        named.or_else(with_backend).map(|(&id, _)| id)
    }

    pub(super) fn hint(&self, service: u32, backend: Address, hint: Hint) {
        self.services
            .borrow()
            .get(&service)
            .inspect(|service| service.view.monitor.hint(backend, hint));
    }

    pub(super) fn claims(&self) -> Vec<SocketAddr> {
        self.services.borrow().values().flat_map(|service| &service.view.claims).copied().collect()
    }

    pub(super) fn set_mode(&self, mode: Mode) {
        self.mode.send_replace(mode);
        self.publish();
    }

    /// A successor may not accept until it has taken over.
    pub(super) async fn serving(&self) {
        let _ = self.mode.subscribe().wait_for(|&mode| mode == Mode::Serve).await;
    }

    pub(super) fn is_serving(&self) -> bool {
        *self.mode.borrow() == Mode::Serve
    }

    /// Takes every connection from the workers, who then do nothing until the mode is set again.
    pub(super) fn pause(&self) -> Vec<MigratedConnection> {
        self.set_mode(Mode::Pause(self.new_id()));
        self.pool.collect_connections()
    }

    /// Whether every worker takes a turn when woken.
    pub(super) async fn is_alive(&self) -> bool {
        let turns = || self.pool.counters().map(|counters| counters.turns.get());
        let before: Vec<_> = turns().collect();
        self.pool.wake();
        for _ in 0..TURN_LOOKS {
            sleep(TURN_LOOK_INTERVAL).await;
            if turns().zip(&before).all(|(now, &before)| now != before) {
                return true;
            }
        }
        false
    }

    fn new_id(&self) -> u32 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    fn publish(&self) {
        let plan = |(&id, service): (&u32, &Service)| ServicePlan {
            id,
            listeners: service
                .view
                .listeners
                .iter()
                .map(|listener| Arc::clone(&listener.fd))
                .collect(),
            least_connections: service.least_connections,
            settling: service.settling,
            counters: Arc::clone(&service.view.counters),
            routes: service.view.routes.clone(),
        };
        let services = self.services.borrow().iter().map(plan).collect();
        self.pool.publish(Plan { services, mode: *self.mode.borrow() });
    }
}
