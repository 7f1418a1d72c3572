//! A fleet on three servers at 80% load, so that any two of them are overloaded.

use std::time::Duration;

use crate::{Clients, Condition, Rule, Setup, Sim, millis, seconds};

const SERVERS: usize = 3;
/// 5,000 nodes get servers of eight cores.
const CORES_PER_NODE: f64 = 8.0 / 5_000.0;
/// With the judge's probes, this comes to 80%. A reconnect costs ten seconds of a node's requests.
const CLIENTS: Clients = Clients {
    per_node: 1,
    pause: Some(seconds(2)),
    request_cost: Duration::from_micros(6_700),
    resync_cost: millis(30),
};
/// From the last fault to the last look.
const SETTLE: Duration = seconds(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upset {
    /// Each server in turn announces shutdown for 10 s, exits, and is ready again 20 s later.
    RollingRestart,
    /// The same with no announcement.
    RollingCrash,
    /// One server freezes for 2 s.
    Stall,
}

#[derive(Clone, Debug)]
pub struct Report {
    /// Of all the servers' CPU, before the upset.
    pub load: f64,
    /// Connections that hawser reset.
    pub resets: usize,
    /// Those of them on a server that had no fault: the cascade.
    pub bystander_resets: usize,
    /// Those of them in the last minute.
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
    /// How far the first choices are from even, as a fraction of an even share.
    pub fn unevenness(&self) -> f64 {
        let even = self.first_choices.iter().sum::<usize>() as f64 / SERVERS as f64;
        self.first_choices
            .iter()
            .map(|&count| (count as f64 / even - 1.0).abs())
            .fold(0.0, f64::max)
    }
}

pub fn run(nodes: usize, rule: Rule, upset: Upset, seed: u64) -> Report {
    let cores = nodes as f64 * CORES_PER_NODE;
    let setup =
        Setup { nodes, servers: SERVERS, cores, clients: CLIENTS, rule, ..Setup::default() };
    let mut sim = Sim::new(setup, seed);
    // Long enough for the nodes to forget the jitter of their start, which would make them patient.
    sim.run(seconds(240));
    let load = load_over(&mut sim, seconds(20));
    sim.take_longest_wait();
    sim.evictions.clear();
    sim.dials.fill(0);

    if upset == Upset::Stall {
        sim.set(0, Condition::Frozen);
        sim.run(seconds(2));
        sim.set(0, Condition::Healthy);
    } else {
        (0..SERVERS).for_each(|server| restart(&mut sim, server, upset == Upset::RollingRestart));
    }
    // A stalled server is still at fault while it works off what piled up.
    let excused_until = sim.now() + seconds(2);
    sim.run(SETTLE);

    let resets = |counts: &dyn Fn(&crate::Eviction) -> bool| {
        sim.evictions.iter().filter(|eviction| counts(eviction)).map(|e| e.connections).sum()
    };
    Report {
        load,
        resets: sim.resets(),
        bystander_resets: resets(&|eviction| {
            let stalled = upset == Upset::Stall && eviction.server == 0;
            eviction.condition == Condition::Healthy && !(stalled && eviction.at < excused_until)
        }),
        late_resets: resets(&|eviction| eviction.at + seconds(60) > sim.now()),
        reconnects: sim.dials.clone(),
        first_choices: sim.first_choices(),
        connections: sim.connections(),
        longest_wait: sim.take_longest_wait(),
    }
}

fn restart(sim: &mut Sim, server: usize, is_announced: bool) {
    let announcement = is_announced.then_some((Condition::ShuttingDown, 10));
    let rest = [(Condition::Crashed, 10), (Condition::Starting, 10), (Condition::Healthy, 30)];
    for (condition, lasts) in announcement.into_iter().chain(rest) {
        sim.set(server, condition);
        sim.run(seconds(lasts));
    }
}

fn load_over(sim: &mut Sim, period: Duration) -> f64 {
    let work_done = |sim: &Sim| sim.servers.iter().map(|server| server.work_done).sum::<Duration>();
    let before = work_done(sim);
    sim.run(period);
    (work_done(sim) - before).div_duration_f64(period) / (sim.setup.cores * SERVERS as f64)
}
