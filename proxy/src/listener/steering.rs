//! Makes the kernel send all new connections of a shared port to hawser.
//!
//! The listeners on one address form an `SO_REUSEPORT` group with numbered slots. The kernel
//! appends a new listener to the group, and fills the slot of a closed one with the last. So with
//! two listeners of ours and at most one other, slot 1 is ours in whatever order the programs
//! start and restart. A BPF program on the group selects that slot for every connection. When our
//! listeners close, the other listener gets the connections again with no action by anyone.
//!
//! A slot beyond the end of the group makes the kernel choose by hash. So while hawser is alone,
//! slot 2 reaches hawser, and it reaches any other listener from the moment that one starts.

use std::net::SocketAddr;
use std::os::fd::AsFd;

use super::error::ListenError;
use super::socket::Listener;

pub(crate) const OUR_SLOT: u32 = 1;
pub(crate) const OUR_LISTENERS: usize = 2;
/// The slot of another listener that started before ours.
pub(crate) const EARLIER_LISTENER_SLOT: u32 = 0;
/// The slot of another listener that starts, or restarts, after ours.
pub(crate) const LATER_LISTENER_SLOT: u32 = 2;

/// Opens our two listeners on the address, and steers new connections to `slot`.
pub(crate) fn join(address: SocketAddr, slot: u32) -> Result<Vec<Listener>, ListenError> {
    let first = Listener::open_shared(address)?;
    let second = Listener::open_shared(address)?;
    // This must follow `listen`. Before it, the program would give the socket a group of its
    // own, and the bind would fail.
    select_slot(&second, slot)?;
    Ok(vec![first, second])
}

/// Finds out whether [`join`] could bind the address. It does not listen, so it takes no connection.
pub(crate) fn check_bind(address: SocketAddr) -> Result<(), ListenError> {
    match hawser_dataplane::bind(address, true) {
        Ok(_) => Ok(()),
        Err(errno) => Err(ListenError::Bind { address, shared: true, source: errno.into() }),
    }
}

/// Replaces the program of the listener's group with one that selects `slot`.
pub(crate) fn select_slot(listener: &Listener, slot: u32) -> Result<(), ListenError> {
    hawser_dataplane::steer(listener.fd.as_fd(), slot)
        .map_err(|source| ListenError::Steer { address: listener.address, source })
}
