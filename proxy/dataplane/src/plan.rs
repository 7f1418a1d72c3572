//! The plan: what the workers are told to do.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use hawser_net::dial::DialOptions;
use hawser_net::egress::DialTarget;
use hawser_net::{Address, Eligibility};

use crate::counters::{BackendCounters, BackendTotals, ServiceCounters};
use crate::record::AccessLog;

/// The whole routing state: every listener, and the backends behind it.
///
/// A plan is a state and not a list of commands. So a worker that misses one loses nothing, and a
/// backend stops getting new connections in the same step in which it is evicted.
#[derive(Clone, Default)]
pub struct Plan {
    /// The services to accept clients for. The sessions of a service that is left out carry on.
    /// A worker does no work for a service that has the same `Arc` as in the previous plan.
    pub services: Vec<Arc<ServicePlan>>,
    /// Whether the workers accept, only relay, hand over their connections, or stop.
    pub mode: Mode,
}

/// What the workers do with clients and connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Accept clients and relay them.
    #[default]
    Serve,
    /// Relay the open connections, and accept nothing.
    Drain,
    /// Export every connection for migration, and accept nothing. Each pause needs a new number,
    /// so that a worker that missed the plan between two pauses still tells them apart.
    Pause(u32),
    /// Reset the open connections, and end the thread.
    Stop,
}

/// One service: a set of listeners, and the backends that their clients are sent to.
#[derive(Clone)]
pub struct ServicePlan {
    /// Identifies the service across plans, in reports and in migrated connections.
    pub id: u32,
    /// The listening sockets. Every worker accepts from all of them.
    pub listeners: Vec<Arc<OwnedFd>>,
    /// How a client's route is chosen among those of the best rank.
    pub balance: BalanceMode,
    /// Where the rotation among equally good routes stands. The workers share it, so that the routes
    /// take turns whichever worker has a client. Every plan must use the same `Arc`.
    pub turn: Arc<CachePadded<AtomicU64>>,
    /// Whether the first health results are still to come. Until then, clients wait undialled.
    pub settling: bool,
    /// The service's counters, one set for each worker.
    pub counters: Arc<[CachePadded<ServiceCounters>]>,
    /// The backends, best first.
    pub routes: Vec<Route>,
    /// What applies to each of the service's connections.
    pub connections: ConnectionOptions,
}

/// What applies to each connection of a service. By default everything is off.
#[derive(Clone, Default)]
pub struct ConnectionOptions {
    /// How the connection to the backend is opened.
    pub dial: DialOptions,
    /// A session that carries no byte in either direction for this long is reset.
    pub idle_timeout: Option<Duration>,
    /// Where a connection is recorded when it ends.
    pub access_log: Option<AccessLog>,
}

/// How a client's route is chosen among those of the best rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BalanceMode {
    /// The first route gets every client.
    Affinity,
    /// The routes take turns, by weight.
    RoundRobin,
    /// The route with the fewest connections for its weight gets the client.
    LeastConnections,
}

/// One backend of a service, with how to reach it and what is known of its health.
#[derive(Clone)]
pub struct Route {
    /// The backend. Workers recognise it by this pointer, so every plan must use the same `Arc`.
    pub backend: Arc<Backend>,
    /// The address to connect to, and the egress proxy if there is one.
    pub target: DialTarget,
    /// The backend's health and preference together. Lower is better, and equal is equally good.
    pub rank: u32,
    /// The backend's share in proportion to the others of its rank. It is at least 1.
    pub weight: u16,
    /// Whether the backend is a backup, which waits longer for a slow dial to a primary.
    pub is_backup: bool,
    /// Whether the backend may be dialled.
    pub eligibility: Eligibility,
    /// How often the backend has been evicted. Raising it resets the backend's connections.
    pub evictions: u32,
    /// The round-trip time to the backend, which workers allow for before they call it slow.
    pub round_trip: Duration,
    /// Since when the backend has been answering probes, or `None` if it is not answering.
    pub reachable_since: Option<Instant>,
}

impl Route {
    /// Makes a route to a usable primary of the best rank, with a weight of 1.
    pub fn new(backend: Arc<Backend>, target: DialTarget) -> Self {
        Self {
            backend,
            target,
            rank: 0,
            weight: 1,
            is_backup: false,
            eligibility: Eligibility::Usable,
            evictions: 0,
            round_trip: Duration::ZERO,
            reachable_since: None,
        }
    }
}

/// A backend's address and its traffic over all workers.
pub struct Backend {
    /// The address by which reports and migrated connections name the backend.
    pub address: Address,
    open: CachePadded<AtomicU32>,
    created_at: Instant,
    /// Each worker writes to a cache line of its own.
    workers: Box<[CachePadded<WorkerTraffic>]>,
    /// The totals of the process that this one took over from.
    inherited: OnceLock<BackendTotals>,
}

#[derive(Default)]
struct WorkerTraffic {
    /// When the worker last received a byte, in microseconds after the backend's `created_at`, or
    /// zero if it never has.
    received_at_micros: AtomicU64,
    counters: BackendCounters,
}

impl Backend {
    /// Makes a backend that has had no traffic, for a pool of `workers` workers.
    pub fn new(address: Address, workers: usize, now: Instant) -> Self {
        let workers = (0..workers).map(|_| CachePadded::default()).collect();
        let inherited = OnceLock::new();
        Self { address, open: CachePadded::default(), created_at: now, workers, inherited }
    }

    /// Returns what the backend has carried. The bytes of open connections are up to 5 s behind.
    pub fn totals(&self) -> BackendTotals {
        let mut totals = self.inherited.get().copied().unwrap_or_default();
        for worker in &self.workers {
            worker.counters.add_to(&mut totals);
        }
        totals
    }

    /// Adds the old process's totals in an upgrade. Only the first call has an effect.
    pub fn inherit_totals(&self, totals: BackendTotals) {
        let _ = self.inherited.set(totals);
    }

    /// Returns the number of connections to this backend, including dial attempts in progress.
    pub fn connections(&self) -> u32 {
        self.open.load(Relaxed)
    }

    /// Returns when a byte last arrived from this backend on any connection, if one ever has.
    pub fn last_received_at(&self) -> Option<Instant> {
        let micros =
            self.workers.iter().map(|worker| worker.received_at_micros.load(Relaxed)).max()?;
        if micros == 0 {
            return None;
        }
        Some(self.created_at + Duration::from_micros(micros))
    }

    pub(crate) fn note_opened(&self) {
        self.open.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_closed(&self) {
        self.open.fetch_sub(1, Relaxed);
    }

    pub(crate) fn note_received(&self, worker: usize, now: Instant) {
        let micros = now.duration_since(self.created_at).as_micros() as u64;
        self.workers[worker].received_at_micros.store(micros, Relaxed);
    }

    pub(crate) fn counters(&self, worker: usize) -> &BackendCounters {
        &self.workers[worker].counters
    }
}
