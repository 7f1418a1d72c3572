//! Decides which worker serves a client that has just been accepted, and enforces the connection
//! limit.
//!
//! Every worker accepts from the same sockets, and the kernel favours whichever is quickest. So
//! the worker that accepts a client passes it to the worker with the fewest connections.

use std::net::SocketAddr;
use std::os::fd::AsFd;

use arc_swap::ArcSwapOption;
use rustix::net::getpeername;

use crate::balance::least_loaded;
use crate::message_queue::MessageQueue;
use crate::report::Report;
use crate::shared::{Client, WorkerHandle, WorkerMessage};
use crate::socket;

/// The bytes that a worker sends to the canary connection instead of relaying it. They prove that
/// the connection reached this process and not another listener on the same port.
pub const CANARY_GREETING: &[u8; 6] = b"hawser";

pub(super) struct Dispatcher<'a> {
    own_index: usize,
    workers: &'a [WorkerHandle],
    /// Where the next search for the least loaded worker starts.
    rotation: usize,
    max_connections: u32,
    canary: &'a ArcSwapOption<SocketAddr>,
    reports: &'a MessageQueue<Report>,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(
        own_index: usize,
        workers: &'a [WorkerHandle],
        max_connections: u32,
        canary: &'a ArcSwapOption<SocketAddr>,
        reports: &'a MessageQueue<Report>,
    ) -> Self {
        Self { own_index, workers, rotation: own_index, max_connections, canary, reports }
    }

    /// Returns the client, already counted in this worker's load, if this worker is to serve it.
    /// Returns `None` if it went to another worker, was refused, or was the canary.
    pub(super) fn dispatch(&mut self, client: Client) -> Option<Client> {
        if self.is_canary(&client) {
            let _ = socket::send_small(client.socket.as_fd(), CANARY_GREETING);
            return None;
        }
        let workers = self.workers;
        if workers.iter().map(WorkerHandle::load).sum::<u32>() >= self.max_connections {
            socket::send_reset(client.socket.as_fd());
            let _ = self.reports.try_send(Report::Refusing(None));
            return None;
        }
        let chosen = least_loaded(workers.len(), self.rotation, |index| workers[index].load());
        self.rotation = chosen + 1;
        let kept =
            if chosen == self.own_index { Some(client) } else { send_to(&workers[chosen], client) };
        if kept.is_some() {
            workers[self.own_index].add_load(1);
        }
        kept
    }

    fn is_canary(&self, client: &Client) -> bool {
        let canary = self.canary.load();
        let Some(&address) = canary.as_deref() else { return false };
        getpeername(&client.socket) == Ok(Some(address.into()))
    }
}

/// Passes a client to another worker. Returns the client if that worker's inbox is full.
fn send_to(worker: &WorkerHandle, client: Client) -> Option<Client> {
    worker.add_load(1);
    let Err(WorkerMessage::Client(client)) = worker.inbox.try_send(WorkerMessage::Client(client))
    else {
        return None;
    };
    worker.remove_load(1);
    Some(client)
}
