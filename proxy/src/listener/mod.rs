//! Opens listening sockets, and shares a port with the built-in balancer of RKE2 or k3s.
//!
//! Nothing here keeps a listener. [`crate::service`] owns them, and the workers accept from them.

mod canary;
pub(crate) mod decision;
mod error;
mod lock;
mod port;
mod proof_history;
pub(crate) mod reclaim;
mod socket;
pub(crate) mod socket_table;
pub(crate) mod steering;

pub(crate) use canary::Canary;
pub(crate) use error::ListenError;
pub(crate) use lock::PortLock;
pub(crate) use port::{Port, acquire_ports};
pub(crate) use proof_history::ProofHistory;
pub(crate) use socket::{Listener, WhenBusy, addresses_on_this_host};
