//! Tells systemd how we are. Without it, these do nothing.

use std::rc::Rc;

use sd_notify::{NotifyState, notify};
use tokio::time::sleep;

use super::switchboard::Switchboard;

/// So that one slow check costs no restart.
const FEEDS_PER_PERIOD: u32 = 4;

pub(super) fn ready() {
    let _ = notify(&[NotifyState::Ready]);
}

pub(super) fn stopping() {
    let _ = notify(&[NotifyState::Stopping]);
}

pub(super) fn hand_over_to(pid: u32) {
    let _ = notify(&[NotifyState::MainPid(pid)]);
}

/// This runs on the health thread, so a feed shows that it and every worker make progress.
pub(super) async fn feed_watchdog(board: Rc<Switchboard>) {
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    loop {
        if board.is_alive().await {
            let _ = notify(&[NotifyState::Watchdog]);
        }
        sleep(period / FEEDS_PER_PERIOD).await;
    }
}
