//! The world: how to build it, disturb it, run it and look at it.

use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hawser_health::judge::{Hint, Judge, Role, State, Test, Traffic};
use hawser_health::{Address, affinity};
use slab::Slab;

use crate::agenda::{Agenda, Event};
use crate::client::{Client, ClientId};
use crate::naive::Naive;
use crate::network::{Flow, Owner};
use crate::node::Node;
use crate::prober::Prober;
use crate::record::{Eviction, Record};
use crate::server::{Condition, Server};
use crate::setup::{Link, Rule, Setup};
use crate::{millis, seconds, seeds};

/// A fleet starts over this long, so that its start is no fault of its own.
const FLEET_STARTS_OVER: Duration = seconds(60);

/// Servers are numbered from 0. A lone node prefers them in that order, and what is asked of "the
/// node" is asked of the first.
pub struct Sim {
    pub(crate) setup: Setup,
    pub(crate) random: fastrand::Rng,
    epoch: Instant,
    pub(crate) now: Instant,
    pub(crate) agenda: Agenda,
    pub(crate) servers: Vec<Server>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) flows: Slab<Flow>,
    pub(crate) flows_opened: u64,
    pub(crate) uplink_is_up: bool,
    paused_until: Instant,
    is_telling: bool,

    /// Every new TLS connection of a probe is rejected.
    pub clock_is_wrong: bool,
    /// Probes cannot open connections.
    pub lacks_descriptors: bool,

    pub evictions: Vec<Eviction>,
    /// The judge's warnings of its own trouble.
    pub warnings: Vec<String>,
    /// How often it said that it keeps connections for lack of a witness.
    pub holds: usize,
    /// The states that the node gave each server, in order.
    pub changes: Vec<(usize, State)>,
    /// Connections made, by server.
    pub dials: Vec<usize>,
    pub(crate) longest_wait: Duration,
}

impl Sim {
    /// Nothing has run yet.
    pub fn new(setup: Setup, seed: u64) -> Self {
        // Only differences from this are ever used.
        let now = Instant::now();
        let mut sim = Self {
            setup,
            random: fastrand::Rng::with_seed(seed),
            epoch: now,
            now,
            agenda: Agenda::new(now),
            servers: (0..setup.servers).map(|_| Server::new(now)).collect(),
            nodes: Vec::new(),
            flows: Slab::new(),
            flows_opened: 0,
            uplink_is_up: true,
            paused_until: now,
            is_telling: seeds::replayed().is_some(),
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

    /// One that has run for a while without faults, to a random point in every probe's cycle.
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
            brain: match rule {
                Rule::Judge => Box::new(Judge::new(start, policy, self.random.u64(..))),
                Rule::Naive => Box::new(Naive::new(policy.failover_after)),
            },
            probers: (0..servers).map(|_| Prober::default()).collect(),
            traffic: vec![Traffic::default(); servers],
            clients: (0..clients.per_node).map(|_| Client::default()).collect(),
            record: Record::new(start, policy, servers),
            due: None,
            order,
        };
        let members = node.order.iter().map(|&server| (address_of(server).into(), Role::Member));
        node.brain.set_backends(start, &members.collect::<Vec<_>>());
        self.nodes.push(node);
        self.step_at(index, start);
        for client in 0..clients.per_node {
            self.wake_client(ClientId { node: index, index: client }, delay);
        }
    }

    pub fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        while let Some((at, event)) = self.agenda.next_until(end) {
            self.now = at;
            self.handle(event);
        }
        self.now = end;
    }

    /// Returns how long it took, to 10 ms.
    #[track_caller]
    pub fn run_until(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) -> Duration {
        let began = self.now;
        while !is_done(self) {
            assert!(self.now < began + limit, "it did not happen within {limit:?}");
            self.run(millis(10));
        }
        self.now - began
    }

    fn handle(&mut self, event: Event) {
        use Event::{AtNode, ClientDue, JudgeDue};
        match event {
            // The kernel carries on. What has piled up is then seen in no particular order.
            AtNode(..) | JudgeDue { .. } | ClientDue { .. } if self.now < self.paused_until => {
                let at = self.paused_until + self.between(Duration::ZERO, millis(2));
                self.agenda.book(at, event);
            }
            Event::Send { flow, packet, tries } => self.send(flow, packet, tries),
            Event::AtServer(flow, request) => self.on_request(flow, request),
            Event::Served { server, life } => self.on_served(server, life),
            Event::KeepaliveExpired(flow) => self.on_keepalive_expired(flow),
            JudgeDue { node } => self.on_judge_due(node),
            ClientDue { client, timer } => self.on_client_due(client, timer),
            AtNode(id, reply) => {
                let Some(&mut flow) = self.flow(id) else { return };
                match flow.owner {
                    Owner::Client(index) => {
                        self.on_client_reply(ClientId { node: flow.node, index }, flow, reply);
                    }
                    Owner::Probe(asking) => self.on_probe_reply(flow, asking, reply),
                    Owner::Kept(test) => self.on_kept_connection_lost(flow, test),
                }
            }
        }
    }

    pub fn between(&mut self, least: Duration, most: Duration) -> Duration {
        least + (most - least).mul_f64(self.random.f64())
    }

    pub(crate) fn tell(&self, what: fmt::Arguments) {
        if self.is_telling {
            eprintln!("{:9.3} {what}", (self.now - self.epoch).as_secs_f64());
        }
    }
}

/// Faults, besides [`Sim::set`].
impl Sim {
    pub fn set_all(&mut self, condition: Condition) {
        (0..self.servers.len()).for_each(|server| self.set(server, condition));
    }

    pub fn set_uplink(&mut self, is_up: bool) {
        self.tell(format_args!("the uplink is {}", if is_up { "up" } else { "down" }));
        self.uplink_is_up = is_up;
        self.start_keepalive_timers();
    }

    pub fn set_link(&mut self, link: Link) {
        self.tell(format_args!("{link:?}"));
        self.setup.link = link;
    }

    /// Stops hawser, and runs until it is back.
    pub fn pause(&mut self, duration: Duration) {
        self.tell(format_args!("hawser is paused for {duration:?}"));
        self.paused_until = self.now + duration;
        self.run(duration + millis(2));
    }

    /// Drops every packet of the probe connections that are open now. New ones work.
    pub fn blackhole_probes(&mut self, server: usize) {
        self.tell(format_args!("probe connections to server {server} are blackholed"));
        for (_, flow) in &mut self.flows {
            flow.blackholed |= flow.server == server && !matches!(flow.owner, Owner::Client(_));
        }
        self.start_keepalive_timers();
    }

    /// What discovery tells the node.
    pub fn list(&mut self, listed: &[(usize, Role)]) {
        self.tell(format_args!("the list is {listed:?}"));
        let addresses = listed.iter().map(|&(server, role)| (address_of(server).into(), role));
        self.nodes[0].brain.set_backends(self.now, &addresses.collect::<Vec<_>>());
        self.nodes[0].record.note_listing(self.now, listed);
        self.step_at(0, self.now);
    }

    pub fn hint(&mut self, server: usize, hint: Hint) {
        self.hint_from(0, server, hint);
    }
}

/// What can be seen.
impl Sim {
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Nothing for a server that the node has forgotten.
    pub fn state(&self, server: usize) -> Option<State> {
        self.nodes[0].standing(server).map(|standing| standing.state)
    }

    pub fn probes(&self, server: usize, test: Test) -> u64 {
        self.nodes[0].record.asked(server, test)
    }

    /// Of probes and clients, from all nodes.
    pub fn handshakes(&self, server: usize) -> u64 {
        self.servers[server].handshakes
    }

    /// Connections that hawser has reset.
    pub fn resets(&self) -> usize {
        self.evictions.iter().map(|eviction| eviction.connections).sum()
    }

    /// Established connections, by server.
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

    /// How many nodes would send a new connection to each server.
    pub fn first_choices(&self) -> Vec<usize> {
        let mut counts = vec![0; self.servers.len()];
        for node in &self.nodes {
            if let Some(best) = node.brain.standings().iter().find(|standing| standing.usable) {
                counts[index_of(best.backend)] += 1;
            }
        }
        counts
    }

    /// Whether no client is waiting for a connection or an answer.
    pub fn is_served(&self) -> bool {
        self.clients().all(|client| client.waiting_since.is_none())
    }

    /// The longest that any client has been cut off since this was last asked.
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

pub(crate) fn address_of(server: usize) -> SocketAddr {
    ([10, 0, 0, server as u8], 6443).into()
}

pub(crate) fn index_of(address: Address) -> usize {
    match address {
        Address::Ip(SocketAddr::V4(address)) => address.ip().octets()[3].into(),
        _ => unreachable!("simulated servers have IPv4 addresses"),
    }
}
