//! Allows one hawser on each shared address. [`super::steering`] depends on there being only one.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::error::ListenError;
use crate::unix_socket;

const BACKLOG: i32 = 64;

/// The lock is an abstract Unix socket. That belongs to the network namespace as the port does,
/// needs no disk, and cannot outlive its process.
pub(crate) struct PortLock {
    /// This is `None` if something other than a hawser holds the name.
    socket: Option<OwnedFd>,
}

impl PortLock {
    pub(crate) fn take(address: SocketAddr) -> Result<Self, ListenError> {
        let error = match bind(address) {
            Ok(socket) => return Ok(Self { socket: Some(socket) }),
            Err(error) => error,
        };
        if error.kind() != ErrorKind::AddrInUse {
            return Err(ListenError::Lock { address, source: error });
        }
        // Any process can take the name, but only our own user can share the port. So only a
        // socket of that user, which listens as ours does, is a second hawser on this port.
        if is_held_by_our_user(address).unwrap_or(false) {
            return Err(ListenError::AlreadyShared { address });
        }
        Ok(Self { socket: None })
    }

    /// Drops the connections of those who have asked who holds the lock. With a full queue, a
    /// second hawser could not connect, and would take us for a stranger.
    pub(crate) fn drain(&self) {
        let Some(socket) = &self.socket else { return };
        // The socket may have come from another process, and a blocking accept would never return.
        if rustix::io::ioctl_fionbio(socket, true).is_err() {
            return;
        }
        for _ in 0..=BACKLOG {
            if net::accept_with(socket, SocketFlags::CLOEXEC).is_err() {
                break;
            }
        }
    }

    /// The lock that the old process passed on in an upgrade.
    pub(crate) fn inherited(socket: Option<OwnedFd>) -> Self {
        Self { socket }
    }

    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }
}

fn bind(address: SocketAddr) -> io::Result<OwnedFd> {
    let socket = new_socket()?;
    net::bind(&socket, &name(address)?)?;
    // It listens only so that others can connect and see which user holds it.
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

fn is_held_by_our_user(address: SocketAddr) -> io::Result<bool> {
    let socket = new_socket()?;
    net::connect(&socket, &name(address)?)?;
    unix_socket::peer_is_trusted(&socket)
}

fn new_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
}

fn name(address: SocketAddr) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("hawser/shared/{address}").as_bytes())?)
}
