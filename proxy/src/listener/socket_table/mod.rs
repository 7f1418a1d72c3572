//! Finds out who else is on a port, from the kernel's table of TCP sockets.
//!
//! Every function here blocks, for a time that grows with the number of sockets on the host.

mod owners;
mod proc_net;
mod query;
mod sock_diag;
mod tcp_socket;

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::time::Duration;

use hawser_net::text::plain;
use rustix::io::Errno;

pub(crate) use self::owners::{Program, programs, receiving_program};
use self::query::query;
use self::tcp_socket::{Family, Filter, TcpState};
pub(crate) use self::tcp_socket::{TcpSocket, inode_of};
use crate::failure::{Diagnostic, FailureKind};

/// A worker's `accept` makes a socket visible in the table before it has a descriptor. This is far
/// longer than that takes, even if the worker is preempted.
const CONFIRMATION_DELAY: Duration = Duration::from_millis(100);

/// Why hawser cannot reset another program's connections.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ResetError {
    #[error("hawser lacks CAP_NET_ADMIN")]
    NotPermitted,
    #[error("this kernel was built without CONFIG_INET_DIAG_DESTROY")]
    NotSupported,
    #[error("hawser cannot use sock_diag: {0}")]
    NoSockDiag(String),
}

impl From<io::Error> for ResetError {
    fn from(error: io::Error) -> Self {
        Self::NoSockDiag(plain(&error))
    }
}

impl Diagnostic for ResetError {
    fn kind(&self) -> FailureKind {
        FailureKind::Runtime
    }

    fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::NotPermitted => "restart hawser with that capability, which its own unit grants",
            Self::NotSupported => "restart the rke2 or k3s service to move its connections",
            Self::NoSockDiag(_) => "restart hawser with AF_NETLINK allowed, as its own unit does",
        };
        Some(remedy.to_owned())
    }
}

/// Every listener on a port, ours included.
pub(crate) fn listeners(port: u16) -> io::Result<Vec<TcpSocket>> {
    let mut listeners = Vec::new();
    for family in Family::ALL {
        listeners.extend(query(Filter::local_port(family, TcpState::Listen, port))?);
    }
    Ok(listeners)
}

/// The connections to `address` that another program has accepted.
///
/// `known` has the inodes that an earlier call returned. Any other socket is looked at twice,
/// because it may be one that a worker is accepting or closing at that moment.
pub(crate) fn bypassing_connections(
    address: SocketAddr,
    known: &HashSet<u64>,
) -> io::Result<Vec<TcpSocket>> {
    let first_look = connections_of_others(address)?;
    if first_look.iter().all(|socket| known.contains(&socket.inode)) {
        return Ok(first_look);
    }
    std::thread::sleep(CONFIRMATION_DELAY);
    let seen_before: HashSet<u64> = first_look.iter().map(|socket| socket.inode).collect();
    let mut second_look = connections_of_others(address)?;
    // An earlier hawser may still be serving its last connections, after a stop or an upgrade.
    let of_other_hawsers = owners::socket_inodes_of_hawsers();
    second_look.retain(|socket| {
        seen_before.contains(&socket.inode) && !of_other_hawsers.contains(&socket.inode)
    });
    Ok(second_look)
}

/// The connections to `address` that any process has accepted.
pub(crate) fn connections(address: SocketAddr) -> io::Result<Vec<TcpSocket>> {
    let filter = Filter::local_port(Family::of(address), TcpState::Established, address.port());
    let mut sockets = query(filter)?;
    sockets.retain(|socket| socket.local == address && socket.is_accepted());
    Ok(sockets)
}

fn connections_of_others(address: SocketAddr) -> io::Result<Vec<TcpSocket>> {
    let mut sockets = connections(address)?;
    if !sockets.is_empty() {
        let ours = owners::own_socket_inodes()?;
        sockets.retain(|socket| !ours.contains(&socket.inode));
    }
    Ok(sockets)
}

/// Has the kernel abort these sockets, which sends each peer a RST. Returns how many were still open.
pub(crate) fn reset(sockets: &[TcpSocket]) -> Result<usize, ResetError> {
    let mut sock_diag = sock_diag::Client::open()?;
    let mut count = 0;
    for socket in sockets {
        // A socket has no ID if it was read from /proc, because sock_diag failed.
        let id = socket.id.ok_or(io::Error::from(io::ErrorKind::Unsupported))?;
        match sock_diag.destroy(id) {
            Ok(()) => count += 1,
            // It has closed since it was listed. The kernel compares the ID's cookie, so a new
            // socket with the same addresses is never taken for it.
            Err(Errno::NOENT | Errno::STALE) => {}
            Err(Errno::PERM | Errno::ACCESS) => return Err(ResetError::NotPermitted),
            Err(Errno::OPNOTSUPP) => return Err(ResetError::NotSupported),
            Err(errno) => return Err(io::Error::from(errno).into()),
        }
    }
    Ok(count)
}

/// Finds out whether [`reset`] works, by resetting a listener that it opens on a spare port of `ip`.
pub(crate) fn check_reset_works(ip: IpAddr) -> Result<(), ResetError> {
    let listener = TcpListener::bind((ip, 0))?;
    let address = listener.local_addr()?;
    let inode = inode_of(&listener)?;
    let filter = Filter::local_port(Family::of(address), TcpState::Listen, address.port());
    let mut sockets = sock_diag::Client::open()?.dump(filter)?;
    sockets.retain(|socket| socket.inode == inode);
    match reset(&sockets)? {
        0 => Err(ResetError::NotSupported),
        _ => Ok(()),
    }
}

#[cfg(fuzzing)]
pub(crate) fn fuzz_socket_table(bytes: &[u8]) {
    for line in String::from_utf8_lossy(bytes).lines() {
        proc_net::parse_row(line, TcpState::Listen);
    }
    let _ = sock_diag::parse_replies(bytes, &mut Vec::new());
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn our_own_listener_is_seen_and_its_connections_bypass_nothing() {
        let listener = TcpListener::bind("127.0.0.7:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _ends = (TcpStream::connect(address).unwrap(), listener.accept().unwrap());

        let found = listeners(address.port()).unwrap();
        let ours = found.iter().find(|socket| socket.local == address).unwrap();
        assert_eq!(ours.inode, inode_of(&listener).unwrap());
        assert_eq!(bypassing_connections(address, &HashSet::new()).unwrap(), []);
    }

    #[test]
    fn sock_diag_and_proc_list_the_same_sockets() {
        let listener = TcpListener::bind("127.0.0.8:0").unwrap();
        let address = listener.local_addr().unwrap();
        // These are more than fit into one reply.
        let mut ends = Vec::new();
        for _ in 0..150 {
            ends.push((TcpStream::connect(address).unwrap(), listener.accept().unwrap()));
        }

        let filter = Filter::local_port(Family::V4, TcpState::Established, address.port());
        let summary = |sockets: Vec<TcpSocket>| -> HashSet<_> {
            let ours = sockets.into_iter().filter(|socket| socket.local == address);
            ours.map(|socket| (socket.remote_port, socket.inode)).collect()
        };
        let from_sock_diag = summary(sock_diag::Client::open().unwrap().dump(filter).unwrap());
        assert_eq!(from_sock_diag.len(), 150);
        // /proc may skip rows while other sockets open and close, so it is only held to a subset.
        let from_proc = summary(proc_net::read(filter).unwrap());
        assert!(!from_proc.is_empty() && from_proc.is_subset(&from_sock_diag));
    }
}
