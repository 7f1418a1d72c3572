//! The socket calls and options of the data plane.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

// The kernel gives up after five minutes. A lost flow is found much sooner, by its unanswered
// keepalives, but only while its backend is known to be reachable.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_COUNT: u32 = 58;

/// Opens a listener. Accepted sockets inherit its options, which saves calls for each client.
pub fn listen(address: SocketAddr, shared: bool) -> io::Result<OwnedFd> {
    let socket = bind(address, shared)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// All of `listen` but its last step, so it takes no traffic from anyone.
pub fn bind(address: SocketAddr, shared: bool) -> Result<OwnedFd, Errno> {
    let socket = stream_socket(address)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if shared {
        sockopt::set_socket_reuseport(&socket, true)?;
    }
    if address.is_ipv6() {
        // So that `[::]` and `0.0.0.0` can both be listened on, whatever the host's default.
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    // A client on loopback cannot vanish without a FIN, and gets keepalives only after that.
    if !address.ip().is_loopback() {
        keep_alive(socket.as_fd())?;
    }
    net::bind(&socket, &address)?;
    Ok(socket)
}

/// Begins to connect.
pub(super) fn dial(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let socket = stream_socket(address)?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(errno) => Err(errno),
    }
}

/// Sends a message that fits the empty buffer of a new connection.
pub(super) fn send_small(socket: BorrowedFd<'_>, bytes: &[u8]) -> Result<(), Errno> {
    let sent = net::send(socket, bytes, net::SendFlags::NOSIGNAL)?;
    if sent == bytes.len() { Ok(()) } else { Err(Errno::NOBUFS) }
}

/// Why a connect failed.
pub(super) fn take_error(socket: BorrowedFd<'_>) -> Errno {
    sockopt::socket_error(socket).flatten().err().unwrap_or(Errno::CONNABORTED)
}

/// There is no `TCP_USER_TIMEOUT` here: it would cut a healthy peer whose window is closed.
pub(super) fn keep_alive(socket: BorrowedFd<'_>) -> Result<(), Errno> {
    sockopt::set_tcp_keepidle(socket, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_keepintvl(socket, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(socket, KEEPALIVE_COUNT)?;
    sockopt::set_socket_keepalive(socket, true)
}

pub(super) fn stop_keepalive(socket: BorrowedFd<'_>) -> Result<(), Errno> {
    sockopt::set_socket_keepalive(socket, false)
}

/// Sends a RST. Disconnecting does so at once, where `close` waits for armed operations to end.
pub(super) fn abort(socket: BorrowedFd<'_>) {
    if net::connect_unspec(socket).is_err() {
        let _ = sockopt::set_socket_linger(socket, Some(Duration::ZERO));
    }
}

/// Whether this host ran out of something, which says nothing about the backend.
pub(super) fn is_shortage(errno: Errno) -> bool {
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
