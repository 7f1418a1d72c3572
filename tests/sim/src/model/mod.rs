//! The state of the simulated parts.

pub(crate) mod address;
pub(crate) mod client;
pub(crate) mod condition;
pub(crate) mod decider;
pub(crate) mod event;
pub(crate) mod flow;
pub(crate) mod invariants;
pub(crate) mod naive;
pub(crate) mod node;
pub(crate) mod server;
pub(crate) mod wait_bound;
