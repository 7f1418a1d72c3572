//! One service's access to its own entry in the table. Its monitor and its shared ports use this.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hawser_dataplane::Mode;
use hawser_health::judge::{Role, Standing, Traffic};
use hawser_health::{ConnectObserver, Proof, Relay, ResolvedNames};
use hawser_net::Address;
use hawser_net::egress::DialTarget;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::condition::Condition;
use super::move_state::MoveReason;
use super::port_link::PortLink;
use super::round_trips;
use super::table::{Service, ServiceId, ServiceTable};
use crate::config::{Reclaim, Sharing};
use crate::listener::socket_table::inode_of;
use crate::listener::{Listener, PortLock, steering};

/// A port's task may have to finish a canary before it can hand the port back.
const YIELD_TIMEOUT: Duration = Duration::from_secs(3);
/// At start, clients wait this long at most for a primary's first result while a backup is ready.
const PRIMARY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct ServiceHandle {
    pub(super) id: ServiceId,
    pub(super) name: Rc<str>,
    table: Rc<ServiceTable>,
}

impl ServiceHandle {
    pub(super) fn new(table: Rc<ServiceTable>, id: ServiceId, name: &str) -> Self {
        Self { id, name: name.into(), table }
    }

    pub(super) fn listeners_on(&self, address: SocketAddr) -> Vec<Listener> {
        self.read(|service| {
            let port = service.ports.iter().find(|port| port.address == address);
            port.map(|port| port.listeners.clone()).unwrap_or_default()
        })
    }

    /// Has the workers accept from these listeners.
    pub(super) fn start_listening(&self, address: SocketAddr, listeners: Vec<Listener>) {
        self.set_listeners(address, listeners);
        info!(event = "listening", service = &*self.name, %address, "listening on {address}");
    }

    /// The listeners close a moment later, when the last worker has seen the new plan.
    pub(super) fn stop_listening(&self, address: SocketAddr, reason: &str) {
        self.set_listeners(address, Vec::new());
        info!(
            event = "released", service = &*self.name, %address, reason,
            "no longer listening on {address}: {reason}"
        );
    }

    pub(super) fn connections(&self) -> u32 {
        self.read(|service| service.routes.backends().map(|backend| backend.connections()).sum())
    }

    /// Returns `None` if the service has been removed.
    pub(super) fn condition(&self) -> Option<watch::Receiver<Condition>> {
        self.read(|service| Some(service.condition.subscribe()))
    }

    /// The old process had proof until it handed over, so the usual grace period begins now.
    pub(super) fn inherit_proof(&self) {
        self.read(|service| service.condition.inherit_proof(Instant::now()));
    }

    /// Withdraws the proof, and waits until the shared ports have been handed back.
    pub(super) async fn yield_ports(&self) {
        self.set_proof(&Proof::ClusterChanged);
        let links: Vec<_> = self.read(|service| service.port_links.values().cloned().collect());
        let handed_back = join_all(links.into_iter().map(PortLink::wait_until_inactive));
        let _ = timeout(YIELD_TIMEOUT, handed_back).await;
    }

    /// Ends the first clients' wait for a primary when its time is up.
    pub(super) async fn limit_wait_for_primaries(self) {
        sleep(PRIMARY_TIMEOUT).await;
        self.table.update(self.id, |service| {
            service.routes.stop_awaiting_primaries();
            service.place_simulated_connection();
        });
    }

    /// Steers the new connections of a shared port. Returns whether that succeeded.
    pub(super) fn select_slot(&self, address: SocketAddr, slot: u32) -> bool {
        let listeners = self.listeners_on(address);
        listeners.first().is_some_and(|listener| steering::select_slot(listener, slot).is_ok())
    }

    pub(super) fn reclaim(&self) -> Reclaim {
        self.read(|service| Some(service.config.reclaim)).unwrap_or(Reclaim::Off)
    }

    pub(super) fn count_reclaimed(&self, connections: usize) {
        self.read(|service| service.moves.count(MoveReason::Reclaim, connections as u64));
    }

    pub(super) fn is_inferred(&self) -> bool {
        self.read(|service| service.config.sharing == Sharing::Inferred)
    }

    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        self.read(|service| service.ports.iter().map(|port| port.address).collect())
    }

    /// The inodes of this process's listeners with this port number, in any service.
    pub(super) fn listener_inodes(&self, port_number: u16) -> io::Result<Vec<u64>> {
        let mut inodes = Vec::new();
        for port in self.table.services().values().flat_map(|service| &service.ports) {
            if port.address.port() == port_number {
                for listener in &port.listeners {
                    inodes.push(inode_of(&listener.fd)?);
                }
            }
        }
        Ok(inodes)
    }

    pub(super) fn lock_on(&self, address: SocketAddr) -> Option<Rc<PortLock>> {
        self.read(|service| service.ports.iter().find(|port| port.address == address)?.lock.clone())
    }

    pub(super) fn is_serving(&self) -> bool {
        *self.table.mode().borrow() == Mode::Serve
    }

    /// In an upgrade, the new process may not accept until the hand-over is complete.
    pub(super) async fn wait_until_serving(&self) {
        let _ = self.table.mode().wait_for(|&mode| mode == Mode::Serve).await;
    }

    fn set_listeners(&self, address: SocketAddr, listeners: Vec<Listener>) {
        self.table.update(self.id, |service| {
            if let Some(port) = service.ports.iter_mut().find(|port| port.address == address) {
                port.listeners = listeners;
            }
        });
    }

    /// Returns the default value if the service has been removed.
    fn read<T: Default>(&self, read: impl FnOnce(&Service) -> T) -> T {
        self.table.services().get(&self.id).map(read).unwrap_or_default()
    }
}

/// This is where a monitor's verdicts become the workers' routes.
impl Relay for ServiceHandle {
    fn traffic(&self, backend: Address) -> Traffic {
        self.read(|service| service.routes.traffic(backend))
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        self.table.addresses()
    }

    fn arrange(&self, backends: &mut [(Address, Role)], names: &ResolvedNames) {
        self.read(|service| service.moves.on_listed(backends));
        self.table.update_if(self.id, |service| {
            let has_discovery = service.config.health.discovery.is_some();
            service.failed_servers.on_listed(Instant::now(), backends, has_discovery);
            service.routes.arrange(&service.config, backends, names)
        });
    }

    fn connect_observer(&self) -> Option<ConnectObserver> {
        Some(round_trips::observer(Rc::clone(&self.table), self.id))
    }

    fn wants_connection(&self, backend: Address) -> bool {
        round_trips::is_due(&self.table, self.id, backend)
    }

    fn route(&self, verdicts: &[(Standing, DialTarget)], settling: bool) {
        let workers = self.table.pool().workers();
        self.table.update(self.id, |service| {
            let now = Instant::now();
            service.routes.update(verdicts, settling, workers, now);
            for (standing, _) in verdicts {
                service.failed_servers.on_state(now, standing.backend, standing.state);
            }
            service.place_simulated_connection();
            service.condition.on_standings(verdicts.iter().map(|(standing, _)| *standing));
        });
    }

    fn set_proof(&self, proof: &Proof) {
        self.read(|service| service.condition.on_proof(Instant::now(), proof));
    }
}
