//! The monitor's interface to the data plane.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::proof::Proof;
use crate::Address;
use crate::egress::DialTarget;
use crate::judge::{Role, Standing, Traffic};
use crate::transport::ConnectObserver;

/// The last answer for each name that this host has resolved.
pub type ResolvedNames = BTreeMap<String, Vec<IpAddr>>;

/// The data plane, as a monitor sees it: it reports traffic, and takes routes.
pub trait Relay {
    /// How many connections the backend has, and when it last sent anything.
    fn traffic(&self, backend: Address) -> Traffic;

    /// The addresses that this process listens on, which must never be dialled.
    fn listeners(&self) -> Vec<SocketAddr>;

    /// May change the order in which equally healthy backends are preferred, and so which of them
    /// are probed most often. They come in the order of their [affinity](crate::affinity).
    fn arrange(&self, _backends: &mut [(Address, Role)], _names: &ResolvedNames) {}

    /// Returns what is to be shown the connections that the monitor opens.
    fn connect_observer(&self) -> Option<ConnectObserver> {
        None
    }

    /// Is called when a backend has answered a heartbeat. Returns whether the monitor should open one
    /// more connection to it, for the [observer](Self::connect_observer) alone.
    fn wants_connection(&self, _backend: Address) -> bool {
        false
    }

    /// Puts new routes in force, best first. It is called only when something has changed.
    /// While `settling` is true the first probes are still out, and clients should wait.
    fn route(&self, routes: &[(Standing, DialTarget)], settling: bool);

    /// Says whether the service can serve clients now. It is called when that changes, and after
    /// the routes that it speaks of are in force.
    fn set_proof(&self, _proof: &Proof) {}
}
