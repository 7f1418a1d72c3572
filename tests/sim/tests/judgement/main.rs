//! The judge in simulated trouble. Unless a test says otherwise there is one node, with an idle
//! connection on A, and B and C stand by.

mod chaos;
mod fleet;
mod model;
mod probing;
mod rules_1_to_4;
mod rules_5_to_8;
mod scenarios;

use std::time::Duration;

use hawser_health::judge::{Policy, State};
use hawser_sim::{Setup, Sim, for_seeds};

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
const SEEDS: u64 = 20;

/// Runs a test on settled worlds, one for each seed.
fn simulate(setup: Setup, test: impl Fn(&mut Sim)) {
    for_seeds(SEEDS, |seed| test(&mut Sim::settled(setup, seed)));
}

fn with_failover_after(failover_after: Duration) -> Setup {
    Setup { policy: Policy { failover_after, ..Setup::default().policy }, ..Setup::default() }
}

/// Returns how long it took.
#[track_caller]
fn leaves(sim: &mut Sim, server: usize, limit: Duration) -> Duration {
    assert!(sim.connections()[server] > 0, "nothing is connected to server {server}");
    sim.run_until(limit, |sim| sim.connections()[server] == 0)
}

#[track_caller]
fn reaches(sim: &mut Sim, server: usize, state: State, limit: Duration) -> Duration {
    sim.run_until(limit, |sim| sim.state(server) == Some(state))
}

#[track_caller]
fn resets_nothing_for(sim: &mut Sim, duration: Duration) {
    sim.run(duration);
    assert_eq!(sim.resets(), 0, "{:#?}", sim.evictions);
}

/// The server that a new connection would go to.
fn choice(sim: &Sim) -> Option<usize> {
    sim.first_choices().iter().position(|&count| count > 0)
}
