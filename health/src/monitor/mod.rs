//! The I/O around the judge: runs its probes, gives it the answers, and acts on its decisions.
//!
//! A [`Monitor`] owns the judge, and a [`Setup`] that a reload replaces as a whole. The setup's
//! probes and background tasks report through one queue. Everything else in the process reaches the
//! monitor through a [`MonitorHandle`].

mod channel;
mod cluster_change;
mod credential_watch;
mod deprecated;
mod etcd_clusters;
mod etcd_split;
mod event_loop;
mod first_names;
mod handle;
mod handover;
mod input;
mod log;
mod membership;
mod pairing;
mod probers;
mod proof;
mod proof_decision;
mod relay;
mod results;
#[cfg(test)]
mod scale_tests;
mod settings;
mod setup;
mod snapshot;
mod status;
mod tasks;
#[cfg(test)]
mod tests;
mod timed_orders;

pub use event_loop::Monitor;
pub use handle::MonitorHandle;
pub use pairing::Pairing;
pub use proof::Proof;
pub use relay::{Relay, ResolvedNames};
pub use settings::Settings;
pub use setup::{LoadedSettings, Setup};
pub use snapshot::HealthSnapshot;
pub use status::{AdminState, BackendHealth, MonitorStatus};
