//! Runs the real judge against simulated servers and links on virtual time.
//!
//! A [`Sim`] is a queue of events and the state that they change. `model` defines that state: the
//! connections, the servers, and the nodes, each of which is one hawser with its clients. `handlers`
//! says what each event does. Every run is checked against `model::invariants` and
//! `model::wait_bound`, whatever else it tests. Tests drive a simulation through `run`, `faults`
//! and `queries`.
//!
//! `HAWSER_SIM_SEED=N` replays one seed and prints its trace. `HAWSER_SIM_SCALE=N` runs N times as
//! many seeds.

pub mod experiments;
mod faults;
mod handlers;
mod model;
mod queries;
mod run;
mod seeds;
mod setup;
mod sim;
mod time;

pub use model::condition::Condition;
pub use seeds::for_seeds;
pub use setup::{Clients, Link, Rule, Setup, Stream};
pub use sim::{Eviction, Sim};
pub use time::{millis, seconds};
