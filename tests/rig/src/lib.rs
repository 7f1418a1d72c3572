//! Processes, network namespaces and a real control plane for tests and benchmarks.
//!
//! Everything here panics with a message when it cannot do its job, and cleans up when dropped.

mod binary;
mod confinement;
mod daemon;
mod event;
mod hawser;
mod https;
pub mod kube;
mod loopback;
mod namespace;
mod network;
mod pki;
mod process;
mod upgradable;
mod wait;

pub use binary::hawser_binary;
pub use confinement::Confinement;
pub use daemon::Daemon;
pub use event::Event;
pub use hawser::{Driver, Hawser, HawserBuilder};
pub use https::{Https, InFlight, Reply};
pub use loopback::LoopbackConnection;
pub use network::{Host, Network};
pub use pki::{Ca, Identity, Validity};
pub use process::{Process, command, run};
pub use upgradable::Upgradable;
pub use wait::{WAIT_TIMEOUT, wait_for, wait_until};
