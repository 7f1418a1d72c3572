//! All the state that the workers share with each other and with the pool.
//!
//! Relaying a message writes nothing here except counters that have a single writer, so workers
//! never contend for a cache line on that path.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arc_swap::{ArcSwap, ArcSwapOption};
use crossbeam_utils::CachePadded;

use crate::counters::WorkerCounters;
use crate::message_queue::MessageQueue;
use crate::migrated::MigratedConnection;
use crate::plan::Plan;
use crate::report::Report;
use crate::settings::PoolSettings;

const INBOX_CAPACITY: usize = 256;
const REPORTS_CAPACITY: usize = 256;

pub(crate) struct Shared {
    pub(crate) settings: PoolSettings,
    pub(crate) plan: ArcSwap<Plan>,
    /// The source address of the canary: hawser's own test of whether new connections reach it.
    pub(crate) canary: ArcSwapOption<SocketAddr>,
    pub(crate) workers: Box<[WorkerHandle]>,
    pub(crate) reports: MessageQueue<Report>,
    /// Each worker sends all its connections here, as one message, when the plan pauses it.
    pub(crate) exported: MessageQueue<Vec<MigratedConnection>>,
}

impl Shared {
    pub(crate) fn new(settings: PoolSettings) -> io::Result<Self> {
        let workers = (0..settings.workers).map(|_| WorkerHandle::new());
        Ok(Self {
            settings,
            plan: ArcSwap::default(),
            canary: ArcSwapOption::empty(),
            workers: workers.collect::<io::Result<_>>()?,
            reports: MessageQueue::new(REPORTS_CAPACITY)?,
            exported: MessageQueue::new(settings.workers)?,
        })
    }
}

/// The part of a worker that other threads can reach.
pub(crate) struct WorkerHandle {
    pub(crate) inbox: MessageQueue<WorkerMessage>,
    pub(crate) counters: CachePadded<WorkerCounters>,
    load: CachePadded<AtomicU32>,
}

impl WorkerHandle {
    fn new() -> io::Result<Self> {
        Ok(Self {
            inbox: MessageQueue::new(INBOX_CAPACITY)?,
            counters: CachePadded::default(),
            load: CachePadded::default(),
        })
    }

    /// Returns the number of the worker's connections, including those still in its inbox.
    pub(crate) fn load(&self) -> u32 {
        self.load.load(Relaxed)
    }

    pub(crate) fn add_load(&self, connections: u32) {
        self.load.fetch_add(connections, Relaxed);
    }

    pub(crate) fn remove_load(&self, connections: u32) {
        self.load.fetch_sub(connections, Relaxed);
    }
}

/// Connections for a worker to serve. The sender has already added them to the worker's load.
pub(crate) enum WorkerMessage {
    /// Another worker accepted this client.
    Client(Client),
    /// Paused workers, of this process or another, exported these connections.
    Migrated(Vec<MigratedConnection>),
}

/// An accepted client from which nothing has been read.
pub(crate) struct Client {
    pub(crate) service: u32,
    pub(crate) socket: OwnedFd,
}
