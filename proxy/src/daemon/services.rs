//! The running services: each a monitor, its ports, and a line to the workers.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use hawser_health::{Handle, Monitor, Pairing, Setup};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::listeners::{self, Listener};
use super::sharing::{Lock, SharedPort};
use super::switchboard::{Line, Switchboard};
use crate::config::{ServiceConfig, Sharing};
use crate::failure::Failure;

const RETIRED_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// A service for which all that can fail has been done.
pub(super) struct Prepared {
    config: ServiceConfig,
    setup: Setup,
    ports: Vec<Port>,
}

enum Port {
    Own(Listener),
    Shared(SocketAddr, Lock),
}

impl Prepared {
    pub(super) fn new(config: ServiceConfig) -> Result<Self, Failure> {
        let setup = Setup::new(config.health.clone())?;
        let ports = match config.sharing {
            Sharing::No => listeners::open(&config.listen)?.into_iter().map(Port::Own).collect(),
            Sharing::Asked | Sharing::Inferred => {
                let addresses = config.listen.iter().flat_map(|&listen| listeners::present(listen));
                addresses
                    .map(|address| Ok(Port::Shared(address, Lock::take(address)?)))
                    .collect::<Result<_, Failure>>()?
            }
        };
        Ok(Self { config, setup, ports })
    }
}

struct Running {
    config: ServiceConfig,
    line: Line,
    handle: Handle,
    monitor: AbortHandle,
    shared_ports: Vec<AbortHandle>,
}

pub(super) struct Services {
    board: Rc<Switchboard>,
    pairing: Pairing,
    running: Vec<Running>,
    /// A task's failure ends the process.
    tasks: JoinSet<Result<(), Failure>>,
}

impl Services {
    pub(super) fn new(board: Rc<Switchboard>) -> Self {
        Self { board, pairing: Pairing::default(), running: Vec::new(), tasks: JoinSet::new() }
    }

    pub(super) fn start(&mut self, Prepared { config, setup, ports }: Prepared) {
        let monitor = Monitor::new(setup, self.pairing.clone());
        let claims = ports
            .iter()
            .map(|(Port::Own(Listener { address, .. }) | Port::Shared(address, _))| *address);
        let handle = monitor.handle();
        let line =
            self.board.add(&config.health.service, claims.collect(), config.spread, handle.clone());
        let mut shared_ports = Vec::new();
        for port in ports {
            match port {
                Port::Own(listener) => line.listen(listener.address, &[listener]),
                Port::Shared(address, lock) => {
                    let port = SharedPort::new(
                        address,
                        lock,
                        line.clone(),
                        config.sharing == Sharing::Inferred,
                    );
                    shared_ports.push(self.tasks.spawn_local(async { Err(port.run().await) }));
                }
            }
        }
        let running = monitor.run(line.clone());
        let monitor = self.tasks.spawn_local(async {
            running.await;
            Ok(())
        });
        self.running.push(Running { config, line, handle, monitor, shared_ports });
    }

    /// Makes the services these. Connections are left alone, even those of a service that goes.
    pub(super) async fn reconcile(&mut self, wanted: Vec<ServiceConfig>) -> Result<(), Failure> {
        let is_same = |a: &ServiceConfig, b: &ServiceConfig| {
            a.health.service == b.health.service && a.listen == b.listen && a.sharing == b.sharing
        };
        let is_unwanted =
            |running: &mut Running| !wanted.iter().any(|config| is_same(config, &running.config));
        for running in self.running.extract_if(.., is_unwanted).collect::<Vec<_>>() {
            running.close("the configuration no longer gives it to hawser").await;
            self.tasks.spawn_local(running.retire());
        }
        for config in wanted {
            match self.running.iter_mut().find(|running| is_same(&config, &running.config)) {
                Some(running) if running.config == config => {}
                Some(running) => {
                    running.handle.replace(Setup::new(config.health.clone())?).await;
                    running.line.set_spread(config.spread);
                    running.config = config;
                }
                None => self.start(Prepared::new(config)?),
            }
        }
        Ok(())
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
    pub(super) async fn close_ports(&self) {
        for running in &self.running {
            running.close("hawser is stopping").await;
        }
    }
}

impl Running {
    async fn close(&self, reason: &str) {
        self.shared_ports.iter().for_each(AbortHandle::abort);
        // An aborted task lets go of its listeners and its lock when it is next run.
        while !self.shared_ports.iter().all(AbortHandle::is_finished) {
            tokio::task::yield_now().await;
        }
        self.line.release_all(reason);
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
