//! Helpers that the tests share.

use std::time::Duration;

use hawser_health::judge::{Hint, Policy, State};
use hawser_sim::{Condition, Setup, Sim, for_seeds};

pub(crate) const A: usize = 0;
pub(crate) const B: usize = 1;
pub(crate) const C: usize = 2;
pub(crate) const SEEDS: u64 = 20;

/// Runs a test on a settled simulation for each seed.
pub(crate) fn simulate(setup: Setup, test: impl Fn(&mut Sim)) {
    for_seeds(SEEDS, |seed| test(&mut Sim::settled(setup, seed)));
}

pub(crate) fn with_failover_after(failover_after: Duration) -> Setup {
    Setup { policy: Policy { failover_after, ..Setup::default().policy }, ..Setup::default() }
}

/// Runs until `server` has no connections, and returns how long that took.
#[track_caller]
pub(crate) fn loses_connections(sim: &mut Sim, server: usize, limit: Duration) -> Duration {
    assert!(sim.connections()[server] > 0, "nothing is connected to server {server}");
    sim.run_until(limit, |sim| sim.connections()[server] == 0)
}

#[track_caller]
pub(crate) fn reaches_state(
    sim: &mut Sim,
    server: usize,
    state: State,
    limit: Duration,
) -> Duration {
    sim.run_until(limit, |sim| sim.state(server) == Some(state))
}

#[track_caller]
pub(crate) fn resets_nothing_for(sim: &mut Sim, duration: Duration) {
    sim.run(duration);
    assert_eq!(sim.resets(), 0, "{:#?}", sim.evictions);
}

/// Returns the server that a new connection would go to.
pub(crate) fn first_choice(sim: &Sim) -> Option<usize> {
    sim.first_choices().iter().position(|&count| count > 0)
}

/// Sets a fault and causes a probe at once, so that the fail timer starts now.
pub(crate) fn fail_now(sim: &mut Sim, server: usize, fault: Condition) {
    sim.set(server, fault);
    sim.hint(server, Hint::Disturbance);
}
