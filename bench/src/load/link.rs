//! A socket in the reactor's epoll set.

use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use socket2::SockRef;

use super::wire::Outbox;

/// The kind of descriptor that an epoll event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Timer,
    Listener,
    Backend,
    Client,
}

/// Identifies a descriptor in epoll's 64 bits of user data. Bits 0 and 1 hold the owner, bit 2 holds
/// `bulky`, and the rest hold the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Token {
    pub(super) owner: Owner,
    pub(super) index: usize,
    /// Whether the socket carries bulk data, so that serving it takes long enough to delay others.
    pub(super) bulky: bool,
}

impl Token {
    pub(super) fn new(owner: Owner, index: usize) -> Self {
        Self { owner, index, bulky: false }
    }
}

impl From<Token> for EventData {
    fn from(Token { owner, index, bulky }: Token) -> Self {
        Self::new_u64((index as u64) << 3 | u64::from(bulky) << 2 | owner as u64)
    }
}

impl From<EventData> for Token {
    fn from(data: EventData) -> Self {
        let bits = data.u64() as usize;
        let owner = [Owner::Timer, Owner::Listener, Owner::Backend, Owner::Client][bits & 3];
        Self { owner, index: bits >> 3, bulky: bits & 4 != 0 }
    }
}

/// Sockets are level-triggered, so a message costs one read, with no second read to reach `EAGAIN`.
pub(super) struct Link {
    pub(super) socket: TcpStream,
    pub(super) outbox: Outbox,
    pub(super) token: Token,
    registered: Option<(Token, EventFlags)>,
}

impl Link {
    pub(super) fn new(socket: TcpStream, token: Token) -> Self {
        Self { socket, outbox: Outbox::default(), token, registered: None }
    }

    /// Returns the bytes that have arrived, which may be empty, or `None` at the end of the stream.
    pub(super) fn read<'a>(&mut self, scratch: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        match self.socket.read(scratch) {
            Ok(0) => Ok(None),
            Ok(count) => Ok(Some(&scratch[..count])),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Some(&[])),
            Err(error) => Err(error),
        }
    }

    /// Sends what it can, then registers for `interest`, and also for writing if anything is unsent.
    pub(super) fn flush(&mut self, poller: &OwnedFd, mut interest: EventFlags) -> io::Result<()> {
        self.outbox.flush(&self.socket)?;
        interest.set(EventFlags::OUT, !self.outbox.is_empty());
        let wanted = (self.token, interest);
        match self.registered.replace(wanted) {
            None => epoll::add(poller, &self.socket, self.token.into(), interest)?,
            Some(old) if old == wanted => {}
            Some(_) => epoll::modify(poller, &self.socket, self.token.into(), interest)?,
        }
        Ok(())
    }

    /// Closes the socket with RST.
    pub(super) fn reset(self) {
        let _ = SockRef::from(&self.socket).set_linger(Some(Duration::ZERO));
    }
}
