//! Where the monitors meet the workers: verdicts become a plan, and traffic becomes evidence.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use hawser_health::egress::Way;
use hawser_health::judge::{Hint, Standing, State, Traffic};
use hawser_health::{Address, Handle, Relay};
use tokio::sync::{Mutex, watch};
use tracing::info;

use super::listeners::Listener;
use crate::dataplane::{Backend, Plan, Pool, Route, ServicePlan, Usage};

pub(super) struct Switchboard {
    pool: Pool,
    services: RefCell<BTreeMap<u32, Service>>,
    next_id: Cell<u32>,
    /// The workers look out for one canary at a time.
    canary: Mutex<()>,
}

struct Service {
    name: Rc<str>,
    monitor: Handle,
    /// Where it listens or is about to.
    claims: Vec<SocketAddr>,
    listeners: Vec<(SocketAddr, Arc<OwnedFd>)>,
    spread: bool,
    settling: bool,
    routes: Vec<Route>,
    news: watch::Sender<Option<Known>>,
}

/// What a shared port waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Known {
    pub(super) has_backend: bool,
    /// At any time since the start.
    pub(super) has_reached_backend: bool,
}

/// One service's end of the switchboard.
#[derive(Clone)]
pub(super) struct Line {
    board: Rc<Switchboard>,
    id: u32,
    name: Rc<str>,
}

impl Switchboard {
    pub(super) fn new(pool: Pool) -> Self {
        Self { pool, services: RefCell::default(), next_id: Cell::new(0), canary: Mutex::new(()) }
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(super) fn add(
        self: &Rc<Self>,
        name: &str,
        claims: Vec<SocketAddr>,
        spread: bool,
        monitor: Handle,
    ) -> Line {
        let (id, name) = (self.next_id.replace(self.next_id.get() + 1), Rc::<str>::from(name));
        let (listeners, routes, news) = Default::default();
        let service = Service {
            name: Rc::clone(&name),
            monitor,
            claims,
            listeners,
            spread,
            settling: true,
            routes,
            news,
        };
        self.services.borrow_mut().insert(id, service);
        Line { board: Rc::clone(self), id, name }
    }

    pub(super) fn name(&self, service: u32) -> Option<Rc<str>> {
        self.services.borrow().get(&service).map(|service| Rc::clone(&service.name))
    }

    pub(super) fn hint(&self, service: u32, backend: Address, hint: Hint) {
        self.services.borrow().get(&service).inspect(|service| service.monitor.hint(backend, hint));
    }

    pub(super) fn claims(&self) -> Vec<SocketAddr> {
        self.services.borrow().values().flat_map(|service| &service.claims).copied().collect()
    }

    fn publish(&self) {
        let plan = |(&id, service): (&u32, &Service)| ServicePlan {
            id,
            listeners: service.listeners.iter().map(|(_, fd)| Arc::clone(fd)).collect(),
            spread: service.spread,
            settling: service.settling,
            routes: service.routes.clone(),
        };
        self.pool.publish(Plan {
            services: self.services.borrow().iter().map(plan).collect(),
            stop: false,
        });
    }
}

impl Line {
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn listen(&self, address: SocketAddr, listeners: &[Listener]) {
        self.change(|service| {
            service.listeners.extend(listeners.iter().map(|open| (address, Arc::clone(&open.fd))))
        });
        info!(event = "listening", service = self.name(), %address, "listening on {address}");
    }

    /// A listener closes when the last worker has let go of it.
    pub(super) fn release(&self, address: SocketAddr, reason: &str) {
        self.change(|service| service.listeners.retain(|&(open, _)| open != address));
        info!(event = "released", service = self.name(), %address, reason, "no longer listening on {address}: {reason}");
    }

    pub(super) fn release_all(&self, reason: &str) {
        let mut addresses = self.read(|service| {
            service.listeners.iter().map(|&(address, _)| address).collect::<Vec<_>>()
        });
        addresses.dedup();
        addresses.into_iter().for_each(|address| self.release(address, reason));
    }

    pub(super) fn set_spread(&self, spread: bool) {
        self.change(|service| service.spread = spread);
    }

    pub(super) fn connections(&self) -> u32 {
        self.read(|service| service.routes.iter().map(|route| route.backend.open()).sum())
    }

    pub(super) fn remove(&self) {
        self.board.services.borrow_mut().remove(&self.id);
        self.board.publish();
    }

    /// Nothing until the monitor has spoken.
    pub(super) fn news(&self) -> watch::Receiver<Option<Known>> {
        self.read(|service| service.news.clone()).subscribe()
    }

    pub(super) async fn with_canary<T>(
        &self,
        from: SocketAddr,
        visit: impl Future<Output = T>,
    ) -> T {
        struct Expecting<'a>(&'a Pool);
        impl Drop for Expecting<'_> {
            fn drop(&mut self) {
                self.0.expect_canary(None);
            }
        }
        let _turn = self.board.canary.lock().await;
        self.board.pool.expect_canary(Some(from));
        let _expecting = Expecting(&self.board.pool);
        visit.await
    }

    fn read<T: Default>(&self, look: impl FnOnce(&Service) -> T) -> T {
        self.board.services.borrow().get(&self.id).map(look).unwrap_or_default()
    }

    fn change(&self, edit: impl FnOnce(&mut Service)) {
        self.board.services.borrow_mut().get_mut(&self.id).map(edit);
        self.board.publish();
    }
}

impl Service {
    fn backend(&self, address: Address) -> Option<&Arc<Backend>> {
        self.routes.iter().map(|route| &route.backend).find(|backend| backend.address == address)
    }
}

impl Relay for Line {
    fn traffic(&self, address: Address) -> Traffic {
        let traffic =
            |backend: &Arc<Backend>| Traffic { open: backend.open(), heard_at: backend.heard_at() };
        self.read(|service| service.backend(address).map(traffic).unwrap_or_default())
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        self.board.claims()
    }

    fn route(&self, routes: &[(Standing, Way)], settling: bool) {
        let new =
            |address| Arc::new(Backend::new(address, self.board.pool.workers(), Instant::now()));
        self.change(|service| {
            let route = |(standing, way): &(Standing, Way)| Route {
                backend: service
                    .backend(standing.backend)
                    .cloned()
                    .unwrap_or_else(|| new(standing.backend)),
                way: way.clone(),
                rank: standing.rank,
                usage: match standing.state {
                    _ if !standing.usable => Usage::Never,
                    State::Ready | State::Recovering | State::Unknown => Usage::Normal,
                    _ => Usage::LastResort,
                },
                evictions: standing.evictions,
                round_trip: standing.round_trip,
                reachable_since: standing.reachable_since,
            };
            (service.routes, service.settling) = (routes.iter().map(route).collect(), settling);

            let is_reached = |(standing, _): &(Standing, Way)| {
                standing.reachable_since.is_some() || standing.state == State::Ready
            };
            let reached_before =
                service.news.borrow().is_some_and(|known| known.has_reached_backend);
            let known = Some(Known {
                has_backend: !routes.is_empty(),
                has_reached_backend: reached_before || routes.iter().any(is_reached),
            });
            service.news.send_if_modified(|news| std::mem::replace(news, known) != known);
        });
    }
}
