//! Builds a simulation and runs its events.

use std::time::{Duration, Instant};

use hawser_health::affinity;
use hawser_health::judge::{Judge, Role, Traffic};
use slab::Slab;

use crate::model::address::address_of;
use crate::model::client::{Client, ClientId};
use crate::model::event::{Event, EventQueue};
use crate::model::flow::Owner;
use crate::model::invariants::Invariants;
use crate::model::naive::Naive;
use crate::model::node::{Node, Prober};
use crate::model::server::Server;
use crate::model::wait_bound::WaitBound;
use crate::seeds;
use crate::setup::{Rule, Setup};
use crate::sim::Sim;
use crate::time::{millis, seconds};

/// The nodes of a fleet start over this long, so that the start does not overload the servers.
const FLEET_STARTS_OVER: Duration = seconds(60);

impl Sim {
    /// Returns a simulation in which no event has run yet.
    pub fn new(setup: Setup, seed: u64) -> Self {
        // Only differences from this are ever used.
        let now = Instant::now();
        let mut sim = Self {
            setup,
            random: fastrand::Rng::with_seed(seed),
            epoch: now,
            now,
            events: EventQueue::new(now),
            servers: (0..setup.servers).map(|_| Server::new(now)).collect(),
            nodes: Vec::new(),
            flows: Slab::new(),
            flows_opened: 0,
            uplink_is_up: true,
            paused_until: now,
            wait_bound: WaitBound::new(&setup),
            is_tracing: seeds::replayed().is_some(),
            clock_is_wrong: false,
            lacks_descriptors: false,
            evictions: Vec::new(),
            warnings: Vec::new(),
            holds: 0,
            changes: Vec::new(),
            dials: vec![0; setup.servers],
            longest_wait: Duration::ZERO,
        };
        for index in 0..setup.nodes {
            sim.add_node(index, seed);
        }
        sim
    }

    /// Returns a simulation that has run without faults, to a random point in every probe's cycle.
    pub fn settled(setup: Setup, seed: u64) -> Self {
        let mut sim = Self::new(setup, seed);
        let warm_up = sim.between(seconds(30), seconds(90));
        sim.run(warm_up);
        sim
    }

    fn add_node(&mut self, index: usize, seed: u64) {
        let Setup { nodes, servers, policy, clients, rule, .. } = self.setup;
        let delay = FLEET_STARTS_OVER.mul_f64(index as f64 / nodes as f64);
        let start = self.now + delay;
        let mut order: Vec<_> = (0..servers).collect();
        if nodes > 1 {
            let name = format!("node-{seed}-{index}");
            order.sort_by_cached_key(|&server| affinity(&name, address_of(server).into()));
        }
        let mut node = Node {
            decider: match rule {
                Rule::Judge => {
                    let mut judge = Judge::new(start, policy, self.random.u64(..));
                    judge.set_probe_interval(self.setup.probe_interval);
                    judge.set_datastore(self.setup.is_datastore);
                    Box::new(judge)
                }
                Rule::Naive => Box::new(Naive::new(policy.failover_after)),
            },
            probers: (0..servers).map(|_| Prober::default()).collect(),
            traffic: vec![Traffic::default(); servers],
            clients: (0..clients.per_node).map(|_| Client::default()).collect(),
            invariants: Invariants::new(start, policy, servers),
            due: None,
        };
        let members = order.iter().map(|&server| (address_of(server).into(), Role::Member));
        node.decider.set_backends(start, &members.collect::<Vec<_>>());
        self.nodes.push(node);
        self.schedule_step(index, start);
        for client in 0..clients.per_node {
            self.wake_client(ClientId { node: index, index: client }, delay);
        }
    }

    pub fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        while let Some((at, event)) = self.events.next_until(end) {
            self.now = at;
            self.handle(event);
        }
        self.now = end;
    }

    /// Runs until `is_done`, and returns how long that took, to 10 ms. Panics after `limit`.
    #[track_caller]
    pub fn run_until(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) -> Duration {
        let began = self.now;
        while !is_done(self) {
            assert!(self.now < began + limit, "it did not happen within {limit:?}");
            self.run(millis(10));
        }
        self.now - began
    }

    /// Runs the next event. A judge always has a step scheduled, so there is one.
    pub(crate) fn run_one_event(&mut self) {
        let (at, event) = self.events.next_until(self.now + seconds(3_600)).expect("a step is due");
        self.now = at;
        self.handle(event);
    }

    fn handle(&mut self, event: Event) {
        use Event::{AtNode, ClientDue, JudgeDue};
        match event {
            // While hawser is paused its events wait, and it then handles them in random order.
            AtNode(..) | JudgeDue { .. } | ClientDue { .. } if self.now < self.paused_until => {
                let at = self.paused_until + self.between(Duration::ZERO, millis(2));
                self.events.schedule(at, event);
            }
            Event::Send { flow, packet, tries } => self.send(flow, packet, tries),
            Event::AtServer(flow, request) => self.on_request(flow, request),
            Event::Served { server, generation } => self.on_served(server, generation),
            Event::KeepaliveExpired(flow) => self.on_keepalive_expired(flow),
            Event::StreamDue(flow) => self.on_stream_due(flow),
            JudgeDue { node } => self.on_judge_due(node),
            ClientDue { client, timer } => self.on_client_due(client, timer),
            AtNode(id, reply) => {
                let Some(&mut flow) = self.flow(id) else { return };
                match flow.owner {
                    Owner::Client(index) => {
                        self.on_client_reply(ClientId { node: flow.node, index }, flow, reply);
                    }
                    Owner::Probe(run) => self.on_probe_reply(flow, run, reply),
                    Owner::Kept(test) => self.on_kept_connection_lost(flow, test),
                }
            }
        }
    }
}
