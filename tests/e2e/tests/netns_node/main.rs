//! `hawser run --node` on a stand-in for an RKE2 or k3s node: a network namespace, with a private
//! `/etc`, `/run` and `/var/lib` that hold the files such a node has.

#[path = "../common/mod.rs"]
mod common;

mod config_changes;
mod egress_proxy;
mod loopbacks;
mod private_files;
mod probes;
mod rebalance;
mod roles;
mod systemd_syntax;
mod unprotected;
