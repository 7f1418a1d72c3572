//! Operating a running hawser: the configuration file, reload, the control socket, doctor and
//! metrics.

#[path = "../common/mod.rs"]
mod common;

mod certificate_algorithms;
mod check;
mod config_file;
mod descriptors;
mod docs;
mod doctor;
mod drain_and_evict;
mod event_history;
mod log_level;
mod metrics;
mod rebalance;
mod reload;
mod status;
mod stuck_peers;
mod timed_orders;
