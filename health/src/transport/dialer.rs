//! Opens the health thread's TCP connections with the same options as the clients' connections.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;

use hawser_net::dial::{self, DialOptions};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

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

    pub(super) async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        if self.options.sources.is_empty() {
            return TcpStream::connect(address).await;
        }
        let turn = self.turn.replace(self.turn.get().wrapping_add(1));
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let open = || socket_with(family, SocketType::STREAM, flags, None);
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
