//! Who else is on a port, from the kernel's tables of TCP sockets.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use hawser_health::text::printable;

const TABLES: [&str; 2] = ["/proc/self/net/tcp", "/proc/self/net/tcp6"];
const ESTABLISHED: &str = "01";
const LISTEN: &str = "0A";
const ACCEPT_LIMIT: Duration = Duration::from_secs(1);
const ACCEPT_LOOK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, Eq)]
struct Row {
    local: SocketAddr,
    remote_port: u16,
    is_listener: bool,
    /// Zero until a connection has been accepted.
    inode: u64,
}

/// The address of each listener on a port, ours included.
pub(crate) fn listeners(port: u16) -> Vec<SocketAddr> {
    // Listeners come first, so a busy node's many connections are never read.
    let rows = TABLES.into_iter().flat_map(|table| rows(table).take_while(|row| row.is_listener));
    rows.map(|row| row.local).filter(|local| local.port() == port).collect()
}

/// How many connections to `address` another process has accepted.
pub(super) fn bypassing(address: SocketAddr) -> usize {
    let accepted = || -> HashSet<u64> {
        let rows = TABLES.into_iter().flat_map(rows);
        rows.filter(|row| !row.is_listener && row.local == address && row.inode != 0)
            .map(|row| row.inode)
            .collect()
    };
    let mut strangers = accepted();
    for ours in sockets(Path::new("/proc/self")) {
        strangers.remove(&ours);
    }
    // One of ours that closed meanwhile is no stranger.
    if strangers.is_empty() { 0 } else { strangers.intersection(&accepted()).count() }
}

/// The program behind each listener on `address`, as "name (pid N)". Other users' show only to root.
pub(crate) fn listening_programs(address: SocketAddr) -> Vec<String> {
    programs(|row| row.is_listener && row.local == address)
}

/// The program behind each accepted connection to `address`.
pub(crate) fn programs_with_connections(address: SocketAddr) -> Vec<String> {
    programs(|row| !row.is_listener && row.local == address)
}

/// Connects to `address`, if anything listens on its port, and sees which program accepts.
pub(crate) fn receiving_program(address: SocketAddr) -> Option<String> {
    listeners(address.port()).first()?;
    let client = TcpStream::connect_timeout(&address, Duration::from_secs(1)).ok()?;
    let (ours, theirs) = (client.local_addr().ok()?, client.peer_addr().ok()?);
    // It may not have accepted yet. A firewall may have changed the port, but not ours.
    let give_up_at = Instant::now() + ACCEPT_LIMIT;
    std::iter::repeat(()).take_while(|()| Instant::now() < give_up_at).find_map(|()| {
        std::thread::sleep(ACCEPT_LOOK_INTERVAL);
        programs(|row| row.remote_port == ours.port() && row.local.ip() == theirs.ip()).pop()
    })
}

fn programs(is_wanted: impl Fn(&Row) -> bool) -> Vec<String> {
    let mut wanted: HashSet<_> =
        TABLES.into_iter().flat_map(rows).filter(is_wanted).map(|row| row.inode).collect();
    wanted.remove(&0);
    let mut found = Vec::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        // A busy host has many descriptors to read.
        if wanted.is_empty() {
            break;
        }
        let Some(pid) = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok())
        else {
            continue;
        };
        for _ in sockets(&process.path()).filter(|inode| wanted.remove(inode)) {
            let name = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
            found.push(format!("{} (pid {pid})", printable(name.trim())));
        }
    }
    found
}

/// The inodes of a process's sockets.
fn sockets(process: &Path) -> impl Iterator<Item = u64> + use<> {
    fs::read_dir(process.join("fd")).into_iter().flatten().flatten().filter_map(|entry| {
        let target = fs::read_link(entry.path()).ok()?;
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    })
}

fn rows(table: &str) -> impl Iterator<Item = Row> {
    let lines = File::open(table)
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.filter_map(|line| parse(&line))
}

fn parse(line: &str) -> Option<Row> {
    let mut fields = line.split_whitespace();
    let (local, remote, state, inode) =
        (fields.nth(1)?, fields.next()?, fields.next()?, fields.nth(5)?);
    if state != LISTEN && state != ESTABLISHED {
        return None;
    }
    let (ip, port) = local.split_once(':')?;
    // Each 32-bit word is printed as this machine reads it.
    let word =
        |at: usize| Some(u32::from_str_radix(ip.get(at * 8..at * 8 + 8)?, 16).ok()?.to_ne_bytes());
    let ip = match ip.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(
            <[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].concat()).ok()?,
        ),
    };
    let local = SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?);
    let remote_port = u16::from_str_radix(remote.split_once(':')?.1, 16).ok()?;
    Some(Row { local, remote_port, is_listener: state == LISTEN, inode: inode.parse().ok()? })
}

#[cfg(fuzzing)]
pub(crate) fn fuzz_census(bytes: &[u8]) {
    String::from_utf8_lossy(bytes).lines().filter_map(parse).for_each(drop);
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
        assert_eq!(bypassing(address), 0);
    }

    #[cfg(target_endian = "little")]
    #[test]
    fn an_ipv6_row_is_parsed() {
        let line = "0: 00000000000000000000000001000000:192B 00000000000000000000000000000000:0000 0A 0:0 00:0 0 0 0 77 1";
        assert_eq!(
            parse(line),
            Some(Row {
                local: "[::1]:6443".parse().unwrap(),
                remote_port: 0,
                is_listener: true,
                inode: 77
            })
        );
    }
}
