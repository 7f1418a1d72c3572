//! Finds out who else is on a port, from the kernel's tables of TCP sockets.

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use hawser_net::text::printable;

const TABLES: [&str; 2] = ["/proc/self/net/tcp", "/proc/self/net/tcp6"];
const ESTABLISHED: &str = "01";
const LISTEN: &str = "0A";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(1);
const ACCEPT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, Eq)]
struct Row {
    local: SocketAddr,
    remote_port: u16,
    is_listener: bool,
    /// This is zero for a connection that has not been accepted yet.
    inode: u64,
}

/// A process that has a socket. Only root can see the processes of other users.
pub(crate) struct Program {
    name: String,
    pid: u32,
}

impl Program {
    pub(crate) fn is_hawser(&self) -> bool {
        self.name.starts_with("hawser")
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}

/// The address of each listener on a port, ours included.
pub(crate) fn listeners(port: u16) -> Vec<SocketAddr> {
    // A table lists its listeners first, so the many connections of a busy node are never read.
    let rows = TABLES.into_iter().flat_map(|table| rows(table).take_while(|row| row.is_listener));
    rows.map(|row| row.local).filter(|local| local.port() == port).collect()
}

/// How many connections to `address` another process has accepted.
pub(crate) fn bypassing_connections(address: SocketAddr) -> usize {
    let is_connection = |row: &Row| !row.is_listener && row.local == address;
    let mut not_ours = inodes(is_connection);
    for ours in socket_inodes(Path::new("/proc/self")) {
        not_ours.remove(&ours);
    }
    if not_ours.is_empty() {
        return 0;
    }
    // One of our own connections may have closed between the two readings above. Reading the
    // table again leaves it out.
    not_ours.intersection(&inodes(is_connection)).count()
}

/// The program behind each listener on `address`.
pub(crate) fn listening_programs(address: SocketAddr) -> Vec<Program> {
    programs(|row| row.is_listener && row.local == address)
}

/// The program behind each accepted connection to `address`.
pub(crate) fn programs_with_connections(address: SocketAddr) -> Vec<Program> {
    programs(|row| !row.is_listener && row.local == address)
}

/// Connects to `address`, if anything listens on its port, and returns the program that accepts.
pub(crate) fn receiving_program(address: SocketAddr) -> Option<Program> {
    if listeners(address.port()).is_empty() {
        return None;
    }
    let client = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).ok()?;
    let client_port = client.local_addr().ok()?.port();
    let server_ip = client.peer_addr().ok()?.ip();
    // A firewall may have redirected us to another port, so the socket is found by our own port.
    let is_our_connection =
        |row: &Row| row.remote_port == client_port && row.local.ip() == server_ip;

    let deadline = Instant::now() + ACCEPT_TIMEOUT;
    while Instant::now() < deadline {
        std::thread::sleep(ACCEPT_CHECK_INTERVAL);
        if let Some(program) = programs(is_our_connection).pop() {
            return Some(program);
        }
    }
    None
}

/// One entry for each socket that matches.
fn programs(matches: impl Fn(&Row) -> bool) -> Vec<Program> {
    let mut wanted = inodes(matches);
    let mut found = Vec::new();
    let Ok(processes) = fs::read_dir("/proc") else { return found };
    for process in processes.flatten() {
        // A busy host has many descriptors to read, so the search ends as early as it can.
        if wanted.is_empty() {
            break;
        }
        let Ok(pid) = process.file_name().to_string_lossy().parse() else { continue };
        for inode in socket_inodes(&process.path()) {
            if wanted.remove(&inode) {
                let name = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
                found.push(Program { name: printable(name.trim()), pid });
            }
        }
    }
    found
}

/// The inodes of the sockets that match, without those that no process has accepted yet.
fn inodes(matches: impl Fn(&Row) -> bool) -> HashSet<u64> {
    let rows = TABLES.into_iter().flat_map(rows);
    rows.filter(|row| row.inode != 0 && matches(row)).map(|row| row.inode).collect()
}

/// The inodes of a process's sockets. `process` is its directory in `/proc`.
fn socket_inodes(process: &Path) -> Vec<u64> {
    let Ok(descriptors) = fs::read_dir(process.join("fd")) else { return Vec::new() };
    let socket_inode = |descriptor: fs::DirEntry| {
        let target = fs::read_link(descriptor.path()).ok()?;
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    };
    descriptors.flatten().filter_map(socket_inode).collect()
}

/// A table that cannot be read has no rows.
fn rows(table: &str) -> impl Iterator<Item = Row> {
    let file = File::open(table).ok();
    let lines =
        file.into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.filter_map(|line| parse_row(&line))
}

/// Returns `None` for the heading, and for a socket that is neither listening nor established.
fn parse_row(line: &str) -> Option<Row> {
    let mut fields = line.split_whitespace();
    let local = fields.nth(1)?;
    let remote = fields.next()?;
    let state = fields.next()?;
    let inode = fields.nth(5)?;
    if state != LISTEN && state != ESTABLISHED {
        return None;
    }
    Some(Row {
        local: parse_address(local)?,
        remote_port: parse_address(remote)?.port(),
        is_listener: state == LISTEN,
        inode: inode.parse().ok()?,
    })
}

fn parse_address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    // The kernel prints an address as 32-bit words, each in this machine's byte order.
    let mut bytes = Vec::new();
    for word in ip.as_bytes().chunks(8) {
        let word = u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(octets) => IpAddr::from(octets),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(fuzzing)]
pub(crate) fn fuzz_socket_table(bytes: &[u8]) {
    for line in String::from_utf8_lossy(bytes).lines() {
        parse_row(line);
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn our_own_listener_is_seen_and_its_connections_bypass_nothing() {
        let listener = TcpListener::bind("127.0.0.7:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _ends = (TcpStream::connect(address).unwrap(), listener.accept().unwrap());
        assert!(listeners(address.port()).contains(&address));
        assert_eq!(bypassing_connections(address), 0);
    }

    #[cfg(target_endian = "little")]
    #[test]
    fn an_ipv6_row_is_parsed() {
        let line = "0: 00000000000000000000000001000000:192B 00000000000000000000000000000000:0000 0A 0:0 00:0 0 0 0 77 1";
        assert_eq!(
            parse_row(line),
            Some(Row {
                local: "[::1]:6443".parse().unwrap(),
                remote_port: 0,
                is_listener: true,
                inode: 77
            })
        );
    }
}
