//! The running proxy: workers on their threads, and everything else on this one.

mod limits;
mod listeners;
mod reports;
mod switchboard;

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hawser_health::Monitor;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::sleep;
use tracing::info;

use self::switchboard::Switchboard;
use crate::config::Config;
use crate::dataplane::{DriverChoice, Pool};
use crate::failure::Failure;

/// How long open connections get to end by themselves after SIGTERM.
const STOP_WITHIN: Duration = Duration::from_secs(5);
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Daemon {
    board: Rc<Switchboard>,
    tasks: JoinSet<()>,
}

/// Serves until SIGTERM or SIGINT.
pub(crate) fn run(config: Config) -> Result<(), Failure> {
    on_this_thread(async {
        let mut stop = StopSignals::new().map_err(Failure::cannot("listen for signals"))?;
        let daemon = Daemon::start(config)?;
        stop.next().await;
        daemon.stop(stop.next()).await;
        Ok(())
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
    pub(crate) fn start(config: Config) -> Result<Self, Failure> {
        let monitors = config.services.iter().map(|service| Monitor::new(service.health.clone()));
        let monitors = monitors.collect::<Result<Vec<_>, _>>()?;
        let pool = Pool::start(limits::pool_settings(&config)).map_err(|error| {
            let remedy = match config.driver {
                DriverChoice::Uring => "allow io_uring, or use --io auto",
                _ => "raise the process's limits, or use fewer --workers",
            };
            Failure::Runtime(format!("cannot start the workers: {error}; {remedy}"))
        })?;
        let listeners = config.services.iter().map(|service| listeners::open(&service.listen));
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;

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
        let mut tasks = JoinSet::new();
        tasks.spawn_local(
            reports::follow(Rc::clone(&board)).map_err(Failure::cannot("watch the workers"))?,
        );
        for ((service, monitor), listeners) in config.services.iter().zip(monitors).zip(listeners) {
            let line = board.add(service, listeners, monitor.hints());
            tasks.spawn_local(monitor.run(line));
        }
        Ok(Self { board, tasks })
    }

    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.board.addresses()
    }

    /// Stops accepting, and lets connections end until the limit or `impatience`.
    pub(crate) async fn stop(mut self, impatience: impl Future<Output = ()>) {
        let stop_at = Instant::now() + STOP_WITHIN;
        self.board.close_listeners();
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
        self.tasks.shutdown().await;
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
