//! Lists the sockets that match a filter.

use std::io;

use super::tcp_socket::{Filter, TcpSocket};
use super::{proc_net, sock_diag};

/// Asks sock_diag, which filters in the kernel.
///
/// The unit of release 0.1.0 forbids netlink sockets, and an upgrade inherits that. Such a process
/// reads `/proc` instead, which has the same sockets and costs more on a busy node.
pub(super) fn query(filter: Filter) -> io::Result<Vec<TcpSocket>> {
    let answer = sock_diag::Client::open().and_then(|mut client| client.dump(filter));
    let mut sockets = match answer {
        Ok(sockets) => sockets,
        Err(error) => proc_net::read(filter).map_err(|_| error)?,
    };
    // The kernel takes port 0 in a filter to mean any port.
    sockets.retain(|socket| filter.matches_ports(socket));
    Ok(sockets)
}
