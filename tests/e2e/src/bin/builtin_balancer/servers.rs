//! The order in which the built-in balancer tries its servers, and when it closes their connections.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use tokio::sync::watch;

const PREFERRED_FOR: Duration = Duration::from_secs(60);

/// The worst state comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Failed,
    /// The default server, while discovery does not list it.
    Standby,
    Unchecked,
    Recovering,
    Healthy,
    Preferred,
    Active,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evidence {
    Dial,
    Check,
}

struct Server {
    address: String,
    state: State,
    changed_at: Option<Instant>,
    /// Each connection holds a receiver, and ends when this sender is dropped.
    connections: watch::Sender<()>,
}

impl Server {
    fn new(address: &str, state: State) -> Self {
        let connections = watch::Sender::new(());
        Self { address: address.to_owned(), state, changed_at: None, connections }
    }

    fn connection_count(&self) -> usize {
        self.connections.receiver_count()
    }

    fn close_connections(&mut self) {
        self.connections = watch::Sender::new(());
    }

    fn enter(&mut self, state: State, now: Instant) {
        self.state = state;
        self.changed_at = Some(now);
    }
}

#[derive(Default)]
pub(crate) struct ServerList {
    /// The best server comes first. The order changes only when a state or the list does.
    servers: Vec<Server>,
    default: Option<String>,
}

impl ServerList {
    pub(crate) fn default_address(&self) -> Option<&str> {
        self.default.as_deref()
    }

    pub(crate) fn dial_order(&self) -> Vec<String> {
        self.servers.iter().map(|server| server.address.clone()).collect()
    }

    /// Returns the addresses that discovery gave, best first.
    pub(crate) fn listed(&self) -> Vec<String> {
        let listed = self.servers.iter().filter(|server| server.state != State::Standby);
        listed.map(|server| server.address.clone()).collect()
    }

    pub(crate) fn set_default(&mut self, address: &str) {
        self.servers.retain(|server| server.state != State::Standby || server.address == address);
        if self.position(address).is_none() {
            self.servers.push(Server::new(address, State::Standby));
        }
        self.default = Some(address.to_owned());
        self.sort();
    }

    /// A server that leaves the list loses its connections. The default server stays as a standby.
    pub(crate) fn set_listed(&mut self, addresses: &[String], now: Instant) {
        for mut server in std::mem::take(&mut self.servers) {
            let was_listed = server.state != State::Standby;
            let is_listed = addresses.contains(&server.address);
            if is_listed && !was_listed {
                server.enter(State::Unchecked, now);
            } else if was_listed && !is_listed {
                server.enter(State::Standby, now);
                server.close_connections();
            }
            if is_listed || self.default.as_ref() == Some(&server.address) {
                self.servers.push(server);
            }
        }
        for address in addresses {
            if self.position(address).is_none() {
                self.servers.push(Server::new(address, State::Unchecked));
            }
        }
        self.sort();
    }

    /// Returns `None` if the server has left the list. The receiver fails when the connection must
    /// be closed.
    pub(crate) fn add_connection(&self, address: &str) -> Option<watch::Receiver<()>> {
        Some(self.servers[self.position(address)?].connections.subscribe())
    }

    pub(crate) fn record_success(&mut self, address: &str, evidence: Evidence, now: Instant) {
        let Some(at) = self.position(address) else { return };
        let server = &self.servers[at];
        let is_old = server.changed_at.is_some_and(|changed| now - changed > PREFERRED_FOR);
        let mut state = match (server.state, evidence) {
            (State::Failed | State::Unchecked, _) => State::Recovering,
            (State::Recovering, Evidence::Check) if server.connection_count() > 0 => State::Active,
            (State::Recovering, Evidence::Check) => State::Preferred,
            (State::Healthy | State::Preferred, Evidence::Dial) => State::Active,
            (State::Preferred, Evidence::Check) if is_old => State::Healthy,
            _ => return,
        };
        if state == State::Active {
            state = self.contest_active_role(at);
        }
        self.servers[at].enter(state, now);
        self.sort();
    }

    pub(crate) fn record_failure(&mut self, address: &str, evidence: Evidence, now: Instant) {
        let Some(at) = self.position(address) else { return };
        let server = &mut self.servers[at];
        match (server.state, evidence) {
            (State::Unchecked | State::Recovering, Evidence::Dial) => {}
            (State::Healthy | State::Preferred | State::Active, _) => server.close_connections(),
            _ => return,
        }
        server.enter(State::Failed, now);
        self.sort();
    }

    /// Leaves connections on one server only, and returns the candidate's new state. A server that
    /// is already active stays so if it has more connections than the candidate.
    fn contest_active_role(&mut self, candidate: usize) -> State {
        let connections = self.servers[candidate].connection_count();
        let mut outcome = State::Active;
        for (at, other) in self.servers.iter_mut().enumerate() {
            match other.state {
                _ if at == candidate => {}
                State::Unchecked | State::Preferred => {}
                State::Active if other.connection_count() > connections => {
                    outcome = State::Preferred;
                }
                State::Active => {
                    other.state = State::Preferred;
                    other.close_connections();
                }
                _ => other.close_connections(),
            }
        }
        if outcome != State::Active {
            self.servers[candidate].close_connections();
        }
        outcome
    }

    fn position(&self, address: &str) -> Option<usize> {
        self.servers.iter().position(|server| server.address == address)
    }

    fn sort(&mut self) {
        self.servers.sort_by_key(|server| Reverse((server.state, server.connection_count())));
    }
}
