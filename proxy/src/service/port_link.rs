//! How the admin sockets reach the task of a shared port: to read its report, and to ask it to
//! reclaim.

use tokio::sync::{mpsc, oneshot, watch};

use crate::failure::Failure;
use crate::listener::socket_table::ResetError;

const REQUESTS_MAX: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct PortReport {
    /// hawser gets the new connections, whoever else listens.
    pub(super) is_active: bool,
    /// It is active, and the last check of the steering did not fail.
    pub(super) gets_new_connections: bool,
    /// How many connections the other listener has.
    pub(crate) bypassing: usize,
    /// This is `None` until the port's first check.
    pub(crate) reclaim: Option<ReclaimState>,
    pub(crate) problem: Option<PortProblem>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum ReclaimState {
    Auto,
    Off,
    /// Reclaimed clients returned to the other listener.
    Stopped,
    Unavailable(ResetError),
}

/// Why the clients of a shared port are not protected by hawser.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum PortProblem {
    NotHeld(Failure),
    /// The port is not held because the node has no certificates yet.
    NotJoined(Failure),
    Bypassed(Failure),
}

impl PortProblem {
    pub(crate) fn failure(&self) -> &Failure {
        match self {
            Self::NotHeld(failure) | Self::NotJoined(failure) | Self::Bypassed(failure) => failure,
        }
    }
}

/// The reply is the number of connections that were reset.
pub(super) type ReclaimRequest = oneshot::Sender<Result<usize, Failure>>;

#[derive(Clone)]
pub(crate) struct PortLink {
    report: watch::Receiver<PortReport>,
    requests: mpsc::Sender<ReclaimRequest>,
}

/// The end of a [`PortLink`] that the port's task has.
pub(super) struct PortLinkServer {
    pub(super) report: watch::Sender<PortReport>,
    pub(super) requests: mpsc::Receiver<ReclaimRequest>,
}

impl PortLink {
    pub(super) fn new() -> (Self, PortLinkServer) {
        let (report_sender, report) = watch::channel(PortReport::default());
        let (requests, request_receiver) = mpsc::channel(REQUESTS_MAX);
        let server = PortLinkServer { report: report_sender, requests: request_receiver };
        (Self { report, requests }, server)
    }

    pub(crate) fn report(&self) -> PortReport {
        self.report.borrow().clone()
    }

    pub(super) async fn wait_until_inactive(mut self) {
        let _ = self.report.wait_for(|report| !report.is_active).await;
    }

    /// Resets the other listener's connections now, and returns how many there were.
    pub(crate) async fn reclaim(&self) -> Result<usize, Failure> {
        let (reply, replied) = oneshot::channel();
        // If the task has ended, the request is dropped, and that ends the wait below.
        let _ = self.requests.send(reply).await;
        replied.await.unwrap_or_else(|_| Err(Failure::runtime("hawser has just closed the port")))
    }
}
