//! Holds the parts of a running hawser, and starts and stops them in the right order.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;

use hawser_dataplane::{DriverChoice, WorkerPool};
use hawser_net::text::count;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::node_watch::NodeWatch;
use super::reload::Reloader;
use super::signals::StopSignals;
use super::{limits, shutdown, systemd};
use crate::admin::{AdminRequest, AdminSockets, ControlClient, SnapshotSource, Warnings};
use crate::config::Config;
use crate::failure::{Diagnostic, Failure, FailureKind};
use crate::listener::ListenError;
use crate::log::{
    self, Event,
    events_file::{self, Start},
};
use crate::service::{PrepareError, ServiceRegistry};
use crate::upgrade::UpgradeError;
use crate::upgrade::child::{InheritedState, Takeover};
use crate::upgrade::parent::{self, Handover};

pub(crate) struct Daemon {
    config: Config,
    pool: Rc<WorkerPool>,
    services: ServiceRegistry,
    node_watch: NodeWatch,
    admin_sockets: AdminSockets,
    warnings: Rc<Warnings>,
    /// These read the workers' reports and feed the systemd watchdog.
    background_tasks: JoinSet<()>,
}

#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error("cannot start the workers: {source}")]
    Workers { driver: DriverChoice, source: io::Error },
    #[error("an observer cannot take over ports and connections")]
    ObserverInUpgrade,
}

impl Diagnostic for StartError {
    fn kind(&self) -> FailureKind {
        match self {
            Self::Workers { .. } => FailureKind::Runtime,
            Self::ObserverInUpgrade => FailureKind::Usage,
        }
    }

    fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::Workers { driver: DriverChoice::Uring, .. } => "allow io_uring, or use --io auto",
            Self::Workers { .. } => "raise the process's limits, or use fewer --workers",
            Self::ObserverInUpgrade => "restart hawser instead",
        };
        Some(remedy.to_owned())
    }
}

impl Daemon {
    /// Starts afresh, or takes over from the old process if this one was started by an upgrade.
    /// Also returns the requests from the control socket that the main loop must carry out.
    pub(crate) async fn start(
        config: Config,
    ) -> Result<(Self, mpsc::Receiver<AdminRequest>), Failure> {
        let pool = WorkerPool::start(limits::pool_settings(&config))
            .map_err(|source| StartError::Workers { driver: config.driver.choice(), source })?;
        let pool = Rc::new(pool);
        let mut services = ServiceRegistry::new(Rc::clone(&pool));
        let mut node_watch = NodeWatch::new();
        let wanted = node_watch.wanted_services(&config).await;

        let takeover = Takeover::begin()?;
        let (wanted, inherited) = match &takeover {
            Some(takeover) => {
                let inherited = takeover.receive_state()?;
                // Going on without the node's services would close ports that the parent serves.
                let wanted = wanted.map_err(Failure::runtime)?;
                if config.observe && !inherited.ports.is_empty() {
                    return Err(StartError::ObserverInUpgrade.into());
                }
                services.stop_accepting();
                (wanted, inherited)
            }
            // The main loop adds the node's services when its files can be read.
            None => (wanted.unwrap_or_else(|_| config.services.clone()), InheritedState::default()),
        };

        let prepared = match services.prepare(wanted, inherited.ports).await {
            Ok(prepared) => prepared,
            Err(error @ PrepareError::Listen(ListenError::AlreadyShared { .. })) => {
                return Err(error.into());
            }
            // The main loop tries the node's services again. A fault in any other fails here too.
            Err(error) if config.node.is_some() && takeover.is_none() => {
                node_watch.set_start_failure(Some(error.into()));
                services.prepare(config.services.clone(), Vec::new()).await?
            }
            Err(error) => return Err(error.into()),
        };
        let warnings = Rc::new(Warnings::default());
        let mut admin_sockets = AdminSockets::open(&config, inherited.admin_sockets, &warnings)?;
        log_start(&pool);
        let mut background_tasks = JoinSet::new();
        let report_task = services.report_task().map_err(Failure::cannot("watch the workers"))?;
        background_tasks.spawn_local(report_task);
        services.apply(prepared, inherited.health).await;
        services.wait_for_routes().await;
        let limit_task = limits::follow_services(&config, services.directory(), Rc::clone(&pool));
        background_tasks.spawn_local(limit_task);
        admin_sockets.log_addresses();

        // This comes after everything that can fail, because the parent cannot roll back after it.
        let mut start = Start::Fresh;
        if let Some(takeover) = takeover {
            finish_takeover(takeover, &services, inherited.events)?;
            start = Start::Upgrade;
        }
        if let Some(directory) = &config.state_dir {
            events_file::start(directory, &config.label(), start);
        }
        let snapshots = SnapshotSource::new(
            services.directory(),
            Rc::clone(&pool),
            node_watch.notes(),
            Rc::clone(&warnings),
            config.observe,
        );
        let requests = admin_sockets.serve(services.directory(), snapshots);
        background_tasks.spawn_local(systemd::feed_watchdog(Rc::clone(&pool)));
        Ok((
            Self { config, pool, services, node_watch, admin_sockets, warnings, background_tasks },
            requests,
        ))
    }

    /// The addresses on which the services listen.
    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.services.directory().addresses()
    }

    pub(super) fn is_on_a_node(&self) -> bool {
        self.config.node.is_some()
    }

    /// Waits for an error that must end the process.
    pub(super) async fn fatal_error(&mut self) -> Failure {
        self.services.fatal_error().await.into()
    }

    /// Reads the node's files again, and changes the services to match. After any error the
    /// services stay as they are, and `status` says why.
    pub(super) async fn follow_node(&mut self) {
        let Ok(wanted) = self.node_watch.wanted_services(&self.config).await else { return };
        let mut failure = None;
        if !self.services.matches(&wanted) {
            match self.services.prepare(wanted, Vec::new()).await {
                Ok(prepared) => self.services.apply(prepared, BTreeMap::new()).await,
                Err(error) => failure = Some(error.into()),
            }
        }
        self.node_watch.set_start_failure(failure);
    }

    /// Returns the lines to show the operator.
    pub(super) async fn reload(&mut self, reloader: &Reloader) -> Result<Vec<String>, Failure> {
        reloader
            .run(&mut self.config, &mut self.node_watch, &mut self.services, &self.warnings)
            .await
    }

    /// After an error this process serves as before. After success it must stop, with
    /// [`Self::stop_after_handover`].
    pub(super) async fn upgrade(&self, binary: Option<PathBuf>) -> Result<Handover, Failure> {
        let binary = binary.ok_or(UpgradeError::NoBinary)?;
        // A drain that was given from now on would not reach the new process.
        let _lock = self.admin_sockets.lock_admin_states().await;
        let admin_sockets = self.admin_sockets.for_handover();
        parent::hand_over(&binary, &self.services, &admin_sockets).await.map_err(|error| {
            let reason = Failure::from(error).to_string();
            warn!(event = "upgrade_failed", reason, "{reason}; still serving");
            Failure::runtime(format!("{reason}; the old process is still serving"))
        })
    }

    /// Stops accepting, and gives open connections a few seconds to end. That wait ends early when
    /// `interrupt` completes.
    pub(crate) async fn stop(mut self, interrupt: impl Future<Output = ()>) {
        // The admin sockets close first, so that a replacement can start at once.
        self.admin_sockets.close().await;
        self.services.close_all_ports("hawser is stopping");
        shutdown::drain_and_stop_workers(&self.pool, interrupt).await;
    }

    /// Ends the old process after an upgrade. `client` is the one that asked for the upgrade.
    pub(super) async fn stop_after_handover(
        mut self,
        handover: Handover,
        client: ControlClient,
        stop_signals: StopSignals,
    ) {
        events_file::hand_over();
        systemd::notify_main_pid(handover.pid);
        // The admin sockets close first, or we might accept a client that the new process should get.
        self.admin_sockets.close_after_handover().await;
        self.background_tasks.shutdown().await;
        self.services.close_all_ports("the new process has it");
        shutdown::after_handover(&self.pool, handover, client, stop_signals).await;
    }
}

fn finish_takeover(
    takeover: Takeover,
    services: &ServiceRegistry,
    mut events: Vec<Event>,
) -> Result<(), Failure> {
    let migrated =
        takeover.receive_connections(&services.directory(), services.max_pipes(), &mut events)?;
    let connections = migrated.len();
    services.resume(migrated);
    log::insert_earlier_events(events);
    info!(
        event = "took_over",
        connections,
        pid = std::process::id(),
        "took over, with {}",
        count(connections, "open connection")
    );
    Ok(())
}

fn log_start(pool: &WorkerPool) {
    let version = env!("CARGO_PKG_VERSION");
    let driver = pool.driver;
    let reason = &pool.reason;
    info!(
        event = "started",
        version,
        pid = std::process::id(),
        driver,
        reason,
        workers = pool.workers(),
        busy_poll = pool.may_busy_poll(),
        "hawser {version} runs {} on {driver}: {reason}",
        count(pool.workers(), "worker")
    );
}
