//! The state of one hawser and its clients.

use std::collections::VecDeque;
use std::time::Instant;

use hawser_health::judge::{Standing, Traffic};

use super::address::index_of;
use super::client::Client;
use super::decider::Decider;
use super::flow::FlowId;
use super::invariants::Invariants;

pub(crate) struct Node {
    pub(crate) decider: Box<dyn Decider>,
    /// Indexed by server.
    pub(crate) probers: Vec<Prober>,
    /// Indexed by server.
    pub(crate) traffic: Vec<Traffic>,
    pub(crate) clients: Vec<Client>,
    pub(crate) invariants: Invariants,
    /// When its next step is scheduled.
    pub(crate) due: Option<Instant>,
}

impl Node {
    pub(crate) fn standing(&self, server: usize) -> Option<Standing> {
        self.decider.standings().into_iter().find(|standing| index_of(standing.backend) == server)
    }
}

/// A node's probe connections to one server.
#[derive(Default)]
pub(crate) struct Prober {
    /// The idle connection of each test.
    pub(crate) kept: [Option<FlowId>; 2],
    /// The unanswered probes and when they were sent, oldest first.
    pub(crate) in_flight: VecDeque<(FlowId, Instant)>,
}
