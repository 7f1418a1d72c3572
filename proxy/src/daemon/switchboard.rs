//! Where the monitors meet the workers: verdicts become a plan, and traffic becomes evidence.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use hawser_health::egress::Way;
use hawser_health::judge::{Standing, State, Traffic};
use hawser_health::{Address, Hints, Relay};
use tracing::info;

use super::listeners::Listener;
use crate::config::ServiceConfig;
use crate::dataplane::{Backend, Plan, Pool, Route, ServicePlan, Usage};

pub(super) struct Switchboard {
    pool: Pool,
    services: RefCell<BTreeMap<u32, Service>>,
    next_id: Cell<u32>,
}

pub(super) struct Service {
    pub(super) name: String,
    pub(super) hints: Hints,
    addresses: Vec<SocketAddr>,
    plan: ServicePlan,
}

/// One monitor's end of the switchboard.
pub(super) struct Line {
    board: Rc<Switchboard>,
    service: u32,
}

impl Switchboard {
    pub(super) fn new(pool: Pool) -> Self {
        Self { pool, services: RefCell::default(), next_id: Cell::new(0) }
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(super) fn add(
        self: &Rc<Self>,
        config: &ServiceConfig,
        listeners: Vec<Listener>,
        hints: Hints,
    ) -> Line {
        let id = self.next_id.replace(self.next_id.get() + 1);
        let name = config.health.service.clone();
        let (addresses, listeners): (Vec<_>, _) =
            listeners.into_iter().map(|open| (open.address, open.fd)).unzip();
        for address in &addresses {
            info!(event = "listening", service = name, %address, "listening on {address}");
        }
        let plan = ServicePlan {
            id,
            listeners,
            spread: config.spread,
            settling: true,
            routes: Vec::new(),
        };
        self.services.borrow_mut().insert(id, Service { name, hints, addresses, plan });
        self.publish();
        Line { board: Rc::clone(self), service: id }
    }

    pub(super) fn with_service(&self, id: u32, action: impl FnOnce(&Service)) {
        self.services.borrow().get(&id).map(action);
    }

    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        self.services.borrow().values().flat_map(|service| &service.addresses).copied().collect()
    }

    /// A listener closes when the last worker has let go of it.
    pub(super) fn close_listeners(&self) {
        self.services.borrow_mut().values_mut().for_each(|service| service.plan.listeners.clear());
        self.publish();
    }

    fn publish(&self) {
        let services =
            self.services.borrow().values().map(|service| service.plan.clone()).collect();
        self.pool.publish(Plan { services, stop: false });
    }
}

impl Service {
    fn backend(&self, address: Address) -> Option<&Arc<Backend>> {
        self.plan
            .routes
            .iter()
            .map(|route| &route.backend)
            .find(|backend| backend.address == address)
    }
}

impl Relay for Line {
    fn traffic(&self, address: Address) -> Traffic {
        let services = self.board.services.borrow();
        let backend = services.get(&self.service).and_then(|service| service.backend(address));
        backend.map_or_else(Traffic::default, |backend| Traffic {
            open: backend.open(),
            heard_at: backend.heard_at(),
        })
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        self.board.addresses()
    }

    fn route(&self, routes: &[(Standing, Way)], settling: bool) {
        if let Some(service) = self.board.services.borrow_mut().get_mut(&self.service) {
            let new = |address| {
                Arc::new(Backend::new(address, self.board.pool.workers(), Instant::now()))
            };
            let routes = routes.iter().map(|(standing, way)| Route {
                way: way.clone(),
                backend: service
                    .backend(standing.backend)
                    .cloned()
                    .unwrap_or_else(|| new(standing.backend)),
                rank: standing.rank,
                usage: match standing.state {
                    _ if !standing.usable => Usage::Never,
                    State::Ready | State::Recovering | State::Unknown => Usage::Normal,
                    _ => Usage::LastResort,
                },
                evictions: standing.evictions,
                round_trip: standing.round_trip,
                reachable_since: standing.reachable_since,
            });
            (service.plan.routes, service.plan.settling) = (routes.collect(), settling);
        }
        self.board.publish();
    }
}
