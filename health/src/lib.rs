//! Which of hawser's backends exist, and which deserve traffic.
//!
//! A [`Monitor`] finds and probes one service's backends, and has the pure [`judge`] decide. This
//! crate is an internal part of the `hawser` program and is versioned with it.
#![forbid(unsafe_code)]

mod algorithms;
mod backoff;
pub mod builtin_lb;
mod credentials;
mod discovery;
pub mod egress;
mod file_thread;
#[cfg(fuzzing)]
pub mod fuzzing;
pub mod judge;
mod monitor;
mod probe;
mod probe_interval;
pub mod text;
mod transport;

pub use credentials::{CredentialError, CredentialFiles, kubeconfig_server};
pub use discovery::{Discovery, affinity, affinity_hashes};
pub use hawser_net::{Address, Eligibility, Target};
pub use monitor::{
    AdminState, BackendHealth, HealthSnapshot, LoadedSettings, Monitor, MonitorHandle,
    MonitorStatus, Pairing, Proof, Relay, ResolvedNames, Settings, Setup,
};
pub use probe::ProbeKind;
pub use transport::ConnectObserver;

/// The former name of [`AdminState`]. It is a re-export so that `use Word::Drained` still works.
#[deprecated(note = "renamed to `AdminState`")]
pub use monitor::AdminState as Word;

/// The former name of [`MonitorStatus`].
#[deprecated(note = "renamed to `MonitorStatus`")]
pub type Account = MonitorStatus;

/// The former name of [`BackendHealth`].
#[deprecated(note = "renamed to `BackendHealth`")]
pub type BackendAccount = BackendHealth;

/// The former name of [`MonitorHandle`].
#[deprecated(note = "renamed to `MonitorHandle`")]
pub type Handle = MonitorHandle;

/// The former name of [`HealthSnapshot`].
#[deprecated(note = "renamed to `HealthSnapshot`")]
pub type Memento = HealthSnapshot;
