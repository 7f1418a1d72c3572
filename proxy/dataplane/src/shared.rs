//! All the state that the workers share with each other and with the pool.
//!
//! Relaying a message writes nothing here except counters that have a single writer, so workers
//! never contend for a cache line on that path.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use arc_swap::{ArcSwap, ArcSwapOption};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use crossbeam_utils::CachePadded;

use crate::counters::WorkerCounters;
use crate::listing::ListingReply;
use crate::message_queue::MessageQueue;
use crate::migrated::MigratedConnection;
use crate::move_request::MoveRequest;
use crate::plan::Plan;
use crate::report_queue::ReportQueue;
use crate::settings::PoolSettings;

const INBOX_CAPACITY: usize = 256;
const MOVE_REQUESTS_CAPACITY: usize = 128;
/// The control socket has no more clients than this.
const LISTING_REQUESTS_MAX: usize = 32;
/// No pause has this number.
const NO_PAUSE: u64 = u64::MAX;

pub(crate) struct Shared {
    pub(crate) settings: PoolSettings,
    /// The limit in force, which begins as that of `settings`.
    pub(crate) max_connections: AtomicU32,
    pub(crate) plan: ArcSwap<Plan>,
    /// The source address of the canary: hawser's own test of whether new connections reach it.
    pub(crate) canary: ArcSwapOption<SocketAddr>,
    pub(crate) workers: Box<[WorkerHandle]>,
    pub(crate) reports: ReportQueue,
    /// A worker sends on this when it has paused, to wake the thread that waits for that.
    pub(crate) pause_signals: MessageQueue<()>,
    /// The sum of the workers' loads, which is kept so that an accept need not read them all.
    total_load: Arc<CachePadded<AtomicU32>>,
}

impl Shared {
    pub(crate) fn new(settings: PoolSettings) -> io::Result<Self> {
        let total_load = Arc::default();
        let workers = (0..settings.workers).map(|_| WorkerHandle::new(Arc::clone(&total_load)));
        Ok(Self {
            settings,
            max_connections: AtomicU32::new(settings.max_connections),
            plan: ArcSwap::default(),
            canary: ArcSwapOption::empty(),
            workers: workers.collect::<io::Result<_>>()?,
            reports: ReportQueue::new()?,
            pause_signals: MessageQueue::new(1)?,
            total_load,
        })
    }

    pub(crate) fn total_load(&self) -> u32 {
        self.total_load.load(Relaxed)
    }
}

/// The part of a worker that other threads can reach.
pub(crate) struct WorkerHandle {
    /// The clients that other workers have passed on. They count in the load already.
    pub(crate) inbox: MessageQueue<Client>,
    pub(crate) counters: CachePadded<WorkerCounters>,
    load: CachePadded<AtomicU32>,
    total_load: Arc<CachePadded<AtomicU32>>,
    /// The connections that the worker has exported, or is to import. It imports them when it
    /// finds them here and is not paused, so a pause that is called off loses nothing.
    exported: (Sender<Vec<MigratedConnection>>, Receiver<Vec<MigratedConnection>>),
    move_requests: (Sender<Arc<MoveRequest>>, Receiver<Arc<MoveRequest>>),
    /// The number of the last pause for which the worker has exported its connections.
    completed_pause: AtomicU64,
    listing_requests: (Sender<ListingReply>, Receiver<ListingReply>),
}

impl WorkerHandle {
    fn new(total_load: Arc<CachePadded<AtomicU32>>) -> io::Result<Self> {
        Ok(Self {
            inbox: MessageQueue::new(INBOX_CAPACITY)?,
            counters: CachePadded::default(),
            load: CachePadded::default(),
            total_load,
            // Each pause adds at most two lists, and the next pause or plan removes them all.
            exported: unbounded(),
            move_requests: bounded(MOVE_REQUESTS_CAPACITY),
            completed_pause: AtomicU64::new(NO_PAUSE),
            listing_requests: bounded(LISTING_REQUESTS_MAX),
        })
    }

    /// Returns the number of the worker's connections, including those exported or in its inbox.
    pub(crate) fn load(&self) -> u32 {
        self.load.load(Relaxed)
    }

    /// Counts a new client, unless all workers together have `limit` connections already.
    pub(crate) fn try_add_client(&self, limit: u32) -> bool {
        let add_one = |total: u32| if total < limit { Some(total + 1) } else { None };
        let has_room = self.total_load.fetch_update(Relaxed, Relaxed, add_one).is_ok();
        if has_room {
            self.load.fetch_add(1, Relaxed);
        }
        has_room
    }

    pub(crate) fn remove_load(&self, connections: u32) {
        self.load.fetch_sub(connections, Relaxed);
        self.total_load.fetch_sub(connections, Relaxed);
    }

    pub(crate) fn move_client_to(&self, other: &Self) {
        other.load.fetch_add(1, Relaxed);
        self.load.fetch_sub(1, Relaxed);
    }

    /// Stores connections for the worker or the pool to take, and adds them to the load.
    pub(crate) fn store_exported(&self, connections: Vec<MigratedConnection>) {
        self.load.fetch_add(connections.len() as u32, Relaxed);
        self.total_load.fetch_add(connections.len() as u32, Relaxed);
        let _ = self.exported.0.send(connections);
    }

    /// Returns the connections that are stored now. They still count in the load.
    pub(crate) fn take_exported(&self) -> impl Iterator<Item = MigratedConnection> {
        self.exported.1.try_iter().take(self.exported.1.len()).flatten()
    }

    /// The request is dropped if the worker has too many waiting.
    pub(crate) fn request_moves(&self, request: Arc<MoveRequest>) {
        let _ = self.move_requests.0.try_send(request);
        self.inbox.wake();
    }

    pub(crate) fn take_move_requests(&self) -> impl Iterator<Item = Arc<MoveRequest>> {
        self.move_requests.1.try_iter().take(MOVE_REQUESTS_CAPACITY)
    }

    /// Only a worker that is not running lets its queue fill, and that one would not answer anyway.
    pub(crate) fn request_listing(&self, reply: ListingReply) {
        let _ = self.listing_requests.0.try_send(reply);
        self.inbox.wake();
    }

    pub(crate) fn take_listing_request(&self) -> Option<ListingReply> {
        // This is asked for each client that is passed on, and `try_recv` costs a memory fence.
        if self.listing_requests.1.is_empty() {
            return None;
        }
        self.listing_requests.1.try_recv().ok()
    }

    pub(crate) fn complete_pause(&self, number: u32) {
        self.completed_pause.store(number.into(), Release);
    }

    pub(crate) fn has_completed_pause(&self, number: u32) -> bool {
        self.completed_pause.load(Acquire) == u64::from(number)
    }
}

/// An accepted client from which nothing has been read.
pub(crate) struct Client {
    pub(crate) service: u32,
    pub(crate) socket: OwnedFd,
}
