//! What the workers tell the rest of the program.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use hawser_net::Address;
use hawser_net::dial::SourceError;
use hawser_net::egress::{Proxy, Refusal};
use rustix::io::Errno;

/// Something that a worker saw. Workers report and never log, because a log sink can block. A
/// report is dropped if the queue is full.
#[derive(Debug)]
pub enum Report {
    /// Client traffic suggests that a backend is in trouble.
    Symptom {
        /// The id of the backend's service.
        service: u32,
        /// The backend's address.
        backend: Address,
        /// What the worker saw.
        symptom: Symptom,
    },
    /// A client was reset because no backend could be reached.
    NoBackend {
        /// The id of the client's service.
        service: u32,
        /// Every backend that was tried. It is empty if none could be dialled.
        failures: Vec<FailedDial>,
    },
    /// A connection was reset because its backend, which answers probes, stopped acknowledging it.
    FlowLost {
        /// The id of the connection's service.
        service: u32,
        /// The backend's address.
        backend: Address,
    },
    /// A dial passed over one of its service's source addresses.
    SourceUnusable {
        /// The id of the service.
        service: u32,
        /// The source address.
        source: IpAddr,
        /// The backend or egress proxy that was to be dialled from it.
        destination: SocketAddr,
        /// What is wrong with the address.
        error: SourceError,
    },
    /// New clients are being turned away, because `accept` failed with this error or, with `None`,
    /// because the connection limit is reached.
    Refusing(Option<Errno>),
}

/// An attempt to reach one backend that did not succeed.
#[derive(Debug)]
pub struct FailedDial {
    /// The backend's address.
    pub backend: Address,
    /// The egress proxy through which the backend is reached, if any.
    pub proxy: Option<Arc<Proxy>>,
    /// Why the attempt ended.
    pub cause: DialError,
}

/// Why an attempt to reach a backend ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DialError {
    /// The TCP connection to the backend, or to the egress proxy if there is one, failed.
    Socket(Errno),
    /// The egress proxy did not open a tunnel.
    Tunnel(Refusal),
    /// The attempt timed out while waiting for the egress proxy to open a tunnel.
    TunnelTimeout,
    /// The worker cancelled the attempt, because the plan changed or it was no longer needed.
    Cancelled,
}

/// A sign of trouble with a backend. It is a hint to probe the backend, and proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// A dial attempt failed for a reason that points at the backend.
    DialFailed,
    /// A dial attempt is taking longer than the round trip explains.
    DialSlow,
    /// The backend accepted a connection, and then reset or ignored it without sending a byte.
    NeverResponded,
    /// The backend reset a connection on which it had sent bytes.
    Reset,
    /// A client sent bytes, and the backend has been slow to send any back.
    Unanswered,
}

impl Symptom {
    /// The number of variants, of which `Unanswered` must stay the last.
    pub(crate) const COUNT: usize = Self::Unanswered as usize + 1;
}
