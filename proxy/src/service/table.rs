//! The state of every service, and the plan that the workers get from it.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use hawser_dataplane::{
    BalanceMode, ConnectionOptions, Mode, Plan, ServiceCounters, ServicePlan, WorkerPool,
};
use hawser_health::MonitorHandle;
use tokio::sync::watch;

use super::condition::ConditionTracker;
use super::descriptors::descriptors_needed;
use super::failed_servers::FailedServers;
use super::move_state::MoveState;
use super::orders::OrderBook;
use super::port_link::PortLink;
use super::routes::Routes;
use crate::config::{Balance, ServiceConfig};
use crate::listener::Port;
use crate::log;

/// The number by which the workers know a service. It is never used twice.
pub(super) type ServiceId = u32;

pub(super) struct ServiceTable {
    pool: Rc<WorkerPool>,
    mode: watch::Sender<Mode>,
    services: RefCell<BTreeMap<ServiceId, Service>>,
    /// The services as they were last published. Whatever changes a service removes its entry.
    published: RefCell<BTreeMap<ServiceId, Arc<ServicePlan>>>,
    /// How many descriptors each service needs for itself.
    descriptors: watch::Sender<BTreeMap<ServiceId, u64>>,
    next_number: Cell<u32>,
}

pub(super) struct Service {
    pub(super) config: ServiceConfig,
    pub(super) monitor: MonitorHandle,
    pub(super) orders: Rc<OrderBook>,
    pub(super) moves: Rc<MoveState>,
    /// This is where listeners are kept. The workers' copies follow it through the plan.
    pub(super) ports: Vec<Port>,
    pub(super) routes: Routes,
    /// Each worker has its own.
    pub(super) counters: Arc<[CachePadded<ServiceCounters>]>,
    /// The service is no longer configured, and is kept only until its connections end.
    pub(super) retired: bool,
    pub(super) condition: ConditionTracker,
    pub(super) failed_servers: FailedServers,
    /// Each shared port has one, by its address.
    pub(super) port_links: BTreeMap<SocketAddr, PortLink>,
}

impl Service {
    pub(super) fn name(&self) -> &str {
        &self.config.health.service
    }

    pub(super) fn place_simulated_connection(&mut self) {
        if self.config.health.observe {
            self.routes.place_simulated_connection();
        }
    }

    fn plan(&self, id: ServiceId) -> ServicePlan {
        let listeners = self.ports.iter().flat_map(|port| &port.listeners);
        ServicePlan {
            id,
            listeners: listeners.map(|listener| Arc::clone(&listener.fd)).collect(),
            balance: match self.config.placement.balance {
                Balance::Affinity | Balance::Nearest => BalanceMode::Affinity,
                Balance::RoundRobin => BalanceMode::RoundRobin,
                Balance::LeastConnections => BalanceMode::LeastConnections,
            },
            turn: Arc::clone(&self.routes.turn),
            settling: self.routes.settling,
            counters: Arc::clone(&self.counters),
            routes: self.routes.list.clone(),
            connections: self.connection_options(),
        }
    }

    fn connection_options(&self) -> ConnectionOptions {
        let config = &self.config.connections;
        ConnectionOptions {
            dial: config.dial.clone(),
            idle_timeout: config.idle_timeout,
            access_log: config.access_log.then(|| log::access::for_service(self.name())),
        }
    }
}

impl ServiceTable {
    pub(super) fn new(pool: Rc<WorkerPool>) -> Self {
        Self {
            pool,
            mode: watch::Sender::default(),
            services: RefCell::default(),
            published: RefCell::default(),
            descriptors: watch::Sender::default(),
            next_number: Cell::new(0),
        }
    }

    pub(super) fn pool(&self) -> &WorkerPool {
        &self.pool
    }

    /// The borrow must end before the next `await` or change.
    pub(super) fn services(&self) -> Ref<'_, BTreeMap<ServiceId, Service>> {
        self.services.borrow()
    }

    pub(super) fn name_of(&self, id: ServiceId) -> Option<String> {
        self.services().get(&id).map(|service| service.name().to_owned())
    }

    /// The addresses on which this process listens, or is about to.
    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        let services = self.services();
        services.values().flat_map(|service| &service.ports).map(|port| port.address).collect()
    }

    /// Adds a service that has no ports and no routes yet.
    pub(super) fn insert(
        &self,
        config: ServiceConfig,
        monitor: MonitorHandle,
        orders: Rc<OrderBook>,
    ) -> ServiceId {
        let service = Service {
            routes: Routes::new(&config.placement),
            config,
            monitor,
            orders,
            moves: Rc::default(),
            ports: Vec::new(),
            counters: (0..self.pool.workers()).map(|_| CachePadded::default()).collect(),
            retired: false,
            condition: ConditionTracker::new(),
            failed_servers: FailedServers::default(),
            port_links: BTreeMap::new(),
        };
        let id = self.unique_number();
        self.services.borrow_mut().insert(id, service);
        id
    }

    pub(super) fn update(&self, id: ServiceId, change: impl FnOnce(&mut Service)) {
        self.update_if(id, |service| {
            change(service);
            true
        });
    }

    /// `change` returns whether the workers need a new plan.
    pub(super) fn update_if(&self, id: ServiceId, change: impl FnOnce(&mut Service) -> bool) {
        let has_changed = self.services.borrow_mut().get_mut(&id).is_some_and(change);
        if has_changed {
            self.services()[&id].moves.on_change();
            self.count_descriptors(id);
            self.published.borrow_mut().remove(&id);
            self.publish();
        }
    }

    pub(super) fn remove(&self, id: ServiceId) {
        self.services.borrow_mut().remove(&id);
        self.descriptors.send_if_modified(|all| all.remove(&id).is_some());
        self.published.borrow_mut().remove(&id);
        self.publish();
    }

    pub(super) fn descriptors(&self) -> watch::Receiver<BTreeMap<ServiceId, u64>> {
        self.descriptors.subscribe()
    }

    pub(super) fn mode(&self) -> watch::Receiver<Mode> {
        self.mode.subscribe()
    }

    pub(super) fn set_mode(&self, mode: Mode) {
        self.mode.send_replace(mode);
        self.publish();
    }

    pub(super) fn unique_number(&self) -> u32 {
        let number = self.next_number.get();
        self.next_number.set(number + 1);
        number
    }

    fn count_descriptors(&self, id: ServiceId) {
        let service = &self.services()[&id];
        let needed = descriptors_needed(&service.config, service.routes.list.len());
        self.descriptors.send_if_modified(|all| all.insert(id, needed) != Some(needed));
    }

    fn publish(&self) {
        let mut published = self.published.borrow_mut();
        for (&id, service) in self.services().iter() {
            published.entry(id).or_insert_with(|| Arc::new(service.plan(id)));
        }
        let services = published.values().cloned().collect();
        self.pool.publish(Plan { services, mode: *self.mode.borrow() });
    }
}
