//! The whole state of a simulation.

use std::fmt;
use std::time::{Duration, Instant};

use hawser_health::judge::State;
use slab::Slab;

use crate::model::condition::Condition;
use crate::model::event::EventQueue;
use crate::model::flow::Flow;
use crate::model::node::Node;
use crate::model::server::Server;
use crate::model::wait_bound::WaitBound;
use crate::setup::Setup;

#[derive(Clone, Debug)]
pub struct Eviction {
    pub at: Instant,
    pub server: usize,
    /// The condition that the server was last given.
    pub condition: Condition,
    pub connections: usize,
    /// Whether the probes and their answers show both lasting trouble and a witness.
    pub justified: bool,
    pub reason: String,
}

/// A simulation. Servers are numbered from 0, and a lone node prefers them in that order. Methods that
/// concern one node apply to node 0.
pub struct Sim {
    pub(crate) setup: Setup,
    pub(crate) random: fastrand::Rng,
    pub(crate) epoch: Instant,
    pub(crate) now: Instant,
    pub(crate) events: EventQueue,
    pub(crate) servers: Vec<Server>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) flows: Slab<Flow>,
    pub(crate) flows_opened: u64,
    pub(crate) uplink_is_up: bool,
    pub(crate) paused_until: Instant,
    pub(crate) wait_bound: WaitBound,
    pub(crate) is_tracing: bool,

    /// Every new TLS connection of a probe is rejected.
    pub clock_is_wrong: bool,
    /// Probes cannot open connections.
    pub lacks_descriptors: bool,

    pub evictions: Vec<Eviction>,
    /// The judge's warnings of its own trouble.
    pub warnings: Vec<String>,
    /// How often the judge reported that it holds connections for lack of a witness.
    pub holds: usize,
    /// The states that the node gave each server, in order.
    pub changes: Vec<(usize, State)>,
    /// Connections made, by server.
    pub dials: Vec<usize>,
    pub(crate) longest_wait: Duration,
}

impl Sim {
    /// Returns a random duration in this range.
    pub fn between(&mut self, least: Duration, most: Duration) -> Duration {
        least + (most - least).mul_f64(self.random.f64())
    }

    /// Prints a line with the virtual time, if a seed is being replayed.
    pub(crate) fn trace(&self, what: fmt::Arguments) {
        if self.is_tracing {
            eprintln!("{:9.3} {what}", (self.now - self.epoch).as_secs_f64());
        }
    }
}
