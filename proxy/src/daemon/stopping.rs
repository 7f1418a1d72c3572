//! The two ways in which the daemon ends.

use std::time::Duration;

use hawser_health::text::count;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::controlling::reply;
use super::handover::Succession;
use super::signals::Stop;
use super::switchboard::Switchboard;
use super::{Daemon, systemd};
use crate::failure::Failure;

/// How long open connections get to end by themselves after SIGTERM.
const STOP_WITHIN: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The one under way, one to see the plan, one to cancel, and one that shows that it is done.
const TURNS_TO_STOP_ACCEPTING: usize = 4;

impl Daemon {
    /// Stops accepting, and lets connections end until the limit or `impatience`.
    pub(crate) async fn stop(mut self, impatience: impl Future<Output = ()>) {
        // The doors go first, so that a replacement can start at once.
        self.doors.close(true).await;
        self.services.close_ports("hawser is stopping").await;
        finish(&self.board, impatience).await;
    }

    /// After a hand-over. Connections that could not be carried may take as long as they like.
    pub(super) async fn retire(
        mut self,
        succession: Succession,
        client: UnixStream,
        mut stop: Stop,
    ) -> Result<(), Failure> {
        let Succession { pid, version, connections } = succession;
        systemd::hand_over_to(pid);
        // The doors go first, or we might answer a client that the successor should have.
        self.doors.close(false).await;
        self.chores.shutdown().await;
        self.services.close_ports("the new process has it").await;
        let staying = self.board.pool().connections();
        let carried = connections.map_or(0, |(carried, _)| carried);
        let paused_ms = connections.map_or(0.0, |(_, paused)| paused.as_secs_f64() * 1e3);
        let outcome = match connections {
            Some(_) => {
                format!("with {}, paused for {paused_ms:.1} ms", count(carried, "open connection"))
            }
            None => format!(
                "but only the listeners: the old process (pid {}) stays for its {}, which no \
                 command reaches",
                std::process::id(),
                count(staying, "connection")
            ),
        };
        let summary = format!("hawser {version} (pid {pid}) took over, {outcome}");
        info!(event = "upgraded", pid, version, connections = carried, paused_ms, "{summary}");
        // Whoever asked for a stop during the upgrade meant the service, and knew no other process.
        let is_stopping = timeout(CHECK_INTERVAL, stop.next()).await.is_ok();
        if let Some(successor) = Pid::from_raw(pid as i32).filter(|_| is_stopping) {
            let _ = kill_process(successor, Signal::TERM);
        }
        reply(client, Ok([summary])).await;
        if connections.is_none() {
            // The workers were not paused, so one may yet accept a client that is not counted.
            for _ in 0..TURNS_TO_STOP_ACCEPTING {
                self.board.is_alive().await;
            }
        }
        if !is_stopping {
            tokio::select! {
                () = drained(&self.board) => {}
                () = stop.next() => {}
            }
        }
        finish(&self.board, stop.next()).await;
        Ok(())
    }
}

async fn drained(board: &Switchboard) {
    while board.pool().connections() > 0 {
        sleep(CHECK_INTERVAL).await;
    }
}

async fn finish(board: &Switchboard, impatience: impl Future<Output = ()>) {
    let (connections, seconds) = (board.pool().connections(), STOP_WITHIN.as_secs());
    info!(
        event = "stopping",
        connections,
        "stopping: waiting up to {seconds} s for {}",
        count(connections, "open connection")
    );
    tokio::select! {
        _ = timeout(STOP_WITHIN, drained(board)) => {}
        () = impatience => {}
    }
    for (worker, (counters, left)) in board.pool().stop().into_iter().enumerate() {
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
            "worker {worker} served {}, copied {} and spliced {spliced_bytes}",
            count(connections, "connection"),
            count(copied_bytes, "byte")
        );
    }
    info!(event = "stopped", "stopped");
}
