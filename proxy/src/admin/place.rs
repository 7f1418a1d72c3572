//! Where a control socket is. By default it is abstract (written `@name`): that needs no writable
//! disk, leaves nothing stale, and belongs to the network namespace as hawser's ports do.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::process::{Uid, geteuid};

const PREFIX: &str = "@hawser/control/";

/// The default place of the instance that goes by `label`.
pub(crate) fn usual(label: &str) -> PathBuf {
    format!("{PREFIX}{label}").into()
}

/// The default places that somebody listens on.
pub(crate) fn in_use() -> Vec<PathBuf> {
    let table = fs::read("/proc/self/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| line.split_whitespace().nth(7));
    let mut places: Vec<_> =
        names.filter(|name| name.starts_with(PREFIX)).map(PathBuf::from).collect();
    places.sort();
    places.dedup();
    places
}

pub(crate) fn listen(place: &Path) -> io::Result<UnixListener> {
    let address = address(place)?;
    if address.as_pathname().is_none() {
        return UnixListener::bind_addr(&address);
    }
    let is_socket = fs::symlink_metadata(place).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && connect(place).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(place)?;
    }
    let listener = UnixListener::bind_addr(&address)?;
    // Until this, and for an abstract socket always, the check of each peer is what keeps it private.
    fs::set_permissions(place, Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub(crate) fn remove(place: &Path) {
    if address(place).is_ok_and(|address| address.as_pathname().is_some()) {
        let _ = fs::remove_file(place);
    }
}

pub(crate) fn connect(place: &Path) -> io::Result<UnixStream> {
    UnixStream::connect_addr(&address(place)?)
}

/// Not through rustix, which cannot hold the process ID 0 of a peer outside our container.
pub(crate) fn peer(socket: impl AsFd) -> io::Result<Uid> {
    Ok(Uid::from_raw(getsockopt(&socket, PeerCredentials)?.uid()))
}

pub(crate) fn is_owner(user: Uid) -> bool {
    user == geteuid() || user.is_root()
}

pub(crate) fn address(place: &Path) -> io::Result<SocketAddr> {
    match place.as_os_str().as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(place),
    }
}
