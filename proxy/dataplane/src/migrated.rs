//! A connection in transit between two workers, which may be in different processes.

use std::os::fd::OwnedFd;

use hawser_net::Address;

/// All that a worker needs to carry on with another worker's connection.
pub struct MigratedConnection {
    /// The [`id`](crate::ServicePlan::id) of the service that accepted the client.
    pub service: u32,
    /// The client's socket.
    pub client: OwnedFd,
    /// The backend's side, or `None` if a backend has yet to be dialled.
    pub backend: Option<MigratedBackend>,
}

/// The backend's side of a migrated connection, and the bytes in flight.
pub struct MigratedBackend {
    /// The backend's address, by which the next worker finds it in its own plan.
    pub address: Address,
    /// The socket that is connected to the backend or to its egress proxy.
    pub socket: OwnedFd,
    /// The direction from the client, and then the direction from the backend.
    pub halves: [MigratedHalf; 2],
}

/// One direction of a migrated connection.
#[derive(Default)]
pub struct MigratedHalf {
    /// The bytes that were read and not yet written.
    pub unsent: Vec<u8>,
    /// Whether the direction has ended and its FIN has been passed on.
    pub ended: bool,
}
