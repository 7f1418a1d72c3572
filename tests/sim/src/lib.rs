//! Runs the real judge against simulated servers and links on virtual time.
//!
//! A [`Sim`] is one agenda of events. `network` carries packets, `server` queues and answers them,
//! and each `node` is one hawser: the judge, a copy of what `prober` and the workers do around it,
//! and its `client`s. `record` checks every run against the invariants, whatever else it tests.
//!
//! `HAWSER_SIM_SEED=N` replays one seed and prints its story. `HAWSER_SIM_SCALE=N` runs N times as
//! many seeds.

mod agenda;
mod client;
pub mod experiments;
mod naive;
mod network;
mod node;
mod prober;
mod record;
mod seeds;
mod server;
mod setup;
mod sim;

use std::time::Duration;

pub use record::Eviction;
pub use seeds::for_seeds;
pub use server::Condition;
pub use setup::{Clients, Link, Rule, Setup};
pub use sim::Sim;

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
