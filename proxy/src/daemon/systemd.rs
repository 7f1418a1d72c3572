//! Reports hawser's state to systemd. Without systemd these functions do nothing.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use hawser_dataplane::WorkerPool;
use sd_notify::NotifyState;
use tokio::time::sleep;

use crate::{liveness, unix_socket};

/// The watchdog is fed several times in its period, so that one slow check causes no restart.
const FEEDS_PER_PERIOD: u32 = 4;
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn notify_ready() {
    let _ = notify(&NotifyState::Ready);
}

pub(super) fn notify_stopping() {
    let _ = notify(&NotifyState::Stopping);
}

/// Makes the new process of an upgrade the main process of the unit.
pub(super) fn notify_main_pid(pid: u32) {
    let _ = notify(&NotifyState::MainPid(pid));
}

/// This runs on the health thread, so each feed shows that this thread and every worker run.
pub(super) async fn feed_watchdog(pool: Rc<WorkerPool>) {
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    loop {
        if liveness::all_workers_respond(&pool).await {
            let _ = notify(&NotifyState::Watchdog);
        }
        sleep(period / FEEDS_PER_PERIOD).await;
    }
}

/// `sd_notify::notify` cannot reach an abstract socket, and would wait without end for a full one.
fn notify(state: &NotifyState) -> io::Result<()> {
    let Some(path) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = unix_socket::address(Path::new(&path))?;
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SEND_TIMEOUT))?;
    socket.send_to_addr(format!("{state}\n").as_bytes(), &address)?;
    Ok(())
}
