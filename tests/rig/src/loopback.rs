//! Tells from the kernel's socket table which of the programs that share a port has a connection.

use std::net::SocketAddr;

/// The names of the programs at both ends of a connection. The kernel cuts names to 15 bytes.
#[derive(Debug)]
pub struct LoopbackConnection {
    pub client: String,
    /// This is empty if no program has accepted the connection, or if its socket is an MPTCP
    /// subflow, which belongs to no process.
    pub acceptor: String,
}

impl LoopbackConnection {
    /// Finds the connections to `port` in a table from `ss --processes`, filtered to one state.
    pub(crate) fn parse_all(table: &str, port: u16) -> Vec<Self> {
        let sockets: Vec<Socket> = table.lines().filter_map(Socket::parse).collect();
        let mut connections = Vec::new();
        for client in &sockets {
            if client.remote.ip().is_loopback() && client.remote.port() == port {
                let is_other_end =
                    |other: &&Socket| other.local == client.remote && other.remote == client.local;
                let acceptor = sockets.iter().find(is_other_end).map_or("", |other| other.program);
                connections.push(Self {
                    client: client.program.to_owned(),
                    acceptor: acceptor.to_owned(),
                });
            }
        }
        connections
    }
}

struct Socket<'a> {
    local: SocketAddr,
    remote: SocketAddr,
    program: &'a str,
}

impl<'a> Socket<'a> {
    /// Parses a line of `ss`. Returns `None` if no process has the socket.
    fn parse(line: &'a str) -> Option<Self> {
        let mut addresses = line.split_whitespace().skip(2);
        Some(Self {
            local: addresses.next()?.parse().ok()?,
            remote: addresses.next()?.parse().ok()?,
            program: line.split('"').nth(1)?,
        })
    }
}
