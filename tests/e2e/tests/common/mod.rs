//! Helpers that several test binaries share. Each includes this folder with `#[path]`.

#![allow(dead_code, reason = "each test binary uses only some of the helpers")]

pub(crate) mod command;
pub(crate) mod docs;
pub(crate) mod log;
pub(crate) mod metrics;
pub(crate) mod node;
pub(crate) mod node_files;
pub(crate) mod server_host;
pub(crate) mod work_dir;
