//! Fetches the list of servers: chooses which server to ask, by which source, with which identity.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::error::ListError;
use super::listing::Listing;
use super::peer::DiscoveryPeer;
use super::poll_timer::{PollSchedule, PollTimer};
use super::settings::Discovery;
use super::sources::Source;
use crate::backoff::Backoff;
use crate::credentials::{Credentials, Security, TokenUse};
use crate::judge::State;
use crate::probe::ProbeKind;
use crate::text::printable;
use crate::transport::{Endpoint, Transport};
use crate::{Address, file_thread};

const RETRY_BACKOFF: Backoff =
    Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(30) };
/// Each cross-check costs a TLS handshake.
const CROSS_CHECKS: PollSchedule = PollSchedule {
    after_change: Duration::from_secs(45),
    polls_after_change: 2,
    settled: Duration::from_secs(600),
    jitter: 1.0 / 3.0,
};
/// If the watch credentials take longer to read, the probe's own identity is used.
const WATCH_CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(2);
const FAILURES_BEFORE_WARNING: u32 = 3;
/// The list is fetched from the second-best server unless that fails. The best one carries this
/// node's connections, and if it is deleted from the cluster, its list is the last to show that.
const PREFERRED_INDEX: usize = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Tries the sources from the best one on, and takes lists until the session ends.
    Follow,
    /// Starts at the source that last worked, and takes one list.
    Once,
}

/// The kinds of peer that may be asked, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PeerClass {
    ReadyMember,
    ReadyFallback,
    /// The apiserver's readiness is unknown, but the supervisor on its host may accept credentials
    /// that the apiserver does not. A supervisor gives no list before it is ready.
    SupervisorOnly,
}

pub(crate) struct ListFetcher<F> {
    service: String,
    kind: ProbeKind,
    discovery: Discovery,
    transport: Rc<Transport>,
    /// The service's backends, best first.
    peers: watch::Receiver<Vec<DiscoveryPeer>>,
    /// This is called with each list and the address of the server that gave it.
    report: F,
    /// The index in [`Self::sources`] of the source that last gave a list.
    last_good_source: Cell<usize>,
    consecutive_failures: Cell<u32>,
}

impl<F: AsyncFn(Address, Listing)> ListFetcher<F> {
    pub(crate) fn new(
        service: String,
        kind: ProbeKind,
        discovery: Discovery,
        transport: Rc<Transport>,
        peers: watch::Receiver<Vec<DiscoveryPeer>>,
        report: F,
    ) -> Self {
        Self {
            service,
            kind,
            discovery,
            transport,
            peers,
            report,
            last_good_source: Cell::new(0),
            consecutive_failures: Cell::new(0),
        }
    }

    pub(crate) async fn run(self) {
        tokio::join!(self.follow(), self.cross_check());
    }

    /// Follows one server's list until that server fails or should be left, and then the next one's.
    async fn follow(&self) {
        let mut peers = self.peers.clone();
        let mut turn = PREFERRED_INDEX;
        loop {
            let candidates = match peers.wait_for(|all| !self.candidates(all).is_empty()).await {
                Ok(all) => self.candidates(&all),
                Err(_) => return,
            };
            let peer = &candidates[turn % candidates.len()];
            let result = tokio::select! {
                result = self.fetch(peer, Mode::Follow) => result,
                _ = peers.wait_for(|all| self.should_leave(peer, turn, all)) => Ok(()),
            };
            let delay = match result {
                Ok(()) => {
                    turn = PREFERRED_INDEX;
                    RETRY_BACKOFF.initial
                }
                Err(error) => {
                    turn += 1;
                    self.record_failure(peer, &error)
                }
            };
            let delay = delay.mul_f32(0.5 + fastrand::f32());
            sleep(delay.min(RETRY_BACKOFF.initial)).await;
            // The rest of the delay is skipped once a server is ready, if the failed one was not:
            // failures from before there were credentials say nothing about that server.
            let has_become_ready =
                peers.wait_for(|all| !peer.is_ready() && all.iter().any(DiscoveryPeer::is_ready));
            let _ = timeout(delay.saturating_sub(RETRY_BACKOFF.initial), has_become_ready).await;
        }
    }

    /// Whether to stop following `peer`, which was chosen at `turn`, now that the peers are `all`.
    fn should_leave(&self, peer: &DiscoveryPeer, turn: usize, all: &[DiscoveryPeer]) -> bool {
        let candidates = self.candidates(all);
        // It has become the best of several, so it is no longer the preferred one to ask.
        if turn == PREFERRED_INDEX && candidates.len() > 1 && candidates[0].address == peer.address
        {
            return true;
        }
        let is_still_candidate = candidates
            .iter()
            .any(|other| other.address == peer.address && other.is_ready() == peer.is_ready());
        // One overdue probe is not worth a new watch.
        let is_only_suspect =
            all.iter().any(|other| other.address == peer.address && other.state == State::Suspect);
        !is_still_candidate && !is_only_suspect
    }

    /// Asks each ready server in turn for one list. A server that has left the cluster may keep
    /// passing its probes and never change its list. Also, a watch does not repeat a list that the
    /// catalog refused while a listed server was still up.
    async fn cross_check(&self) {
        let interval = self.transport.probe_interval();
        let mut timer = PollTimer::new(CROSS_CHECKS, interval, self.peers.clone());
        for turn in 0_usize.. {
            timer.wait().await;
            let mut ready = self.peers.borrow().clone();
            ready.retain(DiscoveryPeer::is_ready);
            let is_in_doubt = ready.len() > 1 || ready.iter().any(|peer| !peer.is_member);
            let is_expensive = self.kind == ProbeKind::Supervisor && self.transport.has_token();
            if is_in_doubt && !is_expensive {
                let _ = self.fetch(&ready[turn % ready.len()], Mode::Once).await;
            }
        }
    }

    /// Returns the peers of the best class that has any.
    fn candidates(&self, all: &[DiscoveryPeer]) -> Vec<DiscoveryPeer> {
        let Some(best) = all.iter().filter_map(|peer| self.class(peer)).min() else {
            return Vec::new();
        };
        all.iter().filter(|peer| self.class(peer) == Some(best)).cloned().collect()
    }

    /// Returns `None` for a peer that must not be asked.
    fn class(&self, peer: &DiscoveryPeer) -> Option<PeerClass> {
        let has_supervisor =
            self.discovery.supervisor_port.is_some() && self.kind == ProbeKind::Apiserver;
        if peer.is_ready() && peer.is_member {
            Some(PeerClass::ReadyMember)
        } else if peer.is_ready() {
            Some(PeerClass::ReadyFallback)
        } else if peer.state == State::Unknown && has_supervisor {
            Some(PeerClass::SupervisorOnly)
        } else {
            None
        }
    }

    /// Tries each source until one is not denied. If all are, this returns the first denial.
    async fn fetch(&self, peer: &DiscoveryPeer, mode: Mode) -> Result<(), ListError> {
        let first = match mode {
            Mode::Follow => 0,
            Mode::Once => self.last_good_source.get(),
        };
        let mut first_denial = None;
        for (index, (source, transport)) in self.sources().await.into_iter().enumerate().skip(first)
        {
            let address = match (source, self.discovery.supervisor_port) {
                (Source::Supervisor(_), Some(port)) => peer.address.with_port(port),
                (Source::Supervisor(_), None) => peer.address,
                _ if peer.is_ready() => peer.address,
                _ => continue,
            };
            let endpoint = Endpoint { address, name: peer.name.clone(), transport };
            let on_list = async |listing| {
                self.last_good_source.set(index);
                self.consecutive_failures.set(0);
                if self.is_trusted(peer, mode).await {
                    (self.report)(peer.address, listing).await;
                }
                match mode {
                    Mode::Follow => ControlFlow::Continue(()),
                    Mode::Once => ControlFlow::Break(()),
                }
            };
            match source.follow(endpoint, self.peers.clone(), on_list).await {
                Err(error) if error.is_denial() => {
                    first_denial.get_or_insert(error);
                }
                result => return result,
            }
        }
        Err(first_denial.unwrap_or(ListError::NoSource))
    }

    /// A list is taken only from a server that is ready, or still in the state in which it was
    /// chosen. When following, this waits for a suspect server to recover.
    async fn is_trusted(&self, peer: &DiscoveryPeer, mode: Mode) -> bool {
        let is_healthy = |all: &Vec<DiscoveryPeer>| {
            all.iter().any(|now| {
                now.address == peer.address && (now.is_ready() || now.state == peer.state)
            })
        };
        let mut peers = self.peers.clone();
        match mode {
            Mode::Follow => peers.wait_for(is_healthy).await.is_ok(),
            Mode::Once => is_healthy(&peers.borrow()),
        }
    }

    /// Returns the sources to try, each with the identity to use. The probe's own identity comes
    /// last, and is the only one that a supervisor accepts.
    async fn sources(&self) -> Vec<(Source, Rc<Transport>)> {
        let offered = Source::offered_by(self.kind);
        let mut sources = Vec::new();
        if let Some(transport) = self.watch_transport().await {
            let watches = offered.iter().filter(|source| matches!(source, Source::Watch(_)));
            sources.extend(watches.map(|&source| (source, Rc::clone(&transport))));
        }
        sources.extend(offered.into_iter().map(|source| (source, Rc::clone(&self.transport))));
        sources
    }

    /// Returns a transport with the watch credentials, if they are usable. They are read for each
    /// session, which is often enough for a certificate that lasts a year.
    async fn watch_transport(&self) -> Option<Rc<Transport>> {
        let files = self.discovery.watch_credentials.clone()?;
        let reading = file_thread::run(files.paths(), move || {
            let contents = files.read().ok().filter(|contents| contents.awaited.is_none())?;
            Credentials::parse(&contents, TokenUse::Bearer, Security::Tls).ok()
        });
        let credentials = timeout(WATCH_CREDENTIALS_TIMEOUT, reading).await.ok()?.ok()??;
        Some(Rc::new(self.transport.with_credentials(credentials)))
    }

    /// Returns the delay before the next attempt.
    fn record_failure(&self, peer: &DiscoveryPeer, error: &ListError) -> Duration {
        let failures = self.consecutive_failures.get().saturating_add(1);
        self.consecutive_failures.set(failures);
        // The judge has already warned about a server that is not ready.
        if failures == FAILURES_BEFORE_WARNING && peer.is_ready() {
            let service = &self.service;
            let backend = peer.address;
            let reason = printable(&error.to_string());
            warn!(event = "discovery_failed", service, %backend, reason, "cannot get the list of servers from {backend}: {reason}; the last good list stays in use");
        }
        let max = self.transport.probe_interval().scale(RETRY_BACKOFF.max);
        Backoff { max, ..RETRY_BACKOFF }.delay(failures - 1)
    }
}
