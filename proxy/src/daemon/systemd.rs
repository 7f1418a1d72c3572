//! Tells systemd how we are. Without it, these do nothing.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::sleep;

use super::switchboard::Switchboard;
use crate::admin::place;

/// So that one slow check costs no restart.
const FEEDS_PER_PERIOD: u32 = 4;
const SEND_LIMIT: Duration = Duration::from_secs(1);

pub(super) fn ready() {
    let _ = notify(&NotifyState::Ready);
}

pub(super) fn stopping() {
    let _ = notify(&NotifyState::Stopping);
}

pub(super) fn hand_over_to(pid: u32) {
    let _ = notify(&NotifyState::MainPid(pid));
}

/// This runs on the health thread, so a feed shows that it and every worker make progress.
pub(super) async fn feed_watchdog(board: Rc<Switchboard>) {
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    loop {
        if board.is_alive().await {
            let _ = notify(&NotifyState::Watchdog);
        }
        sleep(period / FEEDS_PER_PERIOD).await;
    }
}

/// The crate's own cannot reach an abstract socket, and would wait without end for a full one.
fn notify(state: &NotifyState) -> io::Result<()> {
    let Some(place) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SEND_LIMIT))?;
    socket
        .send_to_addr(format!("{state}\n").as_bytes(), &place::address(Path::new(&place))?)
        .map(drop)
}
