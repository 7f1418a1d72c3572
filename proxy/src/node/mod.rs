//! Works out from an RKE2 or k3s node's files which ports hawser should serve.
//!
//! `units`, `settings` and `runtime_files` read the files. `role` and `port_selection` decide, and
//! are pure. `survey` runs those steps in order.
//!
//! Nothing here runs a program, writes a file or keeps a token. Messages never quote a setting's
//! value, because it may be a secret.

mod config_file;
mod environment;
mod error;
mod files;
mod flags;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod node_port;
mod note;
mod options;
mod origin;
mod port_selection;
mod role;
mod runtime_files;
mod settings;
mod survey;
#[cfg(test)]
mod tests;
mod units;

pub(crate) use self::node_port::{Loopback, NodePort, PortKind};
pub(crate) use self::options::{Distribution, NodeOptions, NodeRole};
pub(crate) use self::survey::{Survey, survey};
