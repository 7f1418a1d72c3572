//! The running proxy. The workers have threads of their own, and everything else runs on the
//! health thread, beside the main loop.

mod cpu_quota;
mod instance;
pub(crate) mod limits;
mod main_loop;
mod node_watch;
mod reload;
mod shutdown;
mod signals;
mod systemd;

pub(crate) use instance::Daemon;
pub(crate) use main_loop::run;
