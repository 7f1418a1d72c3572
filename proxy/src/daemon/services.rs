//! The running services: each a monitor, its ports, and a line to the workers.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use hawser_health::{Monitor, MonitorHandle, Pairing, Setup};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::handover::Heritage;
use super::ports::{self, Port};
use super::sharing::{Lock, SharedPort};
use super::switchboard::{Line, Switchboard};
use crate::config::{ServiceConfig, Sharing};
use crate::failure::Failure;

const RETIRED_CHECK_INTERVAL: Duration = Duration::from_secs(10);
const NOT_WANTED: &str = "the configuration no longer gives it to hawser";

/// A service for which all that can fail has been done.
pub(super) struct Prepared {
    config: ServiceConfig,
    /// Nothing if the running one can stay.
    setup: Option<Setup>,
    ports: Vec<Port>,
}

struct Running {
    config: ServiceConfig,
    line: Line,
    handle: MonitorHandle,
    monitor: AbortHandle,
    ports: Vec<HeldPort>,
}

struct HeldPort {
    requested: SocketAddr,
    address: SocketAddr,
    shared: Option<(Rc<Lock>, AbortHandle)>,
}

pub(super) struct Services {
    board: Rc<Switchboard>,
    pairing: Pairing,
    running: Vec<Running>,
    /// A task's failure ends the process.
    tasks: JoinSet<Result<(), Failure>>,
    has_started: bool,
}

impl Services {
    pub(super) fn new(board: Rc<Switchboard>) -> Self {
        Self {
            board,
            pairing: Pairing::default(),
            running: Vec::new(),
            tasks: JoinSet::new(),
            has_started: false,
        }
    }

    pub(super) fn are(&self, wanted: &[ServiceConfig]) -> bool {
        wanted.len() == self.running.len()
            && self.running.iter().all(|running| wanted.contains(&running.config))
    }

    /// Changes nothing, so that a bad configuration costs nothing.
    pub(super) fn prepare(
        &self,
        wanted: Vec<ServiceConfig>,
        inherited: Vec<Port>,
    ) -> Result<Vec<Prepared>, Failure> {
        let mut ours = [self.ports(), inherited].concat();
        let prepare = |config: ServiceConfig| {
            let is_unchanged =
                self.running.iter().any(|running| running.config.health == config.health);
            let setup = (!is_unchanged).then(|| Setup::new(config.health.clone())).transpose()?;
            let ports = if config.health.observe {
                Vec::new()
            } else {
                ports::acquire(&config, &mut ours, !self.has_started)?
            };
            Ok(Prepared { config, setup, ports })
        };
        wanted.into_iter().map(prepare).collect()
    }

    /// Makes the services these. Connections are left alone, even those of a service that goes.
    pub(super) async fn apply(&mut self, wanted: Vec<Prepared>, heritage: &mut Heritage) {
        for running in &mut self.running {
            let successor = wanted
                .iter()
                .find(|new| new.config.health.service == running.config.health.service);
            let is_kept = |held: &HeldPort| {
                successor
                    .is_some_and(|new| new.ports.iter().any(|port| port.address() == held.address))
            };
            running.close(|held| !is_kept(held), NOT_WANTED).await;
        }
        let is_gone = |running: &mut Running| {
            !wanted.iter().any(|new| new.config.health.service == running.config.health.service)
        };
        for running in self.running.extract_if(.., is_gone) {
            running.line.retire();
            self.tasks.spawn_local(running.retire());
        }
        for Prepared { config, setup, ports } in wanted {
            let known = self
                .running
                .iter()
                .position(|running| running.config.health.service == config.health.service);
            let at = match (known, setup) {
                (Some(at), None) => at,
                (Some(at), Some(setup)) => {
                    self.running[at].handle.replace(setup).await;
                    at
                }
                (None, setup) => self.start(
                    &config,
                    setup.expect("only a running service needs no setup"),
                    heritage,
                ),
            };
            self.running[at].line.configure(&config, ports.iter().map(Port::address).collect());
            self.running[at].config = config;
            ports.into_iter().for_each(|port| self.hold(at, port));
        }
        self.has_started = true;
    }

    fn start(&mut self, config: &ServiceConfig, setup: Setup, heritage: &mut Heritage) -> usize {
        let mut monitor = Monitor::new(setup, self.pairing.clone());
        if let Some((words, memento)) = heritage.services.remove(&config.health.service) {
            monitor.inherit(words, memento);
        }
        let handle = monitor.handle();
        let line = self.board.add(&config.health.service, handle.clone());
        let running = monitor.run(line.clone());
        let monitor = self.tasks.spawn_local(async {
            running.await;
            Ok(())
        });
        self.running.push(Running {
            config: config.clone(),
            line,
            handle,
            monitor,
            ports: Vec::new(),
        });
        self.running.len() - 1
    }

    fn hold(&mut self, at: usize, port: Port) {
        let (running, address) = (&mut self.running[at], port.address());
        if running.ports.iter().any(|held| held.address == address) {
            return;
        }
        if !port.listeners.is_empty() {
            running.line.listen(address, &port.listeners);
        }
        let shared = port.lock.map(|lock| {
            let is_inferred = running.config.sharing == Sharing::Inferred;
            let shared =
                SharedPort::new(address, port.listeners, running.line.clone(), is_inferred);
            // Only at a fresh start may a port that cannot be shared end the process.
            let may_fail = !is_inferred && !self.has_started && self.board.is_serving();
            (lock, self.tasks.spawn_local(async move { Err(shared.run(may_fail).await) }))
        });
        running.ports.push(HeldPort { requested: port.requested, address, shared });
    }

    /// Every port that is ours now.
    pub(super) fn ports(&self) -> Vec<Port> {
        let port = |running: &Running, held: &HeldPort| Port {
            service: running.config.health.service.clone(),
            requested: held.requested,
            lock: held.shared.as_ref().map(|(lock, _)| Rc::clone(lock)),
            listeners: running.line.listeners_on(held.address),
        };
        self.running
            .iter()
            .flat_map(|running| running.ports.iter().map(move |held| port(running, held)))
            .collect()
    }

    /// Waits until the workers know each service's backends.
    pub(super) async fn routed(&self) {
        for running in &self.running {
            let _ = running.line.news().wait_for(Option::is_some).await;
        }
    }

    /// Waits for something that the process cannot go on after.
    pub(super) async fn failure(&mut self) -> Failure {
        while let Some(ended) = self.tasks.join_next().await {
            if let Ok(Err(failure)) = ended {
                return failure;
            }
        }
        std::future::pending().await
    }

    /// The monitors go on, so that open connections are still looked after.
    pub(super) async fn close_ports(&mut self, reason: &str) {
        for running in &mut self.running {
            running.close(|_| true, reason).await;
        }
    }
}

impl Running {
    async fn close(&mut self, is_unwanted: impl Fn(&HeldPort) -> bool, reason: &str) {
        for port in self.ports.extract_if(.., |port| is_unwanted(port)).collect::<Vec<_>>() {
            if let Some((_, task)) = &port.shared {
                task.abort();
                // An aborted task lets go of its listeners when it is next run.
                while !task.is_finished() {
                    tokio::task::yield_now().await;
                }
            }
            if !self.line.listeners_on(port.address).is_empty() {
                self.line.release(port.address, reason);
            }
        }
    }

    async fn retire(self) -> Result<(), Failure> {
        // The first wait covers clients that are still waiting for a backend.
        sleep(RETIRED_CHECK_INTERVAL).await;
        while self.line.connections() > 0 {
            sleep(RETIRED_CHECK_INTERVAL).await;
        }
        self.monitor.abort();
        self.line.remove();
        Ok(())
    }
}
