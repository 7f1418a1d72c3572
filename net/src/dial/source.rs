//! Dials from a list of local addresses in turn, and passes over those that cannot be used.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::IpBindAddressNoPort;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

/// The kernel searches the whole range before it finds that no port is free. Addresses that take
/// turns run out together, so a search from every one of them would only stall the caller.
const FULL_ADDRESSES_MAX: usize = 4;

/// Why a source address cannot be used. None of these says anything about the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    /// No interface has the address.
    #[error("is not an address of this host")]
    NotLocal,
    /// Every ephemeral port is in use between the address and the destination.
    #[error("has no free port")]
    NoFreePort,
    /// This host has a route to the destination, but not from this address.
    #[error("has no route")]
    NoRoute,
}

/// Starts a non-blocking connect to `destination`, on a socket that `open` makes.
///
/// `turn` counts the dials to this destination, and selects one of the `sources` of its family. If
/// that one cannot be used, `on_unusable` is told and the next is tried. If none can, the error is
/// `EADDRNOTAVAIL`, as when a host without a list of sources runs out of ports.
pub fn connect_from(
    sources: &[IpAddr],
    turn: usize,
    destination: SocketAddr,
    open: impl Fn() -> Result<OwnedFd, Errno>,
    mut on_unusable: impl FnMut(IpAddr, SourceError),
) -> Result<OwnedFd, Errno> {
    let is_ipv4 = destination.ip().to_canonical().is_ipv4();
    let candidates = sources.iter().copied().filter(|source| source.is_ipv4() == is_ipv4);
    let count = candidates.clone().count();
    if count == 0 {
        let socket = open()?;
        start_connect(&socket, destination)?;
        return Ok(socket);
    }
    let mut full_addresses = 0;
    for source in candidates.cycle().skip(turn % count).take(count) {
        let socket = open()?;
        let error = match bind(&socket, source, destination) {
            Ok(()) => match start_connect(&socket, destination) {
                Ok(()) => return Ok(socket),
                Err(errno) => blame_source(errno, destination).ok_or(errno)?,
            },
            Err(Errno::ADDRNOTAVAIL) => SourceError::NotLocal,
            Err(errno) => return Err(errno),
        };
        on_unusable(source, error);
        if error == SourceError::NoFreePort {
            full_addresses += 1;
            if full_addresses == FULL_ADDRESSES_MAX {
                break;
            }
        }
    }
    Err(Errno::ADDRNOTAVAIL)
}

/// Returns whether this host lets a socket be bound to the address.
pub fn is_local(ip: IpAddr) -> bool {
    let address = SocketAddr::new(ip, 0);
    datagram_socket(address).and_then(|socket| net::bind(socket, &address)).is_ok()
}

/// A plain `bind` would choose the port at once. It would have to find one that is free towards
/// every destination, which is slow, and `connect` could then use that port from no other address.
fn bind(socket: &OwnedFd, source: IpAddr, destination: SocketAddr) -> Result<(), Errno> {
    setsockopt(socket, IpBindAddressNoPort, &true)
        .map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
    let source = match source {
        IpAddr::V4(source) if destination.is_ipv6() => source.to_ipv6_mapped().into(),
        source => source,
    };
    net::bind(socket, &SocketAddr::new(source, 0))
}

fn start_connect(socket: &OwnedFd, destination: SocketAddr) -> Result<(), Errno> {
    match net::connect(socket, &destination) {
        Err(Errno::INPROGRESS) => Ok(()),
        result => result,
    }
}

/// Returns `None` if the connect would have failed from any address.
fn blame_source(errno: Errno, destination: SocketAddr) -> Option<SourceError> {
    match errno {
        Errno::ADDRNOTAVAIL => Some(SourceError::NoFreePort),
        // These come from a loopback address towards another host, from a routing rule for the
        // source, and from an address that only `ip_nonlocal_bind` let the socket have.
        Errno::INVAL | Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::ACCESS
            if !lacks_route(destination) =>
        {
            Some(SourceError::NoRoute)
        }
        _ => None,
    }
}

/// Connecting a datagram socket looks up the route, and sends nothing. Without a socket nothing is
/// known, and the backend must not be blamed.
fn lacks_route(destination: SocketAddr) -> bool {
    datagram_socket(destination).is_ok_and(|socket| net::connect(socket, &destination).is_err())
}

fn datagram_socket(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
}
