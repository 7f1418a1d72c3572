//! The signals that hawser acts on.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub(super) struct Signals {
    pub(super) stop: Stop,
    pub(super) reload: Signal,
}

pub(super) struct Stop([Signal; 2]);

impl Signals {
    pub(super) fn new() -> io::Result<Self> {
        let stop = Stop([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
        Ok(Self { stop, reload: signal(SignalKind::hangup())? })
    }
}

impl Stop {
    pub(super) async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
