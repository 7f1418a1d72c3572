//! The listener of `--metrics`. Traffic does not depend on it, so an address that is busy or not
//! assigned yet is tried again, and is no reason not to start.

use std::cell::OnceCell;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::sleep;
use tracing::{info, warn};

use super::warnings::Warnings;
use crate::failure::Failure;
use crate::listener::{Listener, WhenBusy};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct MetricsListener {
    /// The value of `--metrics`.
    pub(super) address: SocketAddr,
    listener: OnceCell<TcpListener>,
    /// Why the first attempt failed.
    failure: Option<Failure>,
    warnings: Rc<Warnings>,
}

impl MetricsListener {
    /// `inherited` is the old process's listener, in an upgrade.
    pub(super) fn open(
        address: SocketAddr,
        inherited: Option<OwnedFd>,
        warnings: Rc<Warnings>,
    ) -> Self {
        let result = match inherited {
            Some(fd) => register(fd),
            None => bind(address),
        };
        match result {
            Ok(listener) => Self { address, listener: listener.into(), failure: None, warnings },
            Err(failure) => {
                Self { address, listener: OnceCell::new(), failure: Some(failure), warnings }
            }
        }
    }

    pub(super) fn get(&self) -> Option<&TcpListener> {
        self.listener.get()
    }

    /// Logs the address, or why it is not served.
    pub(super) fn report(&self) {
        if let Some(Ok(address)) = self.get().map(TcpListener::local_addr) {
            self.warnings.set_metrics(None);
            info!(event = "metrics", %address, "metrics are at http://{address}/metrics");
        } else if let Some(failure) = &self.failure {
            let reason = format!(
                "metrics are not served, and hawser keeps trying: {}; give --metrics a free port on \
                 an address of this host",
                failure.cause()
            );
            warn!(event = "metrics_unavailable", address = %self.address, reason, "{reason}");
            self.warnings.set_metrics(Some(reason));
        }
    }

    pub(super) async fn wait_until_open(&self) -> &TcpListener {
        loop {
            if let Some(listener) = self.get() {
                return listener;
            }
            sleep(RETRY_INTERVAL).await;
            if let Ok(listener) = bind(self.address) {
                let _ = self.listener.set(listener);
                self.report();
            }
        }
    }
}

fn bind(address: SocketAddr) -> Result<TcpListener, Failure> {
    let listener = Listener::open(address, WhenBusy::Fail)?;
    register(listener.fd.try_clone().map_err(Failure::cannot("listen for metrics"))?)
}

fn register(fd: OwnedFd) -> Result<TcpListener, Failure> {
    TcpListener::from_std(fd.into()).map_err(Failure::cannot("listen for metrics"))
}
