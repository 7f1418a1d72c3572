//! The monitor's interface to the data plane.

use std::net::SocketAddr;

use super::proof::Proof;
use crate::Address;
use crate::egress::DialTarget;
use crate::judge::{Standing, Traffic};

/// The data plane, as a monitor sees it: it reports traffic, and takes routes.
pub trait Relay {
    /// How many connections the backend has, and when it last sent anything.
    fn traffic(&self, backend: Address) -> Traffic;

    /// The addresses that this process listens on, which must never be dialled.
    fn listeners(&self) -> Vec<SocketAddr>;

    /// Puts new routes in force, best first. It is called only when something has changed.
    /// While `settling` is true the first probes are still out, and clients should wait.
    fn route(&self, routes: &[(Standing, DialTarget)], settling: bool);

    /// Says which backends are configured but not in the discovered list, and so may be VIPs. It may
    /// be called when nothing has changed.
    fn set_fallbacks(&self, _fallbacks: &[Address]) {}

    /// Says whether the service can serve clients now. It is called when that changes, and after
    /// the routes that it speaks of are in force.
    fn set_proof(&self, _proof: &Proof) {}
}
