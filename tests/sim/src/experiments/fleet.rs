//! A fleet on three servers at 80% load, so that two servers alone cannot carry it.

use std::time::Duration;

use crate::model::condition::Condition;
use crate::setup::{Clients, Rule, Setup};
use crate::sim::{Eviction, Sim};
use crate::time::{millis, seconds};

pub(super) const SERVERS: usize = 3;
/// 5,000 nodes get servers of eight cores.
pub(super) const CORES_PER_NODE: f64 = 8.0 / 5_000.0;
/// With the judge's probes, these clients make 80% load. A reconnect costs as much as ten seconds of
/// a node's requests.
pub(super) const CLIENTS: Clients = Clients {
    per_node: 1,
    pause: Some(seconds(2)),
    request_cost: Duration::from_micros(6_700),
    resync_cost: millis(30),
    ..Clients::IDLE
};
/// How long the run goes on after the last fault.
const SETTLE: Duration = seconds(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    /// Each server in turn announces shutdown for 10 s, exits, and is ready again 20 s later.
    RollingRestart,
    /// The same with no announcement.
    RollingCrash,
    /// One server freezes for 2 s.
    Stall,
}

#[derive(Clone, Debug)]
pub struct Report {
    /// The fraction of all the servers' CPU that was in use before the disruption.
    pub load: f64,
    /// Connections that hawser reset.
    pub resets: usize,
    /// The resets on servers that had no fault, which are the sign of a cascade.
    pub bystander_resets: usize,
    /// The resets in the last minute of the run.
    pub late_resets: usize,
    /// Connections made for any reason, by server.
    pub reconnects: Vec<usize>,
    pub longest_wait: Duration,
    /// Where nodes would connect at the end.
    pub first_choices: Vec<usize>,
    /// Where they are connected at the end.
    pub connections: Vec<usize>,
}

impl Report {
    /// Returns how far the first choices are from even, as a fraction of an even share.
    pub fn unevenness(&self) -> f64 {
        let even = self.first_choices.iter().sum::<usize>() as f64 / SERVERS as f64;
        self.first_choices
            .iter()
            .map(|&count| (count as f64 / even - 1.0).abs())
            .fold(0.0, f64::max)
    }
}

pub fn run(nodes: usize, rule: Rule, disruption: Disruption, seed: u64) -> Report {
    let cores = nodes as f64 * CORES_PER_NODE;
    let setup =
        Setup { nodes, servers: SERVERS, cores, clients: CLIENTS, rule, ..Setup::default() };
    let mut sim = Sim::new(setup, seed);
    // The latency peaks of the start raise the nodes' fail timeouts, so wait for them to decay.
    sim.run(seconds(240));
    let load = load_over(&mut sim, seconds(20));
    sim.take_longest_wait();
    sim.evictions.clear();
    sim.dials.fill(0);

    if disruption == Disruption::Stall {
        sim.set(0, Condition::Frozen);
        sim.run(seconds(2));
        sim.set(0, Condition::Healthy);
    } else {
        for server in 0..SERVERS {
            restart(&mut sim, server, disruption);
        }
    }
    // A stalled server is still at fault while it works through its backlog.
    let backlog_ends_at = sim.now() + seconds(2);
    sim.run(SETTLE);

    let resets = |counts: &dyn Fn(&Eviction) -> bool| {
        sim.evictions
            .iter()
            .filter(|eviction| counts(eviction))
            .map(|eviction| eviction.connections)
            .sum()
    };
    Report {
        load,
        resets: sim.resets(),
        bystander_resets: resets(&|eviction| {
            let stalled = disruption == Disruption::Stall && eviction.server == 0;
            eviction.condition == Condition::Healthy && !(stalled && eviction.at < backlog_ends_at)
        }),
        late_resets: resets(&|eviction| eviction.at + seconds(60) > sim.now()),
        reconnects: sim.dials.clone(),
        first_choices: sim.first_choices(),
        connections: sim.connections(),
        longest_wait: sim.take_longest_wait(),
    }
}

fn restart(sim: &mut Sim, server: usize, disruption: Disruption) {
    if disruption == Disruption::RollingRestart {
        sim.set(server, Condition::ShuttingDown);
        sim.run(seconds(10));
    }
    sim.set(server, Condition::Crashed);
    sim.run(seconds(10));
    sim.set(server, Condition::Starting);
    sim.run(seconds(10));
    sim.set(server, Condition::Healthy);
    sim.run(seconds(30));
}

fn load_over(sim: &mut Sim, period: Duration) -> f64 {
    let work_done = |sim: &Sim| sim.servers.iter().map(|server| server.work_done).sum::<Duration>();
    let before = work_done(sim);
    sim.run(period);
    (work_done(sim) - before).div_duration_f64(period) / (sim.setup.cores * SERVERS as f64)
}
