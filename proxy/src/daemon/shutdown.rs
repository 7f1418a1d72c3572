//! Waits for open connections and stops the workers, after SIGTERM or after an upgrade.

use std::time::Duration;

use hawser_dataplane::WorkerPool;
use hawser_net::text::count;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::signals::StopSignals;
use crate::admin::ControlClient;
use crate::liveness;
use crate::upgrade::parent::Handover;

/// How long open connections get to end by themselves after SIGTERM.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// A worker needs one turn of its event loop to finish the current one, one to see the new plan,
/// one to cancel its accepts, and one more to show that it has done so.
const TURNS_TO_STOP_ACCEPTING: usize = 4;

/// Waits for open connections until the timeout or until `interrupt` completes, and then resets
/// those that are left.
pub(super) async fn drain_and_stop_workers(pool: &WorkerPool, interrupt: impl Future<Output = ()>) {
    let connections = pool.connections();
    info!(
        event = "stopping",
        connections,
        "stopping: waiting up to {} s for {}",
        SHUTDOWN_TIMEOUT.as_secs(),
        count(connections, "open connection")
    );
    tokio::select! {
        _ = timeout(SHUTDOWN_TIMEOUT, wait_for_no_connections(pool)) => {}
        () = interrupt => {}
    }
    for (worker, (counters, leaks)) in pool.stop().into_iter().enumerate() {
        let connections = counters.connections.get();
        let copied_bytes = counters.copied_bytes.get();
        let spliced_bytes = counters.spliced_bytes.get();
        info!(
            event = "worker_stopped",
            worker,
            connections,
            copied_bytes,
            spliced_bytes,
            multishot_receives = counters.multishot_receives.get(),
            buffer_shortages = counters.buffer_shortages.get(),
            batched_sends = counters.batched_sends.get(),
            short_sends = counters.short_sends.get(),
            busy_polls = counters.busy_polls.get(),
            buffers_lent = leaks.buffers,
            pipes_lent = leaks.pipes,
            "worker {worker} served {}, copied {} and spliced {spliced_bytes}",
            count(connections, "connection"),
            count(copied_bytes, "byte")
        );
    }
    info!(event = "stopped", "stopped");
}

/// Reports the upgrade to `client`. Connections that could not be migrated are then served to
/// their end, with no timeout.
pub(super) async fn after_handover(
    pool: &WorkerPool,
    handover: Handover,
    client: ControlClient,
    mut stop_signals: StopSignals,
) {
    let summary = log_handover(&handover, pool.connections());

    // A stop signal that arrived during the upgrade was meant for the service as a whole. Its
    // sender could not know the new process, so the signal is passed on.
    let is_stopping = timeout(CHECK_INTERVAL, stop_signals.next()).await.is_ok();
    if is_stopping && let Some(new_process) = Pid::from_raw(handover.pid as i32) {
        let _ = kill_process(new_process, Signal::TERM);
    }
    client.reply([summary]).await;

    if handover.migration.is_none() {
        // The workers were not paused, so one may still accept a client that is not counted yet.
        for _ in 0..TURNS_TO_STOP_ACCEPTING {
            liveness::all_workers_respond(pool).await;
        }
    }
    if !is_stopping {
        tokio::select! {
            () = wait_for_no_connections(pool) => {}
            () = stop_signals.next() => {}
        }
    }
    drain_and_stop_workers(pool, stop_signals.next()).await;
}

/// Returns the sentence that it logged.
fn log_handover(Handover { pid, version, migration }: &Handover, connections_left: u32) -> String {
    let connections = migration.unwrap_or_default().connections;
    let paused_ms = migration.unwrap_or_default().paused_for.as_secs_f64() * 1e3;
    let outcome = if migration.is_some() {
        format!("with {}, paused for {paused_ms:.1} ms", count(connections, "open connection"))
    } else {
        format!(
            "but only the listeners: the old process (pid {}) stays for its {}, which no command \
             reaches",
            std::process::id(),
            count(connections_left, "connection")
        )
    };
    let summary = format!("hawser {version} (pid {pid}) took over, {outcome}");
    info!(event = "upgraded", pid, version, connections, paused_ms, "{summary}");
    summary
}

async fn wait_for_no_connections(pool: &WorkerPool) {
    while pool.connections() > 0 {
        sleep(CHECK_INTERVAL).await;
    }
}
