//! The running proxy: workers on their threads, and everything else on this one.

mod following;
mod limits;
mod listeners;
mod reports;
mod services;
mod sharing;
mod switchboard;

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;
use tracing::info;

use self::services::{Prepared, Services};
use self::switchboard::Switchboard;
use crate::config::Config;
use crate::dataplane::{DriverChoice, Pool};
use crate::failure::Failure;

/// How long open connections get to end by themselves after SIGTERM.
const STOP_WITHIN: Duration = Duration::from_secs(5);
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Daemon {
    board: Rc<Switchboard>,
    services: Services,
}

/// Serves until SIGTERM or SIGINT.
pub(crate) fn run(config: Config) -> Result<(), Failure> {
    on_this_thread(async {
        let mut stop = StopSignals::new().map_err(Failure::cannot("listen for signals"))?;
        let mut daemon = Daemon::start(&config)?;
        let result = tokio::select! {
            () = stop.next() => Ok(()),
            failure = daemon.serve(&config) => Err(failure),
        };
        daemon.stop(stop.next()).await;
        result
    })
}

pub(crate) fn on_this_thread(
    work: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::cannot("start the health thread"))?;
    let result = LocalSet::new().block_on(&runtime, work);
    // A read from a hung disk must not hold up the exit.
    runtime.shutdown_background();
    result
}

impl Daemon {
    pub(crate) fn start(config: &Config) -> Result<Self, Failure> {
        let pool = Pool::start(limits::pool_settings(config)).map_err(|error| {
            let remedy = match config.driver {
                DriverChoice::Uring => "allow io_uring, or use --io auto",
                _ => "raise the process's limits, or use fewer --workers",
            };
            Failure::Runtime(format!("cannot start the workers: {error}; {remedy}"))
        })?;
        let prepared =
            config.services.iter().cloned().map(Prepared::new).collect::<Result<Vec<_>, _>>()?;

        let (driver, reason, workers) = (pool.driver, &pool.reason, pool.workers());
        let (version, plural) = (env!("CARGO_PKG_VERSION"), if workers == 1 { "" } else { "s" });
        info!(
            event = "started",
            version,
            driver,
            reason,
            workers,
            "hawser {version} runs {workers} worker{plural} on {driver}: {reason}"
        );

        let board = Rc::new(Switchboard::new(pool));
        spawn_local(
            reports::follow(Rc::clone(&board)).map_err(Failure::cannot("watch the workers"))?,
        );
        let mut services = Services::new(Rc::clone(&board));
        prepared.into_iter().for_each(|service| services.start(service));
        Ok(Self { board, services })
    }

    async fn serve(&mut self, config: &Config) -> Failure {
        match &config.node {
            Some(node) => following::follow(node, &mut self.services).await,
            None => self.services.failure().await,
        }
    }

    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.board.claims()
    }

    /// Stops accepting, and lets connections end until the limit or `impatience`.
    pub(crate) async fn stop(self, impatience: impl Future<Output = ()>) {
        let stop_at = Instant::now() + STOP_WITHIN;
        self.services.close_ports().await;
        let connections = self.board.pool().connections();
        let seconds = STOP_WITHIN.as_secs();
        info!(
            event = "stopping",
            connections, "stopping: {connections} open connections have {seconds} s to end"
        );
        let drained = async {
            while self.board.pool().connections() > 0 && Instant::now() < stop_at {
                sleep(STOP_CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            () = drained => {}
            () = impatience => {}
        }
        drop(self.services);
        for (worker, (counters, left)) in self.board.pool().stop().into_iter().enumerate() {
            let connections = counters.connections.get();
            let (copied_bytes, spliced_bytes) =
                (counters.copied_bytes.get(), counters.spliced_bytes.get());
            info!(
                event = "worker_stopped",
                worker,
                connections,
                copied_bytes,
                spliced_bytes,
                buffers_lent = left.buffers,
                pipes_lent = left.pipes,
                "worker {worker} served {connections} connections, copied {copied_bytes} bytes and spliced {spliced_bytes}"
            );
        }
        info!(event = "stopped", "stopped");
    }
}

struct StopSignals([Signal; 2]);

impl StopSignals {
    fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
