//! A service's backends as the workers route to them, made from the monitor's verdicts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use hawser_dataplane::{Backend, Route};
use hawser_health::judge::{Standing, Traffic};
use hawser_net::egress::DialTarget;
use hawser_net::{Address, Eligibility};

#[derive(Clone)]
pub(super) struct Routes {
    /// The best route comes first.
    pub(super) list: Vec<Route>,
    /// The backends of `list`. The monitor looks up each of them at every step.
    by_address: HashMap<Address, Arc<Backend>>,
    /// The first verdicts are about to arrive, so clients should wait for them.
    pub(super) settling: bool,
    /// With `--observe` there are no connections, so the monitor is told of one that is simulated.
    simulated: Option<SimulatedConnection>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct SimulatedConnection {
    backend: Address,
    /// The backend's count of evictions when the connection was placed. A higher count ends it.
    evictions: u32,
}

impl Routes {
    pub(super) fn new() -> Self {
        Self { list: Vec::new(), by_address: HashMap::new(), settling: true, simulated: None }
    }

    /// Replaces the routes. A backend that stays keeps its count of connections.
    pub(super) fn update(
        &mut self,
        verdicts: &[(Standing, DialTarget)],
        settling: bool,
        workers: usize,
        now: Instant,
    ) {
        let mut list = Vec::with_capacity(verdicts.len());
        let mut by_address = HashMap::with_capacity(verdicts.len());
        for (standing, target) in verdicts {
            let backend = match self.backend(standing.backend) {
                Some(backend) => Arc::clone(backend),
                None => Arc::new(Backend::new(standing.backend, workers, now)),
            };
            by_address.insert(standing.backend, Arc::clone(&backend));
            list.push(Route {
                backend,
                target: target.clone(),
                rank: standing.rank,
                eligibility: standing.eligibility(),
                evictions: standing.evictions,
                round_trip: standing.round_trip,
                reachable_since: standing.reachable_since,
            });
        }
        self.list = list;
        self.by_address = by_address;
        self.settling = settling;
    }

    /// Moves the simulated connection as a real one would move: it stays until its backend is
    /// evicted or forgotten, and then goes to the best backend.
    pub(super) fn place_simulated_connection(&mut self) {
        let connection_to = |route: &Route| SimulatedConnection {
            backend: route.backend.address,
            evictions: route.evictions,
        };
        let is_open = self.list.iter().any(|route| Some(connection_to(route)) == self.simulated);
        if self.settling || is_open {
            return;
        }
        let best = self.list.iter().find(|route| route.eligibility != Eligibility::Excluded);
        self.simulated = best.map(connection_to);
    }

    pub(super) fn traffic(&self, address: Address) -> Traffic {
        if self.simulated.is_some_and(|connection| connection.backend == address) {
            return Traffic { open: 1, heard_at: None };
        }
        match self.backend(address) {
            Some(backend) => {
                Traffic { open: backend.connections(), heard_at: backend.last_received_at() }
            }
            None => Traffic::default(),
        }
    }

    pub(super) fn backends(&self) -> impl Iterator<Item = &Arc<Backend>> {
        self.list.iter().map(|route| &route.backend)
    }

    pub(super) fn backend(&self, address: Address) -> Option<&Arc<Backend>> {
        self.by_address.get(&address)
    }
}
