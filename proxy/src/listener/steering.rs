//! Makes the kernel send all new connections of a shared port to hawser.
//!
//! The listeners on one address form an `SO_REUSEPORT` group with numbered slots. The kernel
//! appends a new listener to the group, and fills the slot of a closed one with the last. So with
//! two listeners of ours and at most one other, slot 1 is ours in whatever order the programs
//! start and restart. A BPF program on the group selects that slot for every connection. When our
//! listeners close, the other listener gets the connections again with no action by anyone.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use super::error::ListenError;
use super::socket::Listener;

pub(crate) const OUR_SLOT: u32 = 1;
pub(crate) const OUR_LISTENERS: usize = 2;

/// Opens our two listeners on the address, and steers new connections to them.
pub(crate) fn join(address: SocketAddr) -> Result<Vec<Listener>, ListenError> {
    let first = Listener::open_shared(address)?;
    let second = Listener::open_shared(address)?;
    // This must follow `listen`. Before it, the program would give the socket a group of its
    // own, and the bind would fail.
    select_slot(&second, OUR_SLOT).map_err(|source| ListenError::Steer { address, source })?;
    Ok(vec![first, second])
}

/// Replaces the program of the listener's group with one that selects `slot`.
pub(crate) fn select_slot(listener: &Listener, slot: u32) -> io::Result<()> {
    hawser_dataplane::steer(listener.fd.as_fd(), slot)
}
