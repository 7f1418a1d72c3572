//! The settings of a simulation.

use std::time::Duration;

use hawser_health::judge::{Policy, Tests};

use crate::time::{millis, seconds};

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub nodes: usize,
    pub servers: usize,
    /// The CPU cores of each server. It can be a fraction, to scale a fleet down.
    pub cores: f64,
    pub link: Link,
    pub clients: Clients,
    pub policy: Policy,
    pub probe_interval: Duration,
    /// Whether the servers stand for etcd members, and not for apiservers.
    pub is_datastore: bool,
    /// Whether connections are balanced by least connections instead of by affinity.
    pub spread: bool,
    pub rule: Rule,
}

impl Default for Setup {
    /// Returns one node with an idle connection, and three servers on a clean LAN.
    fn default() -> Self {
        Self {
            nodes: 1,
            servers: 3,
            cores: 8.0,
            link: Link::LAN,
            clients: Clients::IDLE,
            policy: Policy {
                failover_after: seconds(1),
                tests: Tests::Both,
                refuse_unready: false,
            },
            probe_interval: seconds(1),
            is_datastore: false,
            spread: false,
            rule: Rule::Judge,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub round_trip: Duration,
    /// The chance that a packet is lost, in each direction.
    pub loss: f64,
}

impl Link {
    pub const LAN: Self = Self { round_trip: Duration::from_micros(500), loss: 0.0 };
    pub const SATELLITE: Self = Self { round_trip: millis(600), loss: 0.05 };
}

/// A node's clients. Each holds one connection, and makes a new one when that is lost.
#[derive(Clone, Copy, Debug)]
pub struct Clients {
    pub per_node: usize,
    /// The mean time from an answer to the next request. With `None`, a client stays idle.
    pub pause: Option<Duration>,
    /// Server CPU for a request.
    pub request_cost: Duration,
    /// Server CPU for the first request on a connection, which restores lists and watches.
    pub resync_cost: Duration,
    pub stream: Stream,
}

/// What a server sends to a client that makes no requests, with the mean time between two sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    None,
    /// The events of a watch, which stop when etcd does.
    Watch(Duration),
    /// The pings and window updates with which gRPC greets each request of a busy apiserver. An etcd
    /// member sends them even when it cannot answer the requests.
    Acknowledgements(Duration),
}

impl Clients {
    pub const IDLE: Self = Self {
        per_node: 1,
        pause: None,
        request_cost: millis(1),
        resync_cost: millis(1),
        stream: Stream::None,
    };
    pub const BUSY: Self = Self { pause: Some(millis(20)), ..Self::IDLE };
    pub const OCCASIONAL: Self = Self { pause: Some(seconds(10)), ..Self::IDLE };
    pub const WATCHING: Self = Self { stream: Stream::Watch(millis(20)), ..Self::IDLE };
}

/// What decides on states and evictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Judge,
    /// A rule to compare with, which evicts when a heartbeat is unanswered for `failover_after`.
    Naive,
}
