//! Unix socket addresses, and the check of who is at the other end.

use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::SocketAddr;
use std::path::Path;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::process::geteuid;

/// A path that begins with `@` names an abstract socket.
pub(crate) fn address(path: &Path) -> io::Result<SocketAddr> {
    match path.as_os_str().as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(path),
    }
}

/// Whether the process at the other end runs as our own user or as root.
pub(crate) fn peer_is_trusted(socket: impl AsFd) -> io::Result<bool> {
    // rustix cannot represent process ID 0, which a peer outside our container has, so nix is used.
    let user = getsockopt(&socket, PeerCredentials)?.uid();
    Ok(user == geteuid().as_raw() || user == 0)
}
