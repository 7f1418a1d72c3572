//! Opens the health thread's TCP connections with the same options as the clients' connections.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use hawser_net::dial::{self, DialOptions};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};

/// How much of the TCP handshake a connection performs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    Full,
    /// The last ACK is delayed, and dropping the stream sends a RST in its place.
    Half,
}

#[derive(Default)]
pub(super) struct Dialer {
    options: DialOptions,
    /// The number of dials so far, which selects the next source address.
    turn: Cell<usize>,
}

impl Dialer {
    pub(super) fn new(options: DialOptions) -> Self {
        Self { options, turn: Cell::new(0) }
    }

    pub(super) async fn connect(
        &self,
        address: SocketAddr,
        opening: Opening,
    ) -> io::Result<TcpStream> {
        // A header completes the handshake, and the server must then see an orderly close.
        let opening = if self.options.send_proxy.is_some() { Opening::Full } else { opening };
        let open = || open_socket(address, opening);
        if self.options.sources.is_empty() {
            return TcpSocket::from_std_stream(open()?.into()).connect(address).await;
        }
        let turn = self.turn.replace(self.turn.get().wrapping_add(1));
        // The workers report an unusable address when a client's dial meets it.
        let socket = dial::connect_from(&self.options.sources, turn, address, open, |_, _| {})?;
        let stream = TcpStream::from_std(socket.into())?;
        stream.writable().await?;
        match stream.take_error()? {
            Some(error) => Err(error),
            None => Ok(stream),
        }
    }

    /// Sends the PROXY protocol's header, if the backends expect one.
    pub(super) async fn send_header(
        &self,
        stream: &mut TcpStream,
        is_tunnel: bool,
    ) -> io::Result<()> {
        let Some(version) = self.options.send_proxy else { return Ok(()) };
        let ends = if is_tunnel { None } else { Some((stream.local_addr()?, stream.peer_addr()?)) };
        stream.write_all(&version.header_without_client(ends)).await
    }
}

fn open_socket(address: SocketAddr, opening: Opening) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = socket_with(family, SocketType::STREAM, flags, None)?;
    if opening == Opening::Half {
        sockopt::set_tcp_quickack(&socket, false)?;
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
    }
    Ok(socket)
}
