//! The client of the control socket, which the commands use to reach a running hawser.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_net::text::{plain, printable};
use serde::de::DeserializeOwned;

use super::control_socket;
use super::protocol::{Reply, Request};
use crate::failure::{Diagnostic, FailureKind};
use crate::unix_socket;

/// This is longer than an upgrade may take.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const REPEATS_MAX: usize = 5;
/// This has room for the status of 64 services with 3,072 backends each.
const REPLY_BYTES_MAX: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("no hawser is running here with the default control socket")]
    NoInstance,
    #[error("several instances are running")]
    SeveralInstances(Vec<PathBuf>),
    #[error("cannot talk to hawser at {}: {}", printable_path(socket), plain(source))]
    Unreachable { socket: PathBuf, source: io::Error },
    /// The running hawser replied with this sentence, which has its own remedy.
    #[error("{0}")]
    Rejected(String),
}

impl Diagnostic for ClientError {
    fn kind(&self) -> FailureKind {
        match self {
            Self::SeveralInstances(_) => FailureKind::Usage,
            _ => FailureKind::Runtime,
        }
    }

    fn remedy(&self) -> Option<String> {
        match self {
            Self::NoInstance => Some("start one, or name its socket with --control".to_owned()),
            Self::SeveralInstances(sockets) => {
                let choices: Vec<_> = sockets.iter().map(|path| printable_path(path)).collect();
                Some(format!("add --control with one of {}", choices.join(", ")))
            }
            Self::Unreachable { source, .. } => Some(remedy_for(source.kind()).to_owned()),
            Self::Rejected(_) => None,
        }
    }
}

fn remedy_for(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::PermissionDenied => "run this as hawser's user or as root",
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            "it did not answer in time, so look at its log"
        }
        _ if is_hang_up(kind) => "it may be stopping or have too many clients, so try again",
        _ => "check that it is running",
    }
}

fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// Returns the socket that was named, or else that of the only running instance.
pub(crate) fn find(named: Option<PathBuf>) -> Result<PathBuf, ClientError> {
    if let Some(socket) = named {
        return Ok(socket);
    }
    let mut sockets = control_socket::defaults_in_use();
    // Any user can take a name, so other users' sockets count only if there is none of ours.
    if sockets.len() > 1 && sockets.iter().any(|socket| is_trusted(socket)) {
        sockets.retain(|socket| is_trusted(socket));
    }
    match sockets.len() {
        0 => Err(ClientError::NoInstance),
        1 => Ok(sockets.remove(0)),
        _ => Err(ClientError::SeveralInstances(sockets)),
    }
}

/// The sockets of our own user's instances that may have this label: the one that was named, or
/// else the default ones.
pub(crate) fn instances(named: Option<&Path>, label: &str) -> Vec<PathBuf> {
    let mut sockets = match named {
        Some(socket) => vec![socket.to_owned()],
        None => control_socket::defaults_with_label(label),
    };
    sockets.retain(|socket| is_trusted(socket));
    sockets
}

pub(crate) fn is_trusted(socket: &Path) -> bool {
    control_socket::connect(socket).and_then(unix_socket::peer_is_trusted).unwrap_or(false)
}

/// Sends one request, and waits for its reply.
pub(crate) fn ask<T: DeserializeOwned>(socket: &Path, request: &Request) -> Result<T, ClientError> {
    let mut result = exchange(socket, request);
    // After an upgrade the old process hangs up on the clients that it has not answered. The new
    // process has the same socket by then, and every request is safe to repeat.
    for _ in 0..REPEATS_MAX {
        if !result.as_ref().is_err_and(|error| is_hang_up(error.kind())) {
            break;
        }
        result = exchange(socket, request);
    }
    match result {
        Ok(reply) => reply.map_err(ClientError::Rejected),
        Err(source) => Err(ClientError::Unreachable { socket: socket.to_owned(), source }),
    }
}

fn is_hang_up(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)
}

fn exchange<T: DeserializeOwned>(socket: &Path, request: &Request) -> io::Result<Reply<T>> {
    let mut stream = control_socket::connect(socket)?;
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    let request = serde_json::to_string(request)? + "\n";
    // The server may refuse us and close before this is written. Its reason can still be read.
    let _ = stream.write_all(request.as_bytes());
    let mut line = String::new();
    if BufReader::new(stream.take(REPLY_BYTES_MAX)).read_line(&mut line)? == 0 {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up"));
    }
    Ok(serde_json::from_str(&line)?)
}
