//! Decides which worker serves a client that has just been accepted, and enforces the connection
//! limit.
//!
//! Workers take turns to accept, so a client normally stays with the worker that accepted it. But
//! one worker can take a whole burst while the others are still waking. So each client is weighed
//! against one other worker, and is passed to that one if it has clearly fewer connections.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::net::getpeername;

use crate::report::Report;
use crate::shared::{Client, Shared, WorkerHandle};
use crate::socket;
use crate::worker_balance::{RecentCloses, should_pass_client};

/// The bytes that a worker sends to the canary connection instead of relaying it. They prove that
/// the connection reached this process and not another listener on the same port.
pub const CANARY_GREETING: &[u8; 6] = b"hawser";

/// A worker that takes no turn for this long after it was passed a client counts as starved.
const STARVED_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Dispatcher<'a> {
    shared: &'a Shared,
    own_index: usize,
    /// The index of the worker that the last client was weighed against.
    last_peer: usize,
    recent_closes: RecentCloses,
    /// What is known of each worker, by its index.
    peers: Vec<Peer>,
    /// When to check each worker that is `Peer::Awaited`, earliest first.
    checks: VecDeque<(Instant, usize)>,
}

/// `turns` is the worker's count of turns when it was last passed a client.
#[derive(Clone, Copy)]
enum Peer {
    Responsive,
    /// It has been passed clients, and is on the list of checks. `passed_at` is the time of the
    /// first client that it may not have seen.
    Awaited {
        turns: u64,
        passed_at: Instant,
    },
    /// It gets no clients until it takes a turn.
    Starved {
        turns: u64,
    },
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(shared: &'a Shared, own_index: usize, now: Instant) -> Self {
        Self {
            shared,
            own_index,
            last_peer: own_index,
            recent_closes: RecentCloses::new(now),
            peers: vec![Peer::Responsive; shared.workers.len()],
            checks: VecDeque::new(),
        }
    }

    /// Returns the client, already counted in this worker's load, if this worker is to serve it.
    /// Returns `None` if it went to another worker, was refused, or was the canary. The caller
    /// must then have the timer fire by `next_deadline`.
    pub(super) fn dispatch(&mut self, client: Client, now: Instant) -> Option<Client> {
        if self.is_canary(&client) {
            let _ = socket::send_small(client.socket.as_fd(), CANARY_GREETING);
            return None;
        }
        let own = &self.shared.workers[self.own_index];
        let own_load = own.load();
        if !own.try_add_client(self.shared.max_connections.load(Relaxed)) {
            socket::send_reset(client.socket.as_fd());
            own.counters.refused.add(1);
            self.shared.reports.send(Report::Refusing(None));
            return None;
        }
        let recent_closes = self.recent_closes.update(own.counters.closes.get(), now);
        let kept = match self.next_peer() {
            Some(peer)
                if should_pass_client(
                    own_load,
                    self.shared.workers[peer].load(),
                    recent_closes,
                ) =>
            {
                self.pass(client, peer, now)
            }
            _ => Some(client),
        };
        if kept.is_some() {
            own.counters.local_connections.add(1);
        }
        kept
    }

    /// Returns a worker that has not run since it was passed clients, if a check is due and finds
    /// one. The caller must serve that worker's inbox, and then ask again.
    pub(super) fn next_starved_worker(&mut self, now: Instant) -> Option<&'a WorkerHandle> {
        // A check that is put back is due in the future, so this loop ends.
        while let Some((_, index)) = self.checks.pop_front_if(|&mut (due_at, _)| due_at <= now) {
            let Peer::Awaited { turns, passed_at } = self.peers[index] else { continue };
            let worker = &self.shared.workers[index];
            if worker.inbox.is_empty() {
                self.peers[index] = Peer::Responsive;
            } else if worker.counters.turns.get() == turns && passed_at + STARVED_AFTER <= now {
                self.peers[index] = Peer::Starved { turns };
                return Some(worker);
            } else {
                self.note_awaited(index, now);
                self.checks.push_back((now + STARVED_AFTER, index));
            }
        }
        None
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.checks.front().map(|&(due_at, _)| due_at)
    }

    /// Returns the index of the next other worker in rotation, unless that one is starved.
    fn next_peer(&mut self) -> Option<usize> {
        let count = self.peers.len();
        if count == 1 {
            return None;
        }
        self.last_peer = (self.last_peer + 1) % count;
        if self.last_peer == self.own_index {
            self.last_peer = (self.last_peer + 1) % count;
        }
        let index = self.last_peer;
        match self.peers[index] {
            Peer::Starved { turns } if turns == self.turns_of(index) => None,
            _ => Some(index),
        }
    }

    /// Passes a client to another worker. Returns the client if that worker's inbox is full.
    fn pass(&mut self, client: Client, index: usize, now: Instant) -> Option<Client> {
        let own = &self.shared.workers[self.own_index];
        let peer = &self.shared.workers[index];
        if !matches!(self.peers[index], Peer::Awaited { .. }) {
            self.checks.push_back((now + STARVED_AFTER, index));
        }
        self.note_awaited(index, now);
        own.move_client_to(peer);
        let client = peer.inbox.try_send(client).err()?;
        peer.move_client_to(own);
        Some(client)
    }

    /// Starts the wait for a worker's next turn, unless that wait is already running.
    fn note_awaited(&mut self, index: usize, now: Instant) {
        let turns = self.turns_of(index);
        if !matches!(self.peers[index], Peer::Awaited { turns: before, .. } if before == turns) {
            self.peers[index] = Peer::Awaited { turns, passed_at: now };
        }
    }

    fn turns_of(&self, index: usize) -> u64 {
        self.shared.workers[index].counters.turns.get()
    }

    fn is_canary(&self, client: &Client) -> bool {
        let canary = self.shared.canary.load();
        let Some(&address) = canary.as_deref() else { return false };
        getpeername(&client.socket) == Ok(Some(address.into()))
    }
}
