//! Who else is on a port, from the kernel's tables of TCP sockets.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

const TABLES: [&str; 2] = ["/proc/self/net/tcp", "/proc/self/net/tcp6"];
const ESTABLISHED: &str = "01";
const LISTEN: &str = "0A";

#[derive(Debug, PartialEq, Eq)]
struct Row {
    local: SocketAddr,
    is_listener: bool,
    /// Zero until a connection has been accepted.
    inode: u64,
}

/// The address of each listener on a port, ours included.
pub(super) fn listeners(port: u16) -> Vec<SocketAddr> {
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
    for entry in fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
        let target = fs::read_link(entry.path()).unwrap_or_default();
        let inode = target
            .to_str()
            .and_then(|target| target.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok());
        inode.map(|inode: u64| strangers.remove(&inode));
    }
    // One of ours that closed meanwhile is no stranger.
    if strangers.is_empty() { 0 } else { strangers.intersection(&accepted()).count() }
}

fn rows(table: &str) -> impl Iterator<Item = Row> {
    let lines = File::open(table)
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.filter_map(|line| parse(&line))
}

fn parse(line: &str) -> Option<Row> {
    let mut fields = line.split_whitespace();
    let (local, state, inode) = (fields.nth(1)?, fields.nth(1)?, fields.nth(5)?);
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
    Some(Row { local, is_listener: state == LISTEN, inode: inode.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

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
            Some(Row { local: "[::1]:6443".parse().unwrap(), is_listener: true, inode: 77 })
        );
    }
}
