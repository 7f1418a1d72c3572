//! What is known of one connection, and the queue that carries it to the access log when it ends.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use hawser_net::Address;

use crate::counters::ResetCause;

/// One connection at one moment.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionRecord {
    /// The client's address, if the kernel gives it.
    pub client: Option<SocketAddr>,
    /// The backend's address, or `None` if no backend was reached.
    pub backend: Option<Address>,
    /// The time since the client was accepted.
    pub age: Duration,
    /// The bytes read from the client, and then those read from the backend.
    pub bytes: [u64; 2],
}

/// A connection that a worker has now.
#[derive(Clone, Copy, Debug)]
pub struct OpenConnection {
    /// The [`id`](crate::ServicePlan::id) of its service.
    pub service: u32,
    /// Its addresses, age and bytes.
    pub record: ConnectionRecord,
    /// The time since it last carried a byte, or `None` while it has no backend.
    pub idle: Option<Duration>,
}

/// A connection that has ended.
#[derive(Debug)]
pub struct EndedConnection {
    /// The name of its service, which may be gone by the time that this is read.
    pub service: Arc<str>,
    /// Its addresses, duration and bytes.
    pub record: ConnectionRecord,
    /// When it ended.
    pub ended_at: Instant,
    /// Why it was reset, or `None` if both ends closed it.
    pub reset: Option<ResetCause>,
}

/// A bounded queue of ended connections. Its reader polls it, so that a worker never has to wake
/// another thread.
pub struct AccessQueue {
    sender: Sender<EndedConnection>,
    receiver: Receiver<EndedConnection>,
    dropped: AtomicU64,
}

impl AccessQueue {
    /// Makes a queue, and allocates room for `capacity` connections.
    pub fn new(capacity: usize) -> Self {
        let (sender, receiver) = bounded(capacity);
        Self { sender, receiver, dropped: AtomicU64::new(0) }
    }

    /// Returns the connections that are waiting now.
    pub fn drain(&self) -> impl Iterator<Item = EndedConnection> {
        self.receiver.try_iter().take(self.receiver.len())
    }

    /// Returns how many connections have been left out of the log.
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Counts connections that found the queue full, or that its reader could not write.
    pub fn count_dropped(&self, connections: u64) {
        self.dropped.fetch_add(connections, Relaxed);
    }
}

/// Where the ended connections of one service go.
#[derive(Clone)]
pub struct AccessLog {
    /// The service's name.
    pub service: Arc<str>,
    /// The queue, which all services share.
    pub queue: Arc<AccessQueue>,
}

impl AccessLog {
    pub(crate) fn add(&self, record: ConnectionRecord, reset: Option<ResetCause>, now: Instant) {
        let service = Arc::clone(&self.service);
        let ended = EndedConnection { service, record, ended_at: now, reset };
        if self.queue.sender.try_send(ended).is_err() {
            self.queue.count_dropped(1);
        }
    }
}
