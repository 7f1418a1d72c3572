//! Starts, changes and retires services.
//!
//! A change has two steps. [`ServiceRegistry::prepare`] does everything that can fail and touches
//! no running service. [`ServiceRegistry::apply`] cannot fail. So a bad configuration changes nothing.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use hawser_dataplane::{MigratedConnection, Mode, WorkerPool};
use hawser_health::{
    AdminState, CredentialError, HealthSnapshot, LoadedSettings, Monitor, MonitorHandle, Pairing,
    Setup,
};
use hawser_net::Address;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::directory::ServiceDirectory;
use super::handle::ServiceHandle;
use super::moves::MoveTask;
use super::orders::{OrderBook, OrderFile, Saved, TimedOrder};
use super::port_link::PortLink;
use super::preference::Distance;
use super::reports;
use super::shared_port::{PortOrigin, SharedPort};
use super::table::{Service, ServiceId, ServiceTable};
use crate::blocking_reader::{BlockingReader, ReadTimedOut};
use crate::config::{ServiceConfig, Sharing};
use crate::failure::Failure;
use crate::listener::{Canary, ListenError, Port, WhenBusy, acquire_ports, addresses_on_this_host};

const RETIRED_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// The one owner of every service's listeners and monitor.
pub(crate) struct ServiceRegistry {
    table: Rc<ServiceTable>,
    /// The services that are configured now, by name.
    active: BTreeMap<String, ActiveService>,
    /// The monitors, the shared ports and the retiring services. A task's error ends the process.
    tasks: JoinSet<Result<(), ListenError>>,
    pairing: Pairing,
    canary: Rc<Canary>,
    credential_reader: BlockingReader,
    /// The first configuration has been applied.
    has_started: bool,
}

/// The tasks of one service. Its state is in the table.
struct ActiveService {
    handle: ServiceHandle,
    monitor_task: AbortHandle,
    shared_port_tasks: BTreeMap<SocketAddr, AbortHandle>,
}

/// A service whose credentials have been read and whose ports have been opened.
pub(crate) struct PreparedService {
    config: ServiceConfig,
    /// This is `None` if the service runs already, with the same health settings.
    setup: Option<Setup>,
    /// This is empty if the service runs already.
    saved: Saved,
    ports: Vec<Port>,
}

/// Why a configuration cannot be applied.
pub(crate) enum PrepareError {
    Credentials(CredentialError),
    CredentialsTimedOut(ReadTimedOut),
    Listen(ListenError),
}

impl From<PrepareError> for Failure {
    fn from(error: PrepareError) -> Self {
        match error {
            PrepareError::Credentials(error) => error.into(),
            PrepareError::CredentialsTimedOut(error) => error.into(),
            PrepareError::Listen(error) => error.into(),
        }
    }
}

/// What the old process knew about a service's backends, in an upgrade.
#[derive(Default)]
pub(crate) struct InheritedHealth {
    pub(crate) admin_states: BTreeMap<Address, AdminState>,
    pub(crate) timed_orders: Vec<TimedOrder>,
    pub(crate) snapshot: HealthSnapshot,
    pub(crate) distances: BTreeMap<Address, Distance>,
}

impl ServiceRegistry {
    pub(crate) fn new(pool: Rc<WorkerPool>) -> Self {
        Self {
            table: Rc::new(ServiceTable::new(Rc::clone(&pool))),
            active: BTreeMap::new(),
            tasks: JoinSet::new(),
            pairing: Pairing::default(),
            canary: Rc::new(Canary::new(pool)),
            credential_reader: BlockingReader::new(1),
            has_started: false,
        }
    }

    pub(crate) fn directory(&self) -> ServiceDirectory {
        ServiceDirectory(Rc::clone(&self.table))
    }

    /// Returns the task that passes the workers' reports on to the monitors and the log.
    pub(crate) fn report_task(&self) -> io::Result<impl Future<Output = ()> + use<>> {
        reports::task(Rc::clone(&self.table))
    }

    /// Whether exactly these services run already.
    pub(crate) fn matches(&self, wanted: &[ServiceConfig]) -> bool {
        let services = self.table.services();
        let mut active = services.values().filter(|service| !service.retired);
        wanted.len() == self.active.len()
            && active.all(|service| wanted.contains(&service.config) && has_all_its_ports(service))
    }

    /// Every port that this process has now.
    pub(crate) fn ports(&self) -> Vec<Port> {
        self.table.services().values().flat_map(|service| service.ports.clone()).collect()
    }

    /// Reads credentials and opens new ports. `inherited` are the old process's ports in an upgrade.
    pub(crate) async fn prepare(
        &self,
        wanted: Vec<ServiceConfig>,
        inherited: Vec<Port>,
    ) -> Result<Vec<PreparedService>, PrepareError> {
        let mut prepared = Vec::new();
        let saved = join_all(wanted.iter().map(|config| self.load_orders(config))).await;
        for (config, saved) in wanted.into_iter().zip(saved) {
            let setup = if self.has_same_health_settings(&config) {
                None
            } else {
                let loaded = self.read_credentials(&config).await?;
                let loaded = loaded.with_dial_options(config.connections.dial.clone());
                let loaded = loaded.with_probe_interval(config.probe_interval);
                Some(Setup::from_loaded(loaded.on_etcd_only_server(config.is_etcd_only)))
            };
            prepared.push(PreparedService { config, setup, saved, ports: Vec::new() });
        }

        // The ports come after every wait. A copy of a listener would keep it open if its shared
        // port were left meanwhile, and its clients would hang.
        let mut existing = self.ports();
        existing.extend(inherited);
        let when_busy = if self.has_started { WhenBusy::Fail } else { WhenBusy::Retry };
        for service in &mut prepared {
            if !service.config.health.observe {
                service.ports = acquire_ports(&service.config, &mut existing, when_busy)
                    .map_err(PrepareError::Listen)?;
            }
        }
        Ok(prepared)
    }

    async fn load_orders(&self, config: &ServiceConfig) -> Saved {
        let name = &config.health.service;
        match orders_file(config) {
            Some(path) if !self.active.contains_key(name) => OrderFile::load(name, path).await,
            _ => Saved::default(),
        }
    }

    async fn read_credentials(
        &self,
        config: &ServiceConfig,
    ) -> Result<LoadedSettings, PrepareError> {
        let settings = config.health.clone();
        let read = || LoadedSettings::read(settings);
        // At the start nothing else runs yet, and a file that the user named may be a slow pipe.
        let loaded = if !self.has_started && config.sharing != Sharing::Inferred {
            read()
        } else {
            let reading = self.credential_reader.read("the credentials", read);
            reading.await.map_err(PrepareError::CredentialsTimedOut)?
        };
        loaded.map_err(PrepareError::Credentials)
    }

    /// Makes these the running services. No connection is closed, even of a service that goes.
    pub(crate) async fn apply(
        &mut self,
        wanted: Vec<PreparedService>,
        mut inherited: BTreeMap<String, InheritedHealth>,
    ) {
        self.remove_unwanted(&wanted);
        let mut to_rearrange = Vec::new();
        for PreparedService { config, setup, saved, ports } in wanted {
            let name = config.health.service.clone();
            to_rearrange.extend(self.monitor_if_placement_differs(&config));
            match (setup, self.active.get(&name)) {
                (Some(setup), Some(service)) => {
                    // The node's clients may not trust the new servers yet, so none may be sent
                    // there before the port is back with the built-in balancer.
                    if self.has_other_servers(service.handle.id, &config) {
                        service.handle.yield_ports().await;
                    }
                    let monitor = self.table.services()[&service.handle.id].monitor.clone();
                    monitor.replace(setup).await;
                }
                (Some(setup), None) => self.start(&config, setup, saved, inherited.remove(&name)),
                (None, _) => {}
            }
            self.configure(config, ports);
        }
        self.has_started = true;
        for monitor in to_rearrange {
            monitor.rearrange().await;
        }
    }

    /// Waits until the workers know each service's backends.
    pub(crate) async fn wait_for_routes(&self) {
        for service in self.active.values() {
            if let Some(mut condition) = service.handle.condition() {
                let _ = condition.wait_for(|condition| condition.has_routes).await;
            }
        }
    }

    /// Waits for an error that must end the process.
    pub(crate) async fn fatal_error(&mut self) -> ListenError {
        while let Some(ended) = self.tasks.join_next().await {
            if let Ok(Err(error)) = ended {
                return error;
            }
        }
        std::future::pending().await
    }

    /// Stops listening everywhere. The monitors go on, so a bad backend is still evicted.
    pub(crate) fn close_all_ports(&mut self, reason: &str) {
        for port in self.ports() {
            self.close_port(&port, reason);
        }
    }

    /// Has the workers accept and relay. This also ends a pause.
    pub(crate) fn serve(&self) {
        self.table.set_mode(Mode::Serve);
    }

    /// Has the workers relay the connections that they have, and accept none.
    pub(crate) fn stop_accepting(&self) {
        self.table.set_mode(Mode::Drain);
    }

    /// Takes every connection from the workers, which then do nothing until the mode changes.
    /// Returns `None`, and takes none, if a worker has not paused by `deadline`.
    pub(crate) fn pause(&self, deadline: std::time::Instant) -> Option<Vec<MigratedConnection>> {
        self.table.set_mode(Mode::Pause(self.table.unique_number()));
        self.table.pool().export_connections(deadline)
    }

    /// Serves again, with connections from [`Self::pause`] in this process or in the old one.
    pub(crate) fn resume(&self, connections: Vec<MigratedConnection>) {
        self.serve();
        self.table.pool().import_connections(connections);
    }

    /// How many client connections are open, in all services.
    pub(crate) fn connections(&self) -> u32 {
        self.table.pool().connections()
    }

    /// How many pipes the limit on open files has room for.
    pub(crate) fn max_pipes(&self) -> usize {
        self.table.pool().max_pipes()
    }

    fn has_same_health_settings(&self, config: &ServiceConfig) -> bool {
        let services = self.table.services();
        services.values().any(|service| {
            !service.retired
                && service.config.health == config.health
                && service.config.probe_interval == config.probe_interval
                && service.config.is_etcd_only == config.is_etcd_only
                && service.config.connections.dial == config.connections.dial
        })
    }

    fn monitor_if_placement_differs(&self, config: &ServiceConfig) -> Option<MonitorHandle> {
        let id = self.active.get(&config.health.service)?.handle.id;
        let service = &self.table.services()[&id];
        (service.config.placement != config.placement).then(|| service.monitor.clone())
    }

    /// Whether `config` names none of the servers that the running service is configured with.
    fn has_other_servers(&self, id: ServiceId, config: &ServiceConfig) -> bool {
        let services = self.table.services();
        let (old, new) = (&services[&id].config.health.backends, &config.health.backends);
        old != new && !old.iter().any(|backend| new.contains(backend))
    }

    /// Closes the ports and retires the services that are not in `wanted`.
    fn remove_unwanted(&mut self, wanted: &[PreparedService]) {
        let find = |name: &str| wanted.iter().find(|new| new.config.health.service == name);
        for port in self.ports() {
            let is_kept = find(&port.service)
                .is_some_and(|new| new.ports.iter().any(|kept| kept.address == port.address));
            if !is_kept {
                self.close_port(&port, "the configuration no longer gives it to hawser");
            }
        }
        for (_, service) in self.active.extract_if(.., |name, _| find(name).is_none()) {
            self.table.update(service.handle.id, |entry| {
                entry.retired = true;
                entry.ports.clear();
            });
            self.tasks.spawn_local(remove_when_idle(Rc::clone(&self.table), service));
        }
    }

    /// Drops the port's listeners and its lock. Its address stays in the table until the service
    /// is configured again, so that the monitors still refuse to use it as a backend.
    fn close_port(&mut self, port: &Port, reason: &str) {
        let Some(service) = self.active.get_mut(&port.service) else { return };
        if let Some(task) = service.shared_port_tasks.remove(&port.address) {
            task.abort();
        }
        if !port.listeners.is_empty() {
            service.handle.stop_listening(port.address, reason);
        }
        self.table.update(service.handle.id, |entry| {
            for held in entry.ports.iter_mut().filter(|held| held.address == port.address) {
                held.lock = None;
            }
            entry.port_links.remove(&port.address);
        });
    }

    /// Starts the monitor of a new service.
    fn start(
        &mut self,
        config: &ServiceConfig,
        setup: Setup,
        mut saved: Saved,
        inherited: Option<InheritedHealth>,
    ) {
        let mut monitor = Monitor::new(setup, self.pairing.clone());
        let mut known_distances = BTreeMap::new();
        if let Some(InheritedHealth { admin_states, timed_orders, snapshot, distances }) = inherited
        {
            known_distances = distances;
            saved.orders = timed_orders;
            monitor.inherit(admin_states, snapshot);
        }
        let name = &config.health.service;
        let orders = Rc::new(OrderBook::new(name, &mut monitor, saved));
        let id = self.table.insert(config.clone(), monitor.handle(), Rc::clone(&orders));
        self.table.update_if(id, |service| {
            service.routes.inherit_distances(known_distances);
            false
        });
        let handle = ServiceHandle::new(Rc::clone(&self.table), id, name);
        let moving = MoveTask::new(Rc::clone(&self.table), &mut monitor).run(id);
        if !config.placement.backups.is_empty() {
            let waiting = handle.clone().limit_wait_for_primaries();
            self.tasks.spawn_local(async {
                waiting.await;
                Ok(())
            });
        }
        let monitoring = monitor.run(handle.clone());
        let expiring = orders.run(self.table.mode());
        let monitor_task = self.tasks.spawn_local(async {
            tokio::join!(monitoring, expiring, moving);
            Ok(())
        });
        let service = ActiveService { handle, monitor_task, shared_port_tasks: BTreeMap::new() };
        self.active.insert(name.clone(), service);
    }

    /// Gives an active service its settings and its ports.
    fn configure(&mut self, config: ServiceConfig, ports: Vec<Port>) {
        let Some(service) = self.active.get_mut(&config.health.service) else { return };
        let origin = if self.has_started {
            PortOrigin::Other
        } else if *self.table.mode().borrow() != Mode::Serve {
            PortOrigin::Upgrade
        } else if config.sharing == Sharing::Explicit {
            PortOrigin::ExplicitAtStart
        } else {
            PortOrigin::Other
        };

        for port in replace_ports(&self.table, service.handle.id, config, ports) {
            let address = port.address;
            if port.is_shared() {
                let canary = Rc::clone(&self.canary);
                let (link, link_server) = PortLink::new();
                self.table.update(service.handle.id, |entry| {
                    entry.port_links.insert(address, link);
                });
                let handle = service.handle.clone();
                let shared_port = SharedPort::run(address, handle, canary, link_server, origin);
                let task = self.tasks.spawn_local(shared_port);
                service.shared_port_tasks.insert(address, task);
            }
            if !port.listeners.is_empty() {
                service.handle.start_listening(address, port.listeners);
            }
        }
    }
}

/// An observer has no file, because it may run beside the hawser that serves.
fn orders_file(config: &ServiceConfig) -> Option<PathBuf> {
    if config.health.observe { None } else { config.orders_file.clone() }
}

/// A host can gain or lose `[::1]` while the configuration stays the same.
fn has_all_its_ports(service: &Service) -> bool {
    let config = &service.config;
    let wanted = config.listen.iter().flat_map(|&listen| addresses_on_this_host(listen));
    config.health.observe || wanted.eq(service.ports.iter().map(|port| port.requested))
}

/// Enters the settings and the ports in the table, and returns the ports that are new to the
/// service. Those are entered without listeners, and the caller starts them.
fn replace_ports(
    table: &ServiceTable,
    id: ServiceId,
    config: ServiceConfig,
    ports: Vec<Port>,
) -> Vec<Port> {
    let mut new_ports = Vec::new();
    table.update(id, |entry| {
        let old_ports = std::mem::take(&mut entry.ports);
        for port in ports {
            // A shared port may have been joined or left since it was prepared, so the entry in
            // the table is the one to keep.
            if let Some(old) = old_ports.iter().find(|old| old.address == port.address) {
                entry.ports.push(old.clone());
            } else {
                entry.ports.push(Port { listeners: Vec::new(), ..port.clone() });
                new_ports.push(port);
            }
        }
        entry.orders.set_path(orders_file(&config));
        entry.config = config;
    });
    new_ports
}

/// Keeps a retired service's monitor running until the service has no connections.
async fn remove_when_idle(
    table: Rc<ServiceTable>,
    service: ActiveService,
) -> Result<(), ListenError> {
    let orders = Rc::clone(&table.services()[&service.handle.id].orders);
    orders.retire().await;
    // The first wait is for clients that have no backend yet, because those are not counted.
    sleep(RETIRED_CHECK_INTERVAL).await;
    while service.handle.connections() > 0 {
        sleep(RETIRED_CHECK_INTERVAL).await;
    }
    service.monitor_task.abort();
    table.remove(service.handle.id);
    Ok(())
}
