//! Tests of operating hawser that need a network namespace, another user or promtool.

#[path = "../common/mod.rs"]
mod common;

mod control_socket;
mod installed_settings;
mod keepalive;
mod metrics;
mod short_names;
