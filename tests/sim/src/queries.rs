//! What a test can observe.

use std::time::{Duration, Instant};

use hawser_health::judge::{State, Test};

use crate::model::address::index_of;
use crate::model::client::Client;
use crate::model::flow::Owner;
use crate::sim::Sim;

impl Sim {
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Returns `None` for a server that the node has forgotten.
    pub fn state(&self, server: usize) -> Option<State> {
        self.nodes[0].standing(server).map(|standing| standing.state)
    }

    pub fn probes(&self, server: usize, test: Test) -> u64 {
        self.nodes[0].invariants.asked(server, test)
    }

    /// Counts the TLS handshakes of probes and clients, from all nodes.
    pub fn handshakes(&self, server: usize) -> u64 {
        self.servers[server].handshakes
    }

    /// Counts the connections that hawser has reset.
    pub fn resets(&self) -> usize {
        self.evictions.iter().map(|eviction| eviction.connections).sum()
    }

    /// Counts the established connections, by server.
    pub fn connections(&self) -> Vec<usize> {
        let mut counts = vec![0; self.servers.len()];
        for (_, flow) in &self.flows {
            if let Owner::Client(index) = flow.owner
                && self.nodes[flow.node].clients[index].connection() == Some(flow.id)
            {
                counts[flow.server] += 1;
            }
        }
        counts
    }

    /// Counts the nodes that would send a new connection to each server.
    pub fn first_choices(&self) -> Vec<usize> {
        let mut counts = vec![0; self.servers.len()];
        for node in &self.nodes {
            if let Some(best) = node.decider.standings().iter().find(|standing| standing.usable) {
                counts[index_of(best.backend)] += 1;
            }
        }
        counts
    }

    /// Returns whether no client is waiting for a connection or an answer.
    pub fn is_served(&self) -> bool {
        self.clients().all(|client| client.waiting_since.is_none())
    }

    /// Returns the longest time for which any client has been cut off since the last call.
    pub fn take_longest_wait(&mut self) -> Duration {
        let waits = self.clients().filter_map(|client| Some(self.now - client.waiting_since?));
        let longest = waits.fold(self.longest_wait, Duration::max);
        self.longest_wait = Duration::ZERO;
        longest
    }

    fn clients(&self) -> impl Iterator<Item = &Client> {
        self.nodes.iter().flat_map(|node| &node.clients)
    }
}
