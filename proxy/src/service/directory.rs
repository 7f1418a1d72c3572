//! Read-only access to the services, for `status`, the metrics and an operator's commands.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_utils::CachePadded;
use hawser_dataplane::{BackendTotals, ServiceCounters};
use hawser_health::MonitorHandle;
use hawser_net::Address;
use tokio::sync::watch;

use super::failed_servers::ServerFailure;
use super::move_state::MoveState;
use super::orders::OrderBook;
use super::port_link::PortLink;
use super::preference::{Distance, Preference};
use super::routes::Routes;
use super::table::{Service, ServiceId, ServiceTable};
use crate::config::{Balance, Sharing};

#[derive(Clone)]
pub(crate) struct ServiceDirectory(pub(super) Rc<ServiceTable>);

/// A service's ports and routes at one moment. Its counts stay live. It keeps no listener open.
#[derive(Clone)]
pub(crate) struct ServiceInfo {
    pub(crate) name: String,
    pub(crate) short_name: Option<&'static str>,
    pub(crate) monitor: MonitorHandle,
    pub(crate) orders: Rc<OrderBook>,
    pub(crate) moves: Rc<MoveState>,
    pub(crate) sharing: Sharing,
    pub(crate) balance: Balance,
    pub(crate) ports: Vec<PortInfo>,
    /// Each worker has its own.
    pub(crate) counters: Arc<[CachePadded<ServiceCounters>]>,
    /// Where new connections go.
    pub(crate) first_choices: BTreeSet<Address>,
    pub(crate) failed_servers: BTreeMap<Address, ServerFailure>,
    /// This includes the evictions of backends that have since been forgotten.
    pub(crate) evictions: u64,
    routes: Routes,
}

#[derive(Clone)]
pub(crate) struct PortInfo {
    pub(crate) address: SocketAddr,
    pub(crate) listening: bool,
    /// Only a shared port has one.
    pub(crate) link: Option<PortLink>,
}

impl ServiceDirectory {
    /// The services that are configured now.
    pub(crate) fn active(&self) -> Vec<ServiceInfo> {
        let services = self.0.services();
        let active = services.values().filter(|service| !service.retired);
        active.map(|service| ServiceInfo::of(service, &services)).collect()
    }

    /// The services that are no longer configured, and may still have connections.
    pub(crate) fn retired(&self) -> Vec<ServiceInfo> {
        let services = self.0.services();
        let retired = services.values().filter(|service| service.retired);
        retired.map(|service| ServiceInfo::of(service, &services)).collect()
    }

    /// How many descriptors each service needs for itself. This follows its backends.
    pub(crate) fn descriptors(&self) -> watch::Receiver<BTreeMap<u32, u64>> {
        self.0.descriptors()
    }

    /// The name of the service that the workers know by this number.
    pub(crate) fn name_of(&self, id: u32) -> Option<String> {
        self.0.name_of(id)
    }

    /// The service for a connection from the old process in an upgrade. If no service has that
    /// name any more, one with the same backend is taken to be the same service under a new name.
    pub(crate) fn id_for_connection(&self, name: &str, backend: Option<Address>) -> Option<u32> {
        let services = self.0.services();
        if let Some((&id, _)) = services.iter().find(|(_, service)| service.name() == name) {
            return Some(id);
        }
        let backend = backend?;
        let (&id, _) =
            services.iter().find(|(_, service)| service.routes.backend(backend).is_some())?;
        Some(id)
    }

    /// Gives a backend the totals that it had in the old process, in an upgrade.
    pub(crate) fn inherit_totals(&self, name: &str, backend: Address, totals: BackendTotals) {
        let services = self.0.services();
        let service = services.values().find(|service| service.name() == name);
        if let Some(backend) = service.and_then(|service| service.routes.backend(backend)) {
            backend.inherit_totals(totals);
        }
    }

    /// The addresses on which this process listens, or is about to.
    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.0.addresses()
    }
}

impl ServiceInfo {
    fn of(service: &Service, all: &BTreeMap<ServiceId, Service>) -> Self {
        let mut ports = Vec::new();
        for port in &service.ports {
            ports.push(PortInfo {
                address: port.address,
                listening: !port.listeners.is_empty(),
                link: service.port_links.get(&port.address).cloned(),
            });
        }
        Self {
            name: service.name().to_owned(),
            short_name: service.config.short_name(all.values().map(|other| &other.config)),
            monitor: service.monitor.clone(),
            orders: Rc::clone(&service.orders),
            moves: Rc::clone(&service.moves),
            sharing: service.config.sharing,
            balance: service.config.placement.balance,
            ports,
            counters: Arc::clone(&service.counters),
            first_choices: service.routes.first_choices(service.config.placement.balance),
            failed_servers: service.failed_servers.at(Instant::now()),
            evictions: service.condition.evictions(),
            routes: service.routes.clone(),
        }
    }

    /// The name for messages to an operator.
    pub(crate) fn shown_name(&self) -> &str {
        self.short_name.unwrap_or(&self.name)
    }

    pub(crate) fn preference(&self, backend: Address) -> Preference {
        self.routes.preference(backend)
    }

    /// This is `None` unless `--balance nearest` has measured the backend.
    pub(crate) fn distance(&self, backend: Address) -> Option<Distance> {
        self.routes.distance(backend)
    }

    pub(crate) fn distances(&self) -> BTreeMap<Address, Distance> {
        let backends = self.routes.backends().map(|backend| backend.address);
        backends.filter_map(|backend| Some((backend, self.distance(backend)?))).collect()
    }

    pub(crate) fn connections_to(&self, backend: Address) -> u32 {
        self.routes.backend(backend).map_or(0, |backend| backend.connections())
    }

    pub(crate) fn totals_of(&self, backend: Address) -> BackendTotals {
        self.routes.backend(backend).map(|backend| backend.totals()).unwrap_or_default()
    }

    pub(crate) fn totals(&self) -> impl Iterator<Item = (Address, BackendTotals)> {
        self.routes.backends().map(|backend| (backend.address, backend.totals()))
    }

    pub(crate) fn backends_best_first(&self) -> impl Iterator<Item = Address> {
        self.routes.backends().map(|backend| backend.address)
    }

    pub(crate) fn backends_with_connections(&self) -> impl Iterator<Item = Address> {
        let in_use = self.routes.backends().filter(|backend| backend.connections() > 0);
        in_use.map(|backend| backend.address)
    }
}
