//! The running services. A service is a set of ports, a monitor, and the routes to its backends.
//!
//! [`ServiceRegistry`] owns them all, and so every listener and every monitor. It keeps them in a
//! table that is private to this module, and each change to that table is published to the workers
//! as a new plan. Other modules can only read it, through a [`ServiceDirectory`].

mod condition;
mod descriptors;
mod directory;
mod failed_servers;
mod handle;
mod move_state;
mod moves;
mod orders;
mod port_link;
mod preference;
mod registry;
mod reports;
mod round_trips;
mod routes;
mod shared_port;
mod table;

pub(crate) use descriptors::descriptors_needed;
pub(crate) use directory::{ServiceDirectory, ServiceInfo};
pub(crate) use failed_servers::ServerFailure;
pub(crate) use move_state::MoveReason;
pub(crate) use orders::TimedOrder;
pub(crate) use port_link::{PortProblem, PortReport, ReclaimState};
pub(crate) use preference::Distance;
pub(crate) use registry::{InheritedHealth, PrepareError, ServiceRegistry};
