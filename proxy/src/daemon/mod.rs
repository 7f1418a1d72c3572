//! The running proxy: workers on their threads, and everything else on this one.

mod controlling;
mod doors;
mod following;
mod handover;
pub(crate) mod limits;
pub(crate) mod listeners;
mod metrics;
mod ports;
mod reloading;
mod reports;
mod services;
mod serving;
pub(crate) mod sharing;
mod signals;
mod snapshot;
mod stopping;
mod switchboard;
mod systemd;
mod web;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use hawser_health::text;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use self::controlling::{Errand, reply};
use self::doors::Doors;
pub(crate) use self::handover::report_failure;
use self::handover::{Heritage, Predecessor, Succession};
use self::services::Services;
use self::signals::Signals;
use self::switchboard::Switchboard;
#[cfg(fuzzing)]
pub(crate) use self::{handover::fuzz_wire, sharing::census::fuzz_census, web::fuzz_web};
use crate::config::{Config, Overrides};
use crate::failure::Failure;
use hawser_dataplane::{DriverChoice, Mode, WorkerPool};

const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
/// For files and the kernel's tables. A hung disk must not grow this without end.
const BLOCKING_THREADS_MAX: usize = 32;

pub(crate) struct Daemon {
    config: Config,
    board: Rc<Switchboard>,
    services: Services,
    doors: Doors,
    errands: mpsc::Receiver<Errand>,
    chores: JoinSet<()>,
}

/// Serves until a signal or a successor ends it. `given` is what flags and variables said.
pub(crate) fn run(config: Config, given: Overrides) -> Result<(), Failure> {
    on_this_thread(async {
        let mut signals = Signals::new().map_err(Failure::cannot("listen for signals"))?;
        let binary = handover::own_binary();
        let mut daemon = Daemon::start(config).await?;
        systemd::ready();
        let mut survey_at = Instant::now() + SURVEY_INTERVAL;
        let result = loop {
            tokio::select! {
                () = signals.stop.next() => break Ok(()),
                failure = daemon.services.failure() => break Err(failure),
                _ = signals.reload.recv() => drop(daemon.reload(&given).await),
                Some(errand) = daemon.errands.recv() => match errand {
                    Errand::Reload(client) => reply(client, daemon.reload(&given).await).await,
                    Errand::Upgrade(client, other) => match daemon.upgrade(other.or(binary.clone())).await {
                        Ok(succession) => return daemon.retire(succession, client, signals.stop).await,
                        Err(problem) => reply::<()>(client, Err(problem)).await,
                    },
                },
                () = sleep_until(survey_at), if daemon.config.node.is_some() => {
                    if let Err(failure) = daemon.follow_node().await {
                        break Err(failure);
                    }
                    survey_at = Instant::now() + SURVEY_INTERVAL;
                }
            }
        };
        systemd::stopping();
        daemon.stop(signals.stop.next()).await;
        result
    })
}

pub(crate) fn on_this_thread<T>(
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(BLOCKING_THREADS_MAX)
        .enable_all()
        .build();
    let runtime = runtime.map_err(Failure::cannot("start the health thread"))?;
    let result = LocalSet::new().block_on(&runtime, work);
    // A read from a hung disk must not hold up the exit.
    runtime.shutdown_background();
    result
}

impl Daemon {
    pub(crate) async fn start(config: Config) -> Result<Self, Failure> {
        let board = Rc::new(Switchboard::new(start_workers(&config)?, config.observe));
        let wanted = following::wanted(&config, &board).await;
        let (predecessor, heritage) =
            Predecessor::greet().map_err(Failure::cannot("take over"))?.unzip();
        let mut heritage: Heritage = heritage.unwrap_or_default();
        if predecessor.is_some() && wanted.is_none() {
            return Err(Failure::runtime(board.notes.borrow().join("; ")));
        }
        if config.observe && !heritage.ports.is_empty() {
            return Err(Failure::usage(
                "an observer cannot take over ports and connections; restart hawser instead"
                    .to_owned(),
            ));
        }
        board.set_mode(if predecessor.is_some() { Mode::Drain } else { Mode::Serve });

        let mut services = Services::new(Rc::clone(&board));
        let wanted = wanted.unwrap_or_else(|| config.services.clone());
        let prepared = services.prepare(wanted, std::mem::take(&mut heritage.ports))?;
        let mut doors = Doors::new(&config, &config.label(), std::mem::take(&mut heritage.doors))?;
        announce(board.pool());
        let mut chores = JoinSet::new();
        chores.spawn_local(
            reports::follow(Rc::clone(&board)).map_err(Failure::cannot("watch the workers"))?,
        );
        let (errand, errands) = mpsc::channel(1);
        doors
            .open(&board, errand)
            .map_err(Failure::cannot("serve the control and metrics sockets"))?;
        services.apply(prepared, &mut heritage).await;
        services.routed().await;
        doors.announce();

        if let Some(predecessor) = predecessor {
            let connections =
                predecessor.take_connections(&board).map_err(Failure::cannot("take over"))?;
            board.set_mode(Mode::Serve);
            let count = connections.len();
            board.pool().adopt(connections);
            info!(
                event = "took_over",
                connections = count,
                pid = std::process::id(),
                "took over, with {}",
                text::count(count, "open connection")
            );
        }
        chores.spawn_local(systemd::feed_watchdog(Rc::clone(&board)));
        Ok(Self { config, board, services, doors, errands, chores })
    }

    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.board.claims()
    }

    async fn follow_node(&mut self) -> Result<(), Failure> {
        if let Some(wanted) = following::wanted(&self.config, &self.board)
            .await
            .filter(|wanted| !self.services.are(wanted))
        {
            let prepared = self.services.prepare(wanted, Vec::new())?;
            self.services.apply(prepared, &mut Heritage::default()).await;
        }
        Ok(())
    }

    async fn upgrade(&self, binary: Option<PathBuf>) -> Result<Succession, String> {
        let binary =
            binary.ok_or("hawser cannot find its own binary; name the new one with --binary")?;
        // An order given now would not reach the successor.
        let _no_orders = self.board.orders.lock().await;
        handover::hand_over(self, &binary).await.map_err(|reason| {
            warn!(event = "upgrade_failed", reason, "{reason}; still serving");
            format!("{reason}; the old process is still serving")
        })
    }
}

fn start_workers(config: &Config) -> Result<WorkerPool, Failure> {
    WorkerPool::start(limits::pool_settings(config)).map_err(|error| {
        let remedy = match config.driver.choice() {
            DriverChoice::Uring => "allow io_uring, or use --io auto",
            _ => "raise the process's limits, or use fewer --workers",
        };
        Failure::runtime(format!("cannot start the workers: {error}; {remedy}"))
    })
}

fn announce(pool: &WorkerPool) {
    let (driver, reason, workers) = (pool.driver, &pool.reason, pool.workers());
    let (version, plural) = (env!("CARGO_PKG_VERSION"), if workers == 1 { "" } else { "s" });
    let pid = std::process::id();
    info!(
        event = "started",
        version,
        pid,
        driver,
        reason,
        workers,
        "hawser {version} runs {workers} worker{plural} on {driver}: {reason}"
    );
}
