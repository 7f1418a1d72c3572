//! Finds the process that has a socket, from the descriptors in `/proc`.

use std::collections::HashSet;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use hawser_net::text::printable;

use super::query::query;
use super::tcp_socket::{Family, Filter, TcpSocket, TcpState};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(1);
const ACCEPT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// A process that has a socket. Only root can see the processes of other users.
pub(crate) struct Program {
    name: String,
    pid: u32,
}

impl Program {
    fn read(pid: u32, directory: &Path) -> Self {
        let name = fs::read_to_string(directory.join("comm")).unwrap_or_default();
        Self { name: printable(name.trim()), pid }
    }

    pub(crate) fn is_hawser(&self) -> bool {
        self.name.starts_with("hawser")
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}

/// Connects to `address`, and returns the program that accepts.
pub(crate) fn receiving_program(address: SocketAddr) -> Option<Program> {
    let client = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).ok()?;
    let client_port = client.local_addr().ok()?.port();
    let server_ip = client.peer_addr().ok()?.ip();

    let deadline = Instant::now() + ACCEPT_TIMEOUT;
    while Instant::now() < deadline {
        std::thread::sleep(ACCEPT_CHECK_INTERVAL);
        // A firewall may have redirected us to another port, so the socket is found by our own
        // port. An IPv6 socket can accept an IPv4 client, so both families are searched.
        for family in Family::ALL {
            let state = TcpState::Established;
            let filter = Filter { family, state, local_port: None, remote_port: Some(client_port) };
            let sockets = query(filter).ok()?;
            let accepted = sockets.iter().filter(|socket| socket.local.ip() == server_ip);
            if let Some(program) = programs(accepted).pop() {
                return Some(program);
            }
        }
    }
    None
}

/// An incomplete list is an error, because our own connections would be taken for another program's.
pub(super) fn own_socket_inodes() -> io::Result<HashSet<u64>> {
    socket_inodes(Path::new("/proc/self"))
}

/// One entry for each socket whose process can be found.
pub(crate) fn programs<'a>(sockets: impl Iterator<Item = &'a TcpSocket>) -> Vec<Program> {
    let accepted = sockets.filter(|socket| socket.is_accepted());
    let mut wanted: HashSet<u64> = accepted.map(|socket| socket.inode).collect();
    let mut found = Vec::new();
    for (pid, directory) in processes() {
        // A busy host has many descriptors to read, so the search ends as early as it can.
        if wanted.is_empty() {
            break;
        }
        for inode in socket_inodes(&directory).unwrap_or_default() {
            if wanted.remove(&inode) {
                found.push(Program::read(pid, &directory));
            }
        }
    }
    found
}

/// The sockets of every process that is named hawser, as far as they can be seen.
pub(super) fn socket_inodes_of_hawsers() -> HashSet<u64> {
    let mut inodes = HashSet::new();
    for (pid, directory) in processes() {
        if Program::read(pid, &directory).is_hawser() {
            inodes.extend(socket_inodes(&directory).unwrap_or_default());
        }
    }
    inodes
}

/// The ID of each process, with its directory in `/proc`.
fn processes() -> impl Iterator<Item = (u32, PathBuf)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
}

/// The inodes of a process's sockets. `process` is its directory in `/proc`.
fn socket_inodes(process: &Path) -> io::Result<HashSet<u64>> {
    let mut inodes = HashSet::new();
    for descriptor in fs::read_dir(process.join("fd"))? {
        match fs::read_link(descriptor?.path()) {
            Ok(target) => inodes.extend(parse_socket_link(&target)),
            // The descriptor was closed after it had been listed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(inodes)
}

fn parse_socket_link(target: &Path) -> Option<u64> {
    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
