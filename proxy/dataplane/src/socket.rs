//! The socket calls and options of the data plane.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use hawser_net::dial::{self, SourceError};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::sys::{last_peer_address, use_whole_port_range};

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

// With these, the kernel times a silent connection out after five minutes. The flow scanner finds a
// lost flow much sooner, by its unanswered keepalives, but only while its backend is reachable.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_COUNT: u32 = 58;

/// Opens a non-blocking listener. If `shared`, it sets `SO_REUSEPORT`, so that other sockets can
/// listen on the same address.
///
/// Accepted sockets inherit the listener's options, which saves system calls for each client.
pub fn listen(address: SocketAddr, shared: bool) -> io::Result<OwnedFd> {
    let socket = bind(address, shared)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// Does all that [`listen`] does except the final `listen(2)`. It tests whether an address can be
/// had without taking any traffic from another listener.
pub fn bind(address: SocketAddr, shared: bool) -> Result<OwnedFd, Errno> {
    let socket = stream_socket(address)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if shared {
        sockopt::set_socket_reuseport(&socket, true)?;
    }
    if address.is_ipv6() {
        // This lets `[::]` and `0.0.0.0` both be listened on, whatever the host's default.
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    // A client on loopback cannot vanish without a FIN. The flow scanner turns keepalive on for it
    // after that.
    if !address.ip().is_loopback() {
        enable_keepalive(socket.as_fd())?;
    }
    net::bind(&socket, &address)?;
    Ok(socket)
}

/// Starts a non-blocking connect. The socket becomes writable when it has succeeded or failed.
/// [`dial::connect_from`] describes the other arguments.
pub(crate) fn start_connect(
    address: SocketAddr,
    sources: &[IpAddr],
    turn: usize,
    on_unusable: impl FnMut(IpAddr, SourceError),
) -> Result<OwnedFd, Errno> {
    let open = || {
        let socket = stream_socket(address)?;
        use_whole_port_range(socket.as_fd());
        Ok(socket)
    };
    dial::connect_from(sources, turn, address, open, on_unusable)
}

/// Returns the address of a socket's peer, whether or not the connection is still open.
pub(crate) fn peer_address(socket: BorrowedFd<'_>) -> Option<SocketAddr> {
    match net::getpeername(socket) {
        Ok(address) => address?.try_into().ok(),
        Err(_) => last_peer_address(socket),
    }
}

pub(crate) fn local_address(socket: BorrowedFd<'_>) -> Option<SocketAddr> {
    net::getsockname(socket).ok()?.try_into().ok()
}

/// Sends a message that fits the empty send buffer of a new connection. A short write is an error.
pub(crate) fn send_small(socket: BorrowedFd<'_>, bytes: &[u8]) -> Result<(), Errno> {
    let sent = net::send(socket, bytes, net::SendFlags::NOSIGNAL)?;
    if sent == bytes.len() { Ok(()) } else { Err(Errno::NOBUFS) }
}

/// Returns and clears the error with which a connect failed.
pub(crate) fn take_error(socket: BorrowedFd<'_>) -> Errno {
    match sockopt::socket_error(socket) {
        Ok(Err(errno)) | Err(errno) => errno,
        Ok(Ok(())) => Errno::CONNABORTED,
    }
}

/// This sets no `TCP_USER_TIMEOUT`, which would disconnect a healthy peer whose window is closed.
pub(crate) fn enable_keepalive(socket: BorrowedFd<'_>) -> Result<(), Errno> {
    sockopt::set_tcp_keepidle(socket, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_keepintvl(socket, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(socket, KEEPALIVE_COUNT)?;
    sockopt::set_socket_keepalive(socket, true)
}

pub(crate) fn disable_keepalive(socket: BorrowedFd<'_>) -> Result<(), Errno> {
    sockopt::set_socket_keepalive(socket, false)
}

/// Sends a RST. `connect(AF_UNSPEC)` does so at once, whereas `close` sends nothing until the armed
/// operations have ended. If it fails, a linger time of zero makes the later `close` send the RST.
pub(crate) fn send_reset(socket: BorrowedFd<'_>) {
    if net::connect_unspec(socket).is_err() {
        let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
    }
}

/// Returns whether this host ran out of a resource, which says nothing about the backend.
pub(crate) fn is_local_shortage(errno: Errno) -> bool {
    matches!(
        errno,
        Errno::MFILE
            | Errno::NFILE
            | Errno::NOMEM
            | Errno::NOBUFS
            | Errno::NOSPC
            | Errno::ADDRNOTAVAIL
    )
}

fn stream_socket(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}
