//! One node on one link: how often it evicts a healthy server, and how soon a faulty one.

use std::time::Duration;

use crate::model::condition::Condition;
use crate::setup::Setup;
use crate::sim::Sim;
use crate::time::seconds;

/// Counts the resets in a run in which no server has a fault.
pub fn false_resets(setup: Setup, seed: u64, duration: Duration) -> usize {
    let mut sim = Sim::new(setup, seed);
    sim.run(duration);
    sim.resets()
}

/// Returns the time from a fault on the server in use until its connection is gone.
pub fn time_to_leave(setup: Setup, seed: u64, fault: Condition) -> Duration {
    let mut sim = Sim::settled(setup, seed);
    sim.run_until(seconds(60), |sim| sim.connections().contains(&1));
    let server = sim.connections().iter().position(|&count| count > 0).expect("it is connected");
    sim.set(server, fault);
    sim.run_until(seconds(120), |sim| sim.connections()[server] == 0)
}
