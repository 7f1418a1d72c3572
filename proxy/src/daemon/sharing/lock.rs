//! One hawser for each shared address: two would break the rule that keeps the traffic ours.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::admin::place;
use crate::failure::Failure;

/// An abstract Unix socket: it belongs to the network namespace as the port does, needs no disk,
/// and cannot outlive its process.
pub(crate) struct Lock {
    socket: Option<OwnedFd>,
}

impl Lock {
    pub(crate) fn inherited(socket: Option<OwnedFd>) -> Self {
        Self { socket }
    }

    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(AsFd::as_fd)
    }

    pub(crate) fn take(address: SocketAddr) -> Result<Self, Failure> {
        match bind(address) {
            Ok(socket) => Ok(Self { socket: Some(socket) }),
            // Anybody can take the name, but only our own user can share the port.
            Err(error)
                if error.kind() == ErrorKind::AddrInUse
                    && is_a_strangers(address).unwrap_or(false) =>
            {
                Ok(Self { socket: None })
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse => Err(Failure::runtime(format!(
                "another hawser already shares {address}; stop it first"
            ))),
            Err(error) => Err(Failure::cannot(&format!("take the lock for {address}"))(error)),
        }
    }
}

fn socket(address: SocketAddr) -> io::Result<(OwnedFd, SocketAddrUnix)> {
    let socket = net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )?;
    Ok((socket, SocketAddrUnix::new_abstract_name(format!("hawser/shared/{address}").as_bytes())?))
}

fn bind(address: SocketAddr) -> io::Result<OwnedFd> {
    let (socket, name) = socket(address)?;
    net::bind(&socket, &name)?;
    // Only so that others can see whose it is. Nothing is ever accepted.
    net::listen(&socket, 64)?;
    Ok(socket)
}

fn is_a_strangers(address: SocketAddr) -> io::Result<bool> {
    let (socket, name) = socket(address)?;
    net::connect(&socket, &name)?;
    Ok(!place::is_owner(place::peer(&socket)?))
}
