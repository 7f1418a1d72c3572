//! A request for the open connections of every worker, and the wait for their answers.

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::record::OpenConnection;

/// A worker sends its connections on this.
pub(crate) type ListingReply = Sender<Vec<OpenConnection>>;

/// The answers that are still to come from [`WorkerPool::list_connections`](crate::WorkerPool).
/// The caller polls for them, so that a worker never has to wake another thread.
pub struct Listing {
    replies: Receiver<Vec<OpenConnection>>,
    workers_awaited: usize,
}

impl Listing {
    pub(crate) fn new(workers: usize) -> (Self, ListingReply) {
        let (reply, replies) = bounded(workers);
        (Self { replies, workers_awaited: workers }, reply)
    }

    /// Returns whether every worker's answer has been taken.
    pub fn is_complete(&self) -> bool {
        self.workers_awaited == 0
    }

    /// Takes the connections of one more worker, if one has answered.
    pub fn try_next(&mut self) -> Option<Vec<OpenConnection>> {
        let connections = self.replies.try_recv().ok()?;
        self.workers_awaited -= 1;
        Some(connections)
    }
}
