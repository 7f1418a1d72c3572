//! A row of the kernel's table of TCP sockets, and the filter that selects rows.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use hawser_net::moves::Activity;

/// A query returns at most this many sockets.
pub(super) const SOCKETS_MAX: usize = 1 << 18;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TcpSocket {
    pub(crate) local: SocketAddr,
    pub(crate) remote_port: u16,
    /// This is zero for a connection that has not been accepted yet.
    pub(crate) inode: u64,
    /// Only sock_diag reports this.
    pub(crate) activity: Option<Activity>,
    /// Only sock_diag reports this.
    pub(crate) id: Option<SocketId>,
}

/// How sock_diag names one socket: its addresses, and a cookie that is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SocketId {
    pub(super) family: u8,
    /// The kernel's `struct inet_diag_sockid`.
    pub(super) bytes: [u8; 48],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    V4,
    V6,
}

/// The values are the kernel's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TcpState {
    Established = 1,
    Listen = 10,
}

#[derive(Clone, Copy)]
pub(super) struct Filter {
    pub(super) family: Family,
    pub(super) state: TcpState,
    /// `None` matches any port.
    pub(super) local_port: Option<u16>,
    pub(super) remote_port: Option<u16>,
}

impl TcpSocket {
    pub(super) fn is_accepted(&self) -> bool {
        self.inode != 0
    }
}

impl Family {
    pub(super) const ALL: [Self; 2] = [Self::V4, Self::V6];

    pub(super) fn of(address: SocketAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl Filter {
    pub(super) fn local_port(family: Family, state: TcpState, port: u16) -> Self {
        Self { family, state, local_port: Some(port), remote_port: None }
    }

    pub(super) fn matches_ports(&self, socket: &TcpSocket) -> bool {
        self.local_port.is_none_or(|port| port == socket.local.port())
            && self.remote_port.is_none_or(|port| port == socket.remote_port)
    }
}

/// The inode by which the table knows one of our own sockets.
pub(crate) fn inode_of(socket: impl AsFd) -> io::Result<u64> {
    Ok(rustix::fs::fstat(socket)?.st_ino)
}
