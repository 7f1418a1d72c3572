//! Which of hawser's backends exist, and which deserve traffic.
//!
//! A [`Monitor`] finds and probes one service's backends, and has the pure [`judge`] decide. This
//! crate is an internal part of the `hawser` program and is versioned with it.
#![forbid(unsafe_code)]

mod credentials;
mod discovery;
pub mod egress;
#[cfg(fuzzing)]
pub mod fuzzing;
pub mod judge;
mod monitor;
mod probe;
pub mod text;
mod transport;

pub use credentials::{CredentialError, CredentialFiles};
pub use discovery::{Address, Discovery, Target, affinity};
pub use monitor::{
    Account, BackendAccount, Handle, Memento, Monitor, Pairing, Relay, Settings, Setup, Word,
};
pub use probe::ProbeKind;
