//! Reads the table of TCP sockets from `/proc`, for a process that may not use sock_diag.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use super::tcp_socket::{Family, Filter, SOCKETS_MAX, TcpSocket, TcpState};

const IPV4_TABLE: &str = "/proc/self/net/tcp";
const IPV6_TABLE: &str = "/proc/self/net/tcp6";

pub(super) fn read(filter: Filter) -> io::Result<Vec<TcpSocket>> {
    let table = match filter.family {
        Family::V4 => IPV4_TABLE,
        // A kernel without IPv6 has no such table, and no such sockets.
        Family::V6 if Path::new(IPV4_TABLE).exists() && !Path::new(IPV6_TABLE).exists() => {
            return Ok(Vec::new());
        }
        Family::V6 => IPV6_TABLE,
    };
    let mut lines = BufReader::new(File::open(table)?).lines();
    // A container runtime can mask the file with an empty one, which must not pass for a table.
    let _heading = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;

    let mut sockets = Vec::new();
    for line in lines {
        match parse_row(&line?, filter.state) {
            Some(socket) if filter.matches_ports(&socket) => sockets.push(socket),
            Some(_) => {}
            // The listeners come first, so the many connections of a busy node are not read.
            None if filter.state == TcpState::Listen => break,
            None => {}
        }
        if sockets.len() == SOCKETS_MAX {
            break;
        }
    }
    Ok(sockets)
}

/// Returns `None` for a socket in another state.
pub(super) fn parse_row(line: &str, wanted: TcpState) -> Option<TcpSocket> {
    let mut fields = line.split_whitespace();
    let local = fields.nth(1)?;
    let remote = fields.next()?;
    let state = u8::from_str_radix(fields.next()?, 16).ok()?;
    let inode = fields.nth(5)?;
    if state != wanted as u8 {
        return None;
    }
    Some(TcpSocket {
        local: parse_address(local)?,
        remote_port: parse_address(remote)?.port(),
        inode: inode.parse().ok()?,
        activity: None,
        id: None,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(target_endian = "little")]
    #[test]
    fn an_ipv6_row_is_parsed() {
        let line = "0: 00000000000000000000000001000000:192B 00000000000000000000000000000000:0000 0A 0:0 00:0 0 0 0 77 1";
        let socket = parse_row(line, TcpState::Listen).unwrap();
        assert_eq!(socket.local, "[::1]:6443".parse().unwrap());
        assert_eq!((socket.remote_port, socket.inode), (0, 77));
        assert_eq!(parse_row(line, TcpState::Established), None);
    }
}
