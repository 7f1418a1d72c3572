//! The task that looks after one shared port. `membership` joins and leaves the port,
//! `steering_check` checks that new connections reach hawser, and `reclaimer` resets those that
//! the other listener has. `task` runs the three in a loop.

mod blocking;
mod membership;
mod reclaimer;
mod steering_check;
mod task;

pub(super) use membership::PortOrigin;
pub(super) use task::SharedPort;
