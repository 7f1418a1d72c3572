//! The task that looks after one shared port. It joins and leaves the port as `listener::decision`
//! says, checks that new connections reach hawser, and reclaims those that do not.

mod reclaimer;
mod steering_check;
mod task;

pub(super) use task::{OnFirstFailure, SharedPort};
