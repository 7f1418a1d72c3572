//! The address of a socket's peer, even after the peer has reset the connection.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsRawFd, BorrowedFd};

/// `getpeername` fails once a connection has ended, and `SO_PEERNAME` does not. It refuses a buffer
/// that is longer than the address, so the longer family is tried first.
pub(crate) fn last_peer_address(socket: BorrowedFd<'_>) -> Option<SocketAddr> {
    // SAFETY: both types hold only integers, so all zeroes is a valid value.
    let (mut v6, mut v4): (libc::sockaddr_in6, libc::sockaddr_in) = unsafe { std::mem::zeroed() };
    // SAFETY: both types hold only integers, so any bytes are a valid value.
    unsafe {
        if read_peer_name(socket, &mut v6) {
            let ip = Ipv6Addr::from(v6.sin6_addr.s6_addr);
            let port = u16::from_be(v6.sin6_port);
            return Some(SocketAddrV6::new(ip, port, 0, v6.sin6_scope_id).into());
        }
        if read_peer_name(socket, &mut v4) {
            let ip = Ipv4Addr::from(u32::from_be(v4.sin_addr.s_addr));
            return Some((ip, u16::from_be(v4.sin_port)).into());
        }
    }
    None
}

/// Returns whether the kernel has filled `address`.
///
/// # Safety
///
/// Any bytes must be a valid `T`.
unsafe fn read_peer_name<T>(socket: BorrowedFd<'_>, address: &mut T) -> bool {
    let fd = socket.as_raw_fd();
    let mut len = size_of::<T>() as libc::socklen_t;
    let out = std::ptr::from_mut(address).cast();
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `address`.
    unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERNAME, out, &mut len) == 0 }
}
