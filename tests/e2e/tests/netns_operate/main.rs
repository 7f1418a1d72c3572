//! Operating hawser where that takes a host of its own, another user or promtool.

#[path = "../common/mod.rs"]
mod common;

mod control_socket;
mod keepalive;
mod metrics;
