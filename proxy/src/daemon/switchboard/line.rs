//! One service's end of the switchboard.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use hawser_health::egress::DialTarget;
use hawser_health::judge::{Standing, State, Traffic};
use hawser_health::{Address, Relay};
use tokio::sync::watch;
use tracing::info;

use super::{Known, Service, Switchboard};
use crate::config::ServiceConfig;
use crate::daemon::listeners::Listener;
use hawser_dataplane::{Backend, Eligibility, Route, WorkerPool};

#[derive(Clone)]
pub(in crate::daemon) struct Line {
    pub(super) board: Rc<Switchboard>,
    pub(super) id: u32,
    pub(super) name: Rc<str>,
}

impl Line {
    pub(in crate::daemon) fn name(&self) -> &str {
        &self.name
    }

    pub(in crate::daemon) fn configure(&self, config: &ServiceConfig, claims: Vec<SocketAddr>) {
        self.change(|service| {
            (service.least_connections, service.view.sharing, service.view.claims) =
                (config.least_connections, config.sharing, claims)
        });
    }

    pub(in crate::daemon) fn listen(&self, address: SocketAddr, listeners: &[Listener]) {
        self.change(|service| service.view.listeners.extend_from_slice(listeners));
        info!(event = "listening", service = self.name(), %address, "listening on {address}");
    }

    /// A listener closes when the last worker has let go of it.
    pub(in crate::daemon) fn release(&self, address: SocketAddr, reason: &str) {
        self.change(|service| {
            service.view.listeners.retain(|listener| listener.address != address)
        });
        info!(event = "released", service = self.name(), %address, reason, "no longer listening on {address}: {reason}");
    }

    pub(in crate::daemon) fn listeners_on(&self, address: SocketAddr) -> Vec<Listener> {
        self.read(|service| {
            service
                .view
                .listeners
                .iter()
                .filter(|listener| listener.address == address)
                .cloned()
                .collect()
        })
    }

    pub(in crate::daemon) fn connections(&self) -> u32 {
        self.read(|service| {
            service.view.routes.iter().map(|route| route.backend.connections()).sum()
        })
    }

    pub(in crate::daemon) async fn serving(&self) {
        self.board.serving().await;
    }

    pub(in crate::daemon) fn retire(&self) {
        self.change(|service| (service.retired, service.view.claims) = (true, Vec::new()));
    }

    pub(in crate::daemon) fn remove(&self) {
        self.board.services.borrow_mut().remove(&self.id);
        self.board.publish();
    }

    /// Nothing until the monitor has spoken.
    pub(in crate::daemon) fn news(&self) -> watch::Receiver<Option<Known>> {
        self.read(|service| service.news.clone()).subscribe()
    }

    pub(in crate::daemon) async fn with_canary<T>(
        &self,
        from: SocketAddr,
        visit: impl Future<Output = T>,
    ) -> T {
        struct Expecting<'a>(&'a WorkerPool);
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

impl Relay for Line {
    fn traffic(&self, address: Address) -> Traffic {
        let traffic = |backend: &Arc<Backend>| Traffic {
            open: backend.connections(),
            heard_at: backend.last_received_at(),
        };
        self.read(|service| match service.pretended {
            Some((pretended, _)) if pretended == address => Traffic { open: 1, heard_at: None },
            _ => service.view.backend(address).map(traffic).unwrap_or_default(),
        })
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        self.board.claims()
    }

    fn route(&self, routes: &[(Standing, DialTarget)], settling: bool) {
        let new =
            |address| Arc::new(Backend::new(address, self.board.pool.workers(), Instant::now()));
        self.change(|service| {
            let route = |(standing, way): &(Standing, DialTarget)| Route {
                backend: service
                    .view
                    .backend(standing.backend)
                    .cloned()
                    .unwrap_or_else(|| new(standing.backend)),
                target: way.clone(),
                rank: standing.rank,
                eligibility: match standing.state {
                    _ if !standing.usable => Eligibility::Excluded,
                    State::Ready | State::Recovering | State::Unknown => Eligibility::Usable,
                    _ => Eligibility::LastResort,
                },
                evictions: standing.evictions,
                round_trip: standing.round_trip,
                reachable_since: standing.reachable_since,
            };
            (service.view.routes, service.settling) =
                (routes.iter().map(route).collect(), settling);
            if self.board.observing {
                service.pretend();
            }

            let is_reached = |(standing, _): &(Standing, DialTarget)| {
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

impl Service {
    /// An observer has no connections, so it judges as if it had one, which moves as a real one would.
    fn pretend(&mut self) {
        let mut routes = self
            .view
            .routes
            .iter()
            .map(|route| ((route.backend.address, route.evictions), route.eligibility));
        if !self.settling && !routes.clone().any(|(place, _)| Some(place) == self.pretended) {
            self.pretended = routes
                .find(|&(_, eligibility)| eligibility != Eligibility::Excluded)
                .map(|(place, _)| place);
        }
    }
}
