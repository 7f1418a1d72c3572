//! Listens as a program built with today's Go does.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::TcpListener;

const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Only a failure to listen on `address` itself is an error.
pub(crate) fn listen(address: SocketAddr, both_loopbacks: bool) -> Result<Vec<TcpListener>> {
    let mut listeners = vec![listen_on(address).with_context(|| format!("bind {address}"))?];
    if both_loopbacks {
        for ip in LOOPBACKS.into_iter().filter(|&ip| ip != address.ip()) {
            listeners.extend(listen_on(SocketAddr::new(ip, address.port())));
        }
    }
    Ok(listeners)
}

/// Go tries MPTCP first, and falls back to TCP after any error.
fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    listen_with(address, Protocol::MPTCP).or_else(|_| listen_with(address, Protocol::TCP))
}

fn listen_with(address: SocketAddr, protocol: Protocol) -> io::Result<TcpListener> {
    let domain = Domain::for_address(address);
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), Some(protocol))?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(true)?;
    socket.bind(&address.into())?;
    socket.listen(4096)?;
    TcpListener::from_std(socket.into())
}
