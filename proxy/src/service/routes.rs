//! A service's backends as the workers route to them, made from the monitor's verdicts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use hawser_dataplane::{Backend, Route};
use hawser_health::ResolvedNames;
use hawser_health::judge::{Role, Standing, State, Traffic};
use hawser_net::egress::DialTarget;
use hawser_net::{Address, Eligibility};

use super::preference::{self, Candidate, Distance, Distances, Preference, PriorHealth};
use crate::config::{Balance, Placement, ServiceConfig};

#[derive(Clone)]
pub(super) struct Routes {
    /// The best route comes first: by rank, and then in this node's affinity order.
    pub(super) list: Vec<Route>,
    /// The backends of `list`. The monitor looks up each of them at every step.
    by_address: HashMap<Address, Known>,
    /// A backend that is no longer listed keeps its preference while it drains.
    preferences: HashMap<Address, Preference>,
    /// This is `None` unless the service balances by `nearest`.
    distances: Option<Distances>,
    /// A round trip has changed since the monitor last had the backends arranged.
    has_new_round_trips: bool,
    /// The first verdicts are about to arrive, so clients should wait for them.
    pub(super) settling: bool,
    is_monitor_settling: bool,
    /// The service has just started, and a backup may merely have answered before the primaries.
    awaits_primaries: bool,
    /// Where the workers' rotation among equally good routes stands.
    pub(super) turn: Arc<CachePadded<AtomicU64>>,
    /// With `--observe` there are no connections, so the monitor is told of one that is simulated.
    simulated: Option<SimulatedConnection>,
}

/// The two measures of the opening of a probe's connection.
#[derive(Clone, Copy)]
pub(super) struct Handshake {
    /// The kernel times this, so neither the server's load nor hawser's is in it.
    pub(super) round_trip: Option<Duration>,
    pub(super) opened_in: Duration,
}

#[derive(Clone)]
struct Known {
    backend: Arc<Backend>,
    is_proxied: bool,
    standing: Standing,
    prior_health: PriorHealth,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct SimulatedConnection {
    backend: Address,
    /// The backend's count of evictions when the connection was placed. A higher count ends it.
    evictions: u32,
}

impl Routes {
    pub(super) fn new(placement: &Placement) -> Self {
        Self {
            list: Vec::new(),
            by_address: HashMap::new(),
            preferences: HashMap::new(),
            distances: (placement.balance == Balance::Nearest).then(Distances::default),
            has_new_round_trips: false,
            settling: true,
            is_monitor_settling: true,
            awaits_primaries: !placement.backups.is_empty(),
            turn: Arc::default(),
            simulated: None,
        }
    }

    /// Applies the configuration to the listed backends, which come in unweighted affinity order,
    /// and sorts them as they are preferred when they are equally healthy. Returns whether the
    /// routes have changed.
    pub(super) fn arrange(
        &mut self,
        config: &ServiceConfig,
        backends: &mut [(Address, Role)],
        names: &ResolvedNames,
    ) -> bool {
        let addresses: Vec<_> = backends.iter().map(|&(address, _)| address).collect();
        let ServiceConfig { placement, health, .. } = config;
        let preferences = preference::preferences(
            placement,
            &health.backends,
            &health.node_name,
            &addresses,
            names,
        );
        self.preferences.retain(|address, _| self.by_address.contains_key(address));
        for unlisted in self.preferences.values_mut() {
            unlisted.position = usize::MAX;
        }
        self.preferences.extend(addresses.into_iter().zip(preferences));
        if placement.balance == Balance::Nearest {
            self.distances.get_or_insert_default();
        } else {
            self.distances = None;
        }
        self.has_new_round_trips = false;
        let before = self.placement_summary();
        self.rank();
        backends.sort_by_cached_key(|&(address, _)| {
            let preference = self.preference(address);
            (preference.is_backup, self.tier(address), preference.position)
        });
        self.placement_summary() != before
    }

    /// Everything in the plan that [`Self::rank`] can change.
    fn placement_summary(&self) -> (bool, Vec<(Address, u32, u16)>) {
        let summary = |route: &Route| (route.backend.address, route.rank, route.weight);
        (self.settling, self.list.iter().map(summary).collect())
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
            let (backend, mut prior_health) = match self.by_address.remove(&standing.backend) {
                Some(known) => (known.backend, known.prior_health),
                None => {
                    (Arc::new(Backend::new(standing.backend, workers, now)), PriorHealth::default())
                }
            };
            prior_health.update(standing);
            list.push(Route {
                eligibility: standing.eligibility(),
                evictions: standing.evictions,
                round_trip: standing.round_trip,
                reachable_since: standing.reachable_since,
                ..Route::new(Arc::clone(&backend), target.clone())
            });
            by_address.insert(
                standing.backend,
                Known {
                    backend,
                    is_proxied: target.proxy.is_some(),
                    standing: *standing,
                    prior_health,
                },
            );
        }
        self.list = list;
        self.by_address = by_address;
        self.is_monitor_settling = settling;
        if let Some(distances) = &mut self.distances {
            distances.retain(|address| self.by_address.contains_key(&address));
        }
        self.rank();
    }

    /// Lets clients go to a backup, although a primary has yet to give its first result.
    pub(super) fn stop_awaiting_primaries(&mut self) {
        self.awaits_primaries = false;
        self.settling = self.is_monitor_settling;
    }

    /// Gives each route its preference and its rank, and sorts the list.
    fn rank(&mut self) {
        self.update_tiers();
        let mut list = std::mem::take(&mut self.list);
        let mut candidates = Vec::with_capacity(list.len());
        for route in &mut list {
            let address = route.backend.address;
            let Known { standing, prior_health, .. } = self.by_address[&address];
            let Preference { is_backup, weight, .. } = self.preference(address);
            route.is_backup = is_backup;
            route.weight = weight;
            candidates.push(Candidate {
                standing,
                prior_health,
                is_backup,
                tier: self.tier(address),
            });
        }
        for (route, rank) in list.iter_mut().zip(preference::ranks(&candidates)) {
            route.rank = rank;
        }
        list.sort_by_cached_key(|route| {
            (route.rank, self.preference(route.backend.address).position)
        });
        self.list = list;

        if self.awaits_primaries && !self.is_monitor_settling {
            let mut primaries =
                candidates.iter().filter(|candidate| !candidate.is_backup).peekable();
            // There is no primary at all until its name has resolved.
            let lacks_result = primaries.peek().is_none()
                || primaries.any(|primary| primary.standing.state == State::Unknown);
            let best = self.list.iter().find(|route| route.eligibility != Eligibility::Excluded);
            self.awaits_primaries = lacks_result && best.is_some_and(|route| route.is_backup);
        }
        self.settling = self.is_monitor_settling || self.awaits_primaries;
    }

    /// A near backup must not decide which of the primaries count as near.
    fn update_tiers(&mut self) {
        let Some(mut distances) = self.distances.take() else { return };
        for is_backup in [false, true] {
            let backends = self.backends().map(|backend| backend.address);
            distances.update_tiers(
                backends.filter(|&address| self.preference(address).is_backup == is_backup),
            );
        }
        self.distances = Some(distances);
    }

    fn tier(&self, address: Address) -> u8 {
        self.distances.as_ref().map_or(0, |distances| distances.tier(address))
    }

    pub(super) fn distance(&self, address: Address) -> Option<Distance> {
        self.distances.as_ref()?.get(address)
    }

    pub(super) fn inherit_distances(&mut self, inherited: BTreeMap<Address, Distance>) {
        let Some(distances) = &mut self.distances else { return };
        for (address, distance) in inherited {
            distances.inherit(address, distance);
        }
    }

    /// Records a probe's connection to a backend. Returns whether the caller must have the backends
    /// arranged again. `random` is from 0 to 1.
    pub(super) fn on_handshake(
        &mut self,
        now: Instant,
        address: Address,
        handshake: Handshake,
        random: f64,
    ) -> bool {
        let (Some(distances), Some(known)) = (&mut self.distances, self.by_address.get(&address))
        else {
            return false;
        };
        // Through an egress proxy, the kernel's figure is only that of the way to the proxy.
        let sample =
            if known.is_proxied { Some(handshake.opened_in) } else { handshake.round_trip };
        let has_changed =
            sample.is_some_and(|sample| distances.record(now, address, sample, random));
        has_changed && !std::mem::replace(&mut self.has_new_round_trips, true)
    }

    /// Notes an answered heartbeat, and returns whether the backend's round trip should be measured.
    pub(super) fn on_heartbeat(&mut self, now: Instant, address: Address) -> bool {
        self.distances.as_mut().is_some_and(|distances| distances.on_heartbeat(now, address))
    }

    pub(super) fn preference(&self, address: Address) -> Preference {
        self.preferences.get(&address).copied().unwrap_or_default()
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

    /// The backends among which the workers choose for a new client.
    pub(super) fn first_choices(&self, balance: Balance) -> BTreeSet<Address> {
        let mut routes =
            self.list.iter().filter(|route| route.eligibility != Eligibility::Excluded);
        let Some(best) = routes.next() else { return BTreeSet::new() };
        let mut choices = BTreeSet::from([best.backend.address]);
        if matches!(balance, Balance::RoundRobin | Balance::LeastConnections) {
            let equals = routes.take_while(|route| route.rank == best.rank);
            choices.extend(equals.map(|route| route.backend.address));
        }
        choices
    }

    pub(super) fn standing(&self, address: Address) -> Option<Standing> {
        Some(self.by_address.get(&address)?.standing)
    }

    pub(super) fn backend(&self, address: Address) -> Option<&Arc<Backend>> {
        Some(&self.by_address.get(&address)?.backend)
    }
}
