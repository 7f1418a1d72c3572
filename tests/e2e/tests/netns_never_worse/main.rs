//! A node with hawser is never worse off than the same node with only the built-in balancer.
//!
//! Each scenario runs with and without hawser, and no request may fail with it that succeeds
//! without it, apart from the one reset of a reclaim. `twins.rs` holds that rule.

#[path = "../common/mod.rs"]
mod common;

mod absence;
mod client;
mod cluster;
mod cold_start;
mod etcd_restore;
mod node;
mod other_cluster;
mod parallel;
mod reports;
mod stand_in;
mod twins;
mod unprotected;
