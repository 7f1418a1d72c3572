//! The signals that hawser acts on.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub(super) struct Signals {
    pub(super) stop: StopSignals,
    /// This is SIGHUP.
    pub(super) reload: Signal,
}

/// SIGTERM and SIGINT, which mean the same.
pub(super) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub(super) fn new() -> io::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        let interrupt = signal(SignalKind::interrupt())?;
        let reload = signal(SignalKind::hangup())?;
        Ok(Self { stop: StopSignals { terminate, interrupt }, reload })
    }
}

impl StopSignals {
    pub(super) async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
