//! Where the control socket is, and how it is opened.
//!
//! By default it is an abstract socket, written `@name`. That needs no writable disk, leaves no
//! stale file, and belongs to the network namespace as hawser's ports do.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use hawser_net::text::plain;
use socket2::SockRef;

use crate::config::OBSERVER_LABEL_PREFIX;
use crate::failure::{Diagnostic, FailureKind};
use crate::unix_socket;

const DEFAULT_PREFIX: &str = "@hawser/control/";
/// The column of `/proc/net/unix` that has the socket's name.
const NAME_COLUMN: usize = 7;

#[derive(Debug, thiserror::Error)]
pub(super) enum ControlSocketError {
    #[error("cannot open the control socket: {}", plain(.0))]
    Default(#[source] io::Error),
    #[error("cannot open the control socket {}: {}", path.display(), plain(source))]
    InUse { path: PathBuf, source: io::Error },
    #[error("cannot open the control socket {}: {}", path.display(), plain(source))]
    BadPath { path: PathBuf, source: io::Error },
}

impl Diagnostic for ControlSocketError {
    fn kind(&self) -> FailureKind {
        match self {
            Self::Default(_) | Self::InUse { .. } => FailureKind::Runtime,
            Self::BadPath { .. } => FailureKind::Usage,
        }
    }

    fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::Default(_) => return None,
            Self::InUse { .. } => "give each instance its own --control",
            Self::BadPath { .. } => {
                "give --control a short path in a directory that hawser may write"
            }
        };
        Some(remedy.to_owned())
    }
}

/// Opens the socket that `--control` names.
pub(super) fn open(path: &Path) -> Result<UnixListener, ControlSocketError> {
    listen(path).map_err(|source| {
        let path = path.to_owned();
        match source.kind() {
            ErrorKind::AddrInUse => ControlSocketError::InUse { path, source },
            _ => ControlSocketError::BadPath { path, source },
        }
    })
}

/// Opens the default socket. `label` tells this instance from others on the host.
pub(super) fn open_default(label: &str) -> Result<UnixListener, ControlSocketError> {
    let name = format!("{DEFAULT_PREFIX}{label}");
    if let Ok(listener) = listen(Path::new(&name)) {
        return Ok(listener);
    }
    // A second observer may have the same label, and any user can take an abstract name.
    let unique_name = format!("{name}/{}", std::process::id());
    listen(Path::new(&unique_name)).map_err(ControlSocketError::Default)
}

/// Whether this default socket was opened by a hawser with `--observe`.
pub(super) fn is_an_observers(socket: &OwnedFd) -> bool {
    let Ok(address) = SockRef::from(socket).local_addr() else { return false };
    let name = String::from_utf8_lossy(address.as_abstract_namespace().unwrap_or_default());
    format!("@{name}").starts_with(&format!("{DEFAULT_PREFIX}{OBSERVER_LABEL_PREFIX}"))
}

/// The default sockets of all running instances.
pub(super) fn defaults_in_use() -> Vec<PathBuf> {
    let table = fs::read("/proc/self/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| line.split_whitespace().nth(NAME_COLUMN));
    let mut paths: Vec<_> =
        names.filter(|name| name.starts_with(DEFAULT_PREFIX)).map(PathBuf::from).collect();
    paths.sort();
    paths.dedup();
    paths
}

/// Those of [`defaults_in_use`] that [`open_default`] made for this label.
pub(super) fn defaults_with_label(label: &str) -> Vec<PathBuf> {
    let mut paths = defaults_in_use();
    paths.retain(|path| path.starts_with(format!("{DEFAULT_PREFIX}{label}")));
    paths
}

pub(super) fn connect(path: &Path) -> io::Result<UnixStream> {
    UnixStream::connect_addr(&unix_socket::address(path)?)
}

/// Removes the socket's file, unless it is abstract and so has none.
pub(super) fn remove_file(path: &Path) {
    if unix_socket::address(path).is_ok_and(|address| address.as_pathname().is_some()) {
        let _ = fs::remove_file(path);
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    let address = unix_socket::address(path)?;
    if address.as_pathname().is_none() {
        return UnixListener::bind_addr(&address);
    }
    if is_stale(path) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind_addr(&address)?;
    // The server also checks each client's user. That protects the socket until this mode is
    // set, and is the only protection of an abstract socket.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Whether the file is a socket that was left behind by a process that has ended.
fn is_stale(path: &Path) -> bool {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    is_socket && connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}
