//! The server behind the proxy. It checks requests and answers them, and answers HTTP health
//! checks on the same port. It resets a connection on which it gets wrong bytes.

use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use anyhow::{bail, ensure};
use rustix::event::epoll::{self, EventFlags};
use rustix::net::{SocketFlags, accept_with};
use slab::Slab;
use socket2::{Domain, Socket, Type};

use super::link::{Link, Owner, Token};
use super::wire::{CHUNK_BYTES, HEADER_BYTES, MAGIC, Request, Span};

/// The backend stops reading from a client that has this many replies waiting to be sent.
const WAITING_REPLIES_MAX: usize = 1024;
const END_OF_HTTP_HEAD: u32 = u32::from_be_bytes(*b"\r\n\r\n");

/// One listening address.
pub(crate) struct Port {
    socket: Socket,
    pub(crate) address: SocketAddr,
    /// Whether health checks get 200 or 503.
    pub(crate) healthy: bool,
    /// The number of open connections that have carried a request.
    pub(crate) clients: usize,
}

#[derive(Default)]
pub(crate) struct Backend {
    pub(crate) ports: Vec<Port>,
    connections: Slab<Connection>,
    /// The reason for which the backend last reset a client.
    pub(super) last_error: Option<anyhow::Error>,
}

struct Connection {
    link: Link,
    port: usize,
    protocol: Protocol,
}

/// A connection's first byte decides its protocol.
enum Protocol {
    Unknown,
    /// `last_bytes` holds the last four bytes received, to find the end of a request's head.
    Http {
        last_bytes: u32,
    },
    Requests(Parser),
}

#[derive(Default)]
struct Parser {
    header: [u8; HEADER_BYTES],
    header_filled: usize,
    current: Option<(Request, Span)>,
}

impl Backend {
    pub(super) fn listen(&mut self, poller: &OwnedFd, address: SocketAddr) -> io::Result<usize> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit it.
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into())?;
        socket.listen(i32::MAX)?;
        let index = self.ports.len();
        epoll::add(poller, &socket, Token::new(Owner::Listener, index).into(), EventFlags::IN)?;
        let address = socket.local_addr()?.as_socket().unwrap_or(address);
        self.ports.push(Port { socket, address, healthy: true, clients: 0 });
        Ok(index)
    }

    pub(crate) fn clients(&self) -> usize {
        self.ports.iter().map(|port| port.clients).sum()
    }

    pub(super) fn accept(&mut self, poller: &OwnedFd, port: usize) -> io::Result<()> {
        loop {
            let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
            let socket = match accept_with(&self.ports[port].socket, flags).map_err(io::Error::from)
            {
                Ok(socket) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => return Err(error),
            };
            let entry = self.connections.vacant_entry();
            let mut link = Link::new(socket.into(), Token::new(Owner::Backend, entry.key()));
            link.flush(poller, EventFlags::IN)?;
            entry.insert(Connection { link, port, protocol: Protocol::Unknown });
        }
    }

    pub(super) fn serve(
        &mut self,
        poller: &OwnedFd,
        index: usize,
        flags: EventFlags,
        scratch: &mut [u8],
    ) {
        // While another thread starts a program, the child has a copy of every socket. So epoll can
        // still report one that has been closed here.
        let Some(connection) = self.connections.get_mut(index) else { return };
        let port = &mut self.ports[connection.port];
        let outcome = connection.serve(poller, port, flags, scratch);
        if let Ok(true) = outcome {
            return;
        }
        let Connection { link, protocol, .. } = self.connections.remove(index);
        let is_client = matches!(protocol, Protocol::Requests(_));
        if is_client {
            port.clients -= 1;
        }
        if let Err(error) = outcome {
            link.reset();
            if is_client && !error.is::<io::Error>() {
                self.last_error = Some(error);
            }
        }
    }
}

impl Connection {
    /// Handles an epoll event, and returns whether the connection stays open.
    fn serve(
        &mut self,
        poller: &OwnedFd,
        port: &mut Port,
        flags: EventFlags,
        scratch: &mut [u8],
    ) -> anyhow::Result<bool> {
        if flags != EventFlags::OUT {
            let Some(received) = self.link.read(scratch)? else { return Ok(false) };
            self.consume(port, received)?;
        }
        let has_room = self.link.outbox.len() < WAITING_REPLIES_MAX;
        self.link.flush(poller, if has_room { EventFlags::IN } else { EventFlags::empty() })?;
        Ok(true)
    }

    fn consume(&mut self, port: &mut Port, received: &[u8]) -> anyhow::Result<()> {
        match &mut self.protocol {
            Protocol::Unknown => {
                self.protocol = match received.first() {
                    None => return Ok(()),
                    Some(b'A'..=b'Z') => Protocol::Http { last_bytes: 0 },
                    Some(&MAGIC) => {
                        port.clients += 1;
                        Protocol::Requests(Parser::default())
                    }
                    Some(_) => bail!("neither a request nor a health check"),
                };
                self.consume(port, received)
            }
            Protocol::Http { last_bytes } => {
                // Health checks have no body, and their paths do not matter.
                for &byte in received {
                    *last_bytes = *last_bytes << 8 | u32::from(byte);
                    if *last_bytes == END_OF_HTTP_HEAD {
                        let status = if port.healthy { "200 OK" } else { "503 Unavailable" };
                        let reply = format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n");
                        self.link.socket.write_all(reply.as_bytes())?;
                    }
                }
                Ok(())
            }
            Protocol::Requests(parser) => parser.consume(received, &mut self.link),
        }
    }
}

impl Parser {
    fn consume(&mut self, mut received: &[u8], link: &mut Link) -> anyhow::Result<()> {
        while !received.is_empty() {
            if self.current.is_none() {
                let room = &mut self.header[self.header_filled..];
                self.header_filled += io::Read::read(&mut received, room)?;
                if self.header_filled < HEADER_BYTES {
                    break;
                }
                let request = Request::from_header(&self.header)?;
                ensure!(request.reply_bytes > 0, "a request for an empty reply");
                link.token.bulky =
                    request.payload_bytes.max(request.reply_bytes) as usize >= CHUNK_BYTES;
                self.header_filled = 0;
                self.current = Some((request, request.payload()));
            }
            if let Some((request, payload)) = &mut self.current {
                payload.check(&mut received)?;
                if payload.is_empty() {
                    link.outbox.push_reply(*request);
                    self.current = None;
                }
            }
        }
        Ok(())
    }
}
