//! A service's planned moves among its backends: rebalancing, and leaving a fallback.
//!
//! `hawser_net::moves` decides them, and the workers carry them out. Without `--rebalance-over` and
//! without a fallback, the task here sleeps.

mod log;
mod task;

pub(super) use task::MoveTask;
