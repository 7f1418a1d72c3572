//! Counts the connections that bypass hawser on a shared port, and resets them as the
//! [`ReclaimPolicy`] says.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hawser_net::moves::Pace;
use hawser_net::text::count;
use tracing::{info, warn};

use super::blocking::blocking;
use crate::config::Reclaim;
use crate::failure::{Diagnostic, Failure};
use crate::listener::reclaim::ReclaimPolicy;
use crate::listener::socket_table::{self, ResetError, TcpSocket};
use crate::service::condition::FailureCounts;
use crate::service::handle::ServiceHandle;
use crate::service::port_link::ReclaimState;

const COUNT_INTERVAL: Duration = Duration::from_secs(2);
/// Counting reads all our descriptors, so it is rare once hawser has every connection.
const SETTLED_COUNT_INTERVAL: Duration = Duration::from_secs(30);
/// A client that was reset reconnects within about this time, so counts stay frequent for as long.
const RECONNECT_TIME: Duration = Duration::from_secs(10);
/// Reclaiming has failed if connections have been bypassing hawser for this long.
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Reclaimer {
    address: SocketAddr,
    service: ServiceHandle,
    /// Whether hawser is able to reset another program's connections.
    reset_support: Result<(), ResetError>,
    policy: ReclaimPolicy,
    /// The other listener's connections at the last count.
    connections: Vec<TcpSocket>,
    /// `None` makes a count due.
    counted_at: Option<Instant>,
    reset_at: Option<Instant>,
    /// The failures that have been acted on.
    failures: FailureCounts,
    /// Since when connections have been bypassing hawser although it has the port.
    bypassed_since: Option<Instant>,
}

impl Reclaimer {
    /// `failures` are those so far, which are not acted on.
    pub(super) async fn new(
        address: SocketAddr,
        service: ServiceHandle,
        failures: FailureCounts,
    ) -> Self {
        Self {
            address,
            service,
            reset_support: check_reset_support(address).await,
            policy: ReclaimPolicy::default(),
            connections: Vec::new(),
            counted_at: None,
            reset_at: None,
            failures,
            bypassed_since: None,
        }
    }

    pub(super) fn bypassing(&self) -> usize {
        self.connections.len()
    }

    pub(super) fn state(&self) -> ReclaimState {
        match (&self.reset_support, self.service.reclaim()) {
            (Err(error), _) => ReclaimState::Unavailable(error.clone()),
            (Ok(()), _) if self.policy.has_stopped() => ReclaimState::Stopped,
            (Ok(()), Reclaim::Auto) => ReclaimState::Auto,
            (Ok(()), Reclaim::Off) => ReclaimState::Off,
        }
    }

    pub(super) fn can_reset(&self) -> bool {
        self.reset_support.is_ok()
    }

    /// Forgets what has happened so far. hawser has taken or left the port.
    pub(super) fn start_over(&mut self) {
        self.policy = ReclaimPolicy::default();
        self.counted_at = None;
        self.bypassed_since = None;
    }

    pub(super) fn on_steering_repaired(&mut self, now: Instant) {
        self.policy.on_steering_repaired(now);
        self.counted_at = None;
    }

    pub(super) fn on_failures(&mut self, now: Instant, failures: FailureCounts) {
        if failures == self.failures {
            return;
        }
        if failures.evictions == self.failures.evictions {
            self.policy.on_backend_failure(now);
        } else {
            self.policy.on_eviction(now);
        }
        self.failures = failures;
        self.counted_at = None;
    }

    /// When the next count is due. `is_active` says that hawser gets every new connection.
    pub(super) fn next_count(&self, now: Instant, is_active: bool) -> Instant {
        let Some(counted_at) = self.counted_at else { return now };
        let awaits_clients = self.reset_at.is_some_and(|at| counted_at < at + RECONNECT_TIME);
        if is_active && self.connections.is_empty() && !awaits_clients {
            return counted_at + SETTLED_COUNT_INTERVAL;
        }
        let next_count = counted_at + COUNT_INTERVAL;
        match self.policy.next_round(counted_at) {
            Some(round) if self.state() == ReclaimState::Auto => round.min(next_count),
            _ => next_count,
        }
    }

    /// After an error the last count stands.
    pub(super) async fn count(&mut self) -> io::Result<()> {
        let address = self.address;
        let known: HashSet<u64> = self.connections.iter().map(|socket| socket.inode).collect();
        let result = blocking(move || socket_table::bypassing_connections(address, &known)).await;
        self.counted_at = Some(Instant::now());
        self.connections = result?;
        // This error may have passed, as a lack of descriptors does. The other two cannot.
        if matches!(self.reset_support, Err(ResetError::NoSockDiag(_))) {
            self.reset_support = check_reset_support(address).await;
        }
        Ok(())
    }

    /// Takes a count that was made while hawser has the port, and returns the connections that are
    /// due for a reset. `may_reset` says that their clients would be served by hawser.
    pub(super) fn review(&mut self, now: Instant, may_reset: bool) -> Vec<TcpSocket> {
        let had_stopped = self.policy.has_stopped();
        let random_delay = Pace::RECLAIM.steady_for + Pace::RECLAIM.window.mul_f64(fastrand::f64());
        self.policy.on_connections(now, &self.connections, random_delay);
        if !may_reset {
            self.policy.postpone();
        }
        self.log_changes(now, had_stopped);
        if self.state() != ReclaimState::Auto {
            return Vec::new();
        }
        self.policy.select(now, &self.connections)
    }

    /// Resets every connection of the last count, for `hawser reclaim`.
    pub(super) async fn reset_all(&mut self) -> Result<usize, ResetError> {
        self.reset_support.clone()?;
        self.policy = ReclaimPolicy::default();
        self.reset(self.connections.clone(), "an operator asked").await
    }

    /// Resets the connections that [`Self::review`] returned.
    pub(super) async fn reset_due(&mut self, sockets: Vec<TcpSocket>) {
        let reason = if self.policy.is_urgent(Instant::now()) {
            "a backend has failed"
        } else {
            "hawser has a ready backend"
        };
        // A failure shows in the report, as the reason why connections still bypass hawser.
        let _ = self.reset(sockets, reason).await;
    }

    /// Returns how many of the connections were still open.
    async fn reset(&mut self, sockets: Vec<TcpSocket>, reason: &str) -> Result<usize, ResetError> {
        let inodes: HashSet<u64> = sockets.iter().map(|socket| socket.inode).collect();
        let result = blocking(move || socket_table::reset(&sockets)).await;
        let now = Instant::now();
        self.policy.on_reset(now, &self.connections);
        self.reset_at = Some(now);
        self.counted_at = Some(now);
        let connections = result.inspect_err(|error| self.reset_support = Err(error.clone()))?;
        self.connections.retain(|socket| !inodes.contains(&socket.inode));
        self.service.count_reclaimed(connections);

        let address = self.address;
        info!(
            event = "reclaimed", service = &*self.service.name, %address, connections, reason,
            "reset {} of the other listener on {address}, so that the clients return through \
             hawser: {reason}",
            count(connections, "connection")
        );
        self.log_changes(now, false);
        Ok(connections)
    }

    /// Returns a problem if connections bypass hawser, and are not about to be reclaimed.
    pub(super) fn problem(&self, now: Instant) -> Option<Failure> {
        let since = self.bypassed_since?;
        let (obstacle, remedy) = match self.state() {
            ReclaimState::Auto if now < since + RECLAIM_TIMEOUT => return None,
            ReclaimState::Auto => (String::new(), Some("run `hawser reclaim`".to_owned())),
            ReclaimState::Off => (
                ", and --reclaim is off".to_owned(),
                Some("run `hawser reclaim`, or restart the rke2 or k3s service".to_owned()),
            ),
            ReclaimState::Stopped => (
                ", to which clients return after a reset".to_owned(),
                Some("look for a firewall redirect, and then run `hawser reclaim`".to_owned()),
            ),
            ReclaimState::Unavailable(error) => (format!(", and {error}"), error.remedy()),
        };
        let connections = count(self.connections.len(), "connection");
        let cause = format!("the other listener carries {connections}{obstacle}");
        Some(Failure::runtime(cause).with_remedy(remedy.unwrap_or_default()))
    }

    /// Logs when connections begin and cease to bypass hawser, and when reclaiming stops.
    fn log_changes(&mut self, now: Instant, had_stopped: bool) {
        let was_bypassed = self.bypassed_since.is_some();
        let connections = self.connections.len();
        if connections == 0 {
            self.bypassed_since = None;
        } else {
            self.bypassed_since.get_or_insert(now);
        }

        let service = &*self.service.name;
        let address = self.address;
        match self.problem(now) {
            Some(problem) if self.policy.has_stopped() && !had_stopped => warn!(
                event = "reclaim_stopped", service, %address, connections,
                "hawser resets no more connections on {address}: {problem}"
            ),
            Some(problem) if !was_bypassed => warn!(
                event = "bypassing", service, %address, connections,
                "connections to {address} bypass hawser: {problem}"
            ),
            None if connections > 0 && !was_bypassed => info!(
                event = "bypassing", service, %address, connections,
                "the other listener on {address} carries {}, which hawser will reclaim within 30 s",
                count(connections, "connection")
            ),
            None if connections == 0 && was_bypassed => info!(
                event = "bypassing", service, %address, connections,
                "no connection to {address} bypasses hawser any more"
            ),
            _ => {}
        }
    }
}

async fn check_reset_support(address: SocketAddr) -> Result<(), ResetError> {
    blocking(move || socket_table::check_reset_works(address.ip())).await
}
