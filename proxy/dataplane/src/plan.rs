//! What the workers are told, and what they tell back.
//!
//! A plan is a whole state rather than a list of orders: a worker that misses one loses nothing,
//! and a backend leaves the choice in the same step in which it is evicted.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use hawser_net::Address;
pub use hawser_net::Eligibility;
use hawser_net::egress::{DialTarget, Proxy, Refusal};
use rustix::io::Errno;

use super::counters::ServiceCounters;

#[derive(Clone, Default)]
pub struct Plan {
    pub services: Vec<ServicePlan>,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Serve,
    /// Relay what is open, and accept nothing.
    Drain,
    /// Give up every connection, and accept nothing. Numbered, for a worker that missed a plan.
    Pause(u32),
    /// Reset what is open, and end.
    Stop,
}

#[derive(Clone)]
pub struct ServicePlan {
    pub id: u32,
    pub listeners: Vec<Arc<OwnedFd>>,
    /// Spread over the routes of the best rank. Otherwise the first route gets everything.
    pub least_connections: bool,
    /// The first verdicts are about to arrive, so clients wait for them.
    pub settling: bool,
    /// One for each worker.
    pub counters: Arc<[CachePadded<ServiceCounters>]>,
    /// Best first.
    pub routes: Vec<Route>,
}

#[derive(Clone)]
pub struct Route {
    pub backend: Arc<Backend>,
    pub target: DialTarget,
    /// Lower is better.
    pub rank: u8,
    pub eligibility: Eligibility,
    /// Raising this resets the backend's connections.
    pub evictions: u32,
    pub round_trip: Duration,
    /// Since when the backend has been answering probes.
    pub reachable_since: Option<Instant>,
}

/// A backend's traffic, as all workers see it.
pub struct Backend {
    pub address: Address,
    /// Connections and dials in progress.
    open: CachePadded<AtomicU32>,
    created: Instant,
    /// Microseconds after `created`, or zero. Each worker writes a cache line of its own.
    heard: Box<[CachePadded<AtomicU64>]>,
}

impl Backend {
    pub fn new(address: Address, workers: usize, now: Instant) -> Self {
        let heard = (0..workers).map(|_| CachePadded::default()).collect();
        Self { address, open: CachePadded::default(), created: now, heard }
    }

    pub fn connections(&self) -> u32 {
        self.open.load(Relaxed)
    }

    /// When a byte last arrived from this backend on any connection.
    pub fn last_received_at(&self) -> Option<Instant> {
        let micros = self.heard.iter().map(|heard| heard.load(Relaxed)).max()?;
        (micros > 0).then(|| self.created + Duration::from_micros(micros))
    }

    pub(super) fn note_opened(&self) {
        self.open.fetch_add(1, Relaxed);
    }

    pub(super) fn note_closed(&self) {
        self.open.fetch_sub(1, Relaxed);
    }

    pub(super) fn note_heard(&self, worker: usize, now: Instant) {
        self.heard[worker].store(now.duration_since(self.created).as_micros() as u64, Relaxed);
    }
}

/// A connection between two workers, who may be in different processes.
pub struct MigratedConnection {
    pub service: u32,
    pub client: OwnedFd,
    /// Nothing if it has yet to be dialled.
    pub backend: Option<MigratedBackend>,
}

pub struct MigratedBackend {
    pub address: Address,
    pub socket: OwnedFd,
    /// From the client, and from the backend.
    pub halves: [MigratedHalf; 2],
}

#[derive(Default)]
pub struct MigratedHalf {
    /// Read and not yet written.
    pub unsent: Vec<u8>,
    /// Its FIN has been passed on.
    pub ended: bool,
}

/// Workers never log, because a log sink can block. They report, and a full mailbox drops it.
#[derive(Debug)]
pub enum Report {
    Symptom {
        service: u32,
        backend: Address,
        symptom: Symptom,
    },
    /// A client was reset because no backend could be reached.
    Unserved {
        service: u32,
        failures: Vec<FailedDial>,
    },
    FlowLost {
        service: u32,
        backend: Address,
    },
    /// Clients are being turned away: for this error, or else at the connection limit.
    Refusing(Option<Errno>),
}

#[derive(Debug)]
pub struct FailedDial {
    pub backend: Address,
    pub proxy: Option<Arc<Proxy>>,
    pub cause: DialError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DialError {
    /// Of connecting to the backend or, if there is one, to the proxy.
    Socket(Errno),
    Tunnel(Refusal),
    /// The proxy was still trying.
    TunnelSilent,
    /// We changed our mind.
    Withdrawn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    DialFailed,
    DialSlow,
    /// A connection was accepted, and then reset or ignored without a byte in answer.
    Unserved,
    Reset,
    Unanswered,
}
