//! A fleet with `--rebalance-over` through a rolling restart. Each node has the real planner beside
//! its judge.

use std::time::{Duration, Instant};

use hawser_health::Eligibility;
use hawser_health::judge::State;
use hawser_net::moves::{
    Activity, Candidate, Decision, Goal, Placement, Planner, ROUND_INTERVAL, Round,
};

use super::fleet::{CLIENTS, CORES_PER_NODE, SERVERS};
use crate::Condition;
use crate::model::address::index_of;
use crate::model::client::Phase;
use crate::setup::Setup;
use crate::sim::Sim;
use crate::time::{millis, seconds};

const WINDOW: Duration = seconds(600);
/// The server that restarts last, and so has no connections.
const LAST: usize = SERVERS - 1;
/// This is too little to make a server suspect, so only the planner can notice it.
const SLOWDOWN: Duration = millis(150);
const SLOW_FOR: Duration = seconds(180);
/// A node sees a slowdown in three heartbeats.
const NOTICED_WITHIN: Duration = seconds(5);

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub nodes: usize,
    /// Whether the last server is slow for three minutes, from the third minute after the restart.
    pub target_gets_slow: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The established connections of each server, when the last server has been back for 30 s.
    pub before: Vec<usize>,
    pub after: Vec<usize>,
    /// The servers that the nodes prefer at the end.
    pub first_choices: Vec<usize>,
    /// The moves in each minute, counted from the time of `before`. Earlier ones are in the first.
    pub moves_by_minute: Vec<usize>,
    pub most_moves_of_a_node: usize,
    /// The moves that cut a request.
    pub requests_cut: usize,
    /// The moves to the slow server, once the nodes have had time to notice.
    pub moves_while_slow: usize,
}

impl Report {
    /// Returns how far the established connections end from even, as a fraction of an even share.
    pub fn unevenness(&self) -> f64 {
        let even = self.after.iter().sum::<usize>() as f64 / SERVERS as f64;
        self.after.iter().map(|&count| (count as f64 / even - 1.0).abs()).fold(0.0, f64::max)
    }
}

struct Move {
    at: Instant,
    node: usize,
    target: Option<usize>,
    cuts_request: bool,
}

struct Fleet {
    sim: Sim,
    planners: Vec<Planner>,
    /// When each planner is next stepped.
    due: Vec<Instant>,
    moves: Vec<Move>,
}

pub fn run(scenario: Scenario, seed: u64) -> Report {
    let mut fleet = Fleet::new(scenario.nodes, seed);
    fleet.run(seconds(120));
    for server in 0..SERVERS {
        for condition in [Condition::ShuttingDown, Condition::Crashed, Condition::Starting] {
            fleet.sim.set(server, condition);
            fleet.run(seconds(10));
        }
        fleet.sim.set(server, Condition::Healthy);
        fleet.run(seconds(30));
    }
    let before = fleet.sim.connections();
    let began_at = fleet.sim.now();

    fleet.run(seconds(120));
    let mut moves_while_slow = 0;
    if scenario.target_gets_slow {
        fleet.sim.set(LAST, Condition::SlowProbes(SLOWDOWN));
        fleet.run(NOTICED_WITHIN);
        let earlier = fleet.moves.len();
        fleet.run(SLOW_FOR - NOTICED_WITHIN);
        moves_while_slow = fleet.moves[earlier..].iter().filter(|m| m.target == Some(LAST)).count();
        fleet.sim.set(LAST, Condition::Healthy);
        fleet.run(seconds(60));
    }
    fleet.run(WINDOW);

    let mut moves_by_minute = vec![0; (fleet.sim.now() - began_at).as_secs() as usize / 60 + 1];
    let mut moves_by_node = vec![0; scenario.nodes];
    for Move { at, node, .. } in &fleet.moves {
        moves_by_minute[at.saturating_duration_since(began_at).as_secs() as usize / 60] += 1;
        moves_by_node[*node] += 1;
    }
    Report {
        before,
        after: fleet.sim.connections(),
        first_choices: fleet.sim.first_choices(),
        moves_by_minute,
        most_moves_of_a_node: moves_by_node.into_iter().fold(0, usize::max),
        requests_cut: fleet.moves.iter().filter(|planned| planned.cuts_request).count(),
        moves_while_slow,
    }
}

impl Fleet {
    fn new(nodes: usize, seed: u64) -> Self {
        let cores = nodes as f64 * CORES_PER_NODE;
        let setup = Setup { nodes, servers: SERVERS, cores, clients: CLIENTS, ..Setup::default() };
        let mut sim = Sim::new(setup, seed);
        sim.run(seconds(60));
        let planner = |_| Planner::new(Goal::RebalanceOver(WINDOW), Placement::First);
        let due = (0..nodes).map(|_| sim.now() + sim.between(Duration::ZERO, seconds(1))).collect();
        Self { sim, planners: (0..nodes).map(planner).collect(), due, moves: Vec::new() }
    }

    fn run(&mut self, duration: Duration) {
        let end = self.sim.now() + duration;
        while self.sim.now() < end {
            self.sim.run(ROUND_INTERVAL);
            for node in 0..self.planners.len() {
                if self.due[node] <= self.sim.now() {
                    self.step(node);
                }
            }
        }
    }

    fn step(&mut self, node: usize) {
        let now = self.sim.now();
        let candidates = self.candidates(node);
        self.due[node] = now + seconds(1);
        let decision = self.planners[node].step(now, &candidates, self.sim.random.f64());
        if let Decision::Move(round) = decision {
            self.due[node] = now + ROUND_INTERVAL;
            self.carry_out(node, &round);
        }
    }

    fn candidates(&self, node: usize) -> Vec<Candidate> {
        let node = &self.sim.nodes[node];
        let standings = node.decider.standings().into_iter();
        let candidates = standings.map(|standing| Candidate {
            address: standing.backend,
            rank: standing.rank.into(),
            weight: 1,
            is_ready: standing.state == State::Ready,
            is_suspect: standing.state == State::Suspect,
            is_usable: standing.eligibility() == Eligibility::Usable,
            is_fallback: false,
            latency: standing.reachable_since.map(|_| standing.round_trip),
            connections: node.traffic[index_of(standing.backend)].open,
        });
        candidates.collect()
    }

    /// Does what a worker does, for the node's one client.
    fn carry_out(&mut self, node: usize, round: &Round) {
        let now = self.sim.now();
        let server = index_of(round.sources[0].0);
        let state = &self.sim.nodes[node];
        let client = &state.clients[0];
        let last_byte_at = state.traffic[server].heard_at.max(client.waiting_since);
        let activity = Activity {
            idle_for: now - last_byte_at.unwrap_or(now),
            is_answered: matches!(client.phase, Phase::Idle(_)),
            has_queued_bytes: false,
        };
        if !activity.is_quiet() && round.allowance.overdue == 0 {
            return;
        }
        if self.sim.reset_connections(node, server) > 0 {
            self.planners[node].on_moved(now, 1);
            let target = round.target.map(index_of);
            self.moves.push(Move { at: now, node, target, cuts_request: !activity.is_answered });
        }
    }
}
