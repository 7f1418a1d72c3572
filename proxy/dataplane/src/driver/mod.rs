//! The thin layer between the relay and the kernel's two ways of waiting for sockets.
//!
//! A driver owns its sockets. That lets it promise what the rest relies on: no event arrives for a
//! socket after `close`, and no descriptor number is reused while the kernel still refers to it.

mod epoll;
mod uring;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;

pub(super) use epoll::Epoll;
pub(super) use uring::Uring;

use super::WorkerSizes;
use super::table::Slot;

/// A receive that fills a buffer marks its direction as bulk.
pub(super) const BUFFER_BYTES: usize = 32 * 1024;

/// A socket, or another descriptor, that a driver owns.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Socket(u32);

impl Socket {
    fn index(&self) -> usize {
        self.0 as usize
    }
}

pub(super) enum Descriptor {
    Own(OwnedFd),
    /// Also held by other threads: a listener, or a mailbox's bell.
    Shared(Arc<OwnedFd>),
}

impl Descriptor {
    fn into_own(self) -> OwnedFd {
        let Self::Own(fd) = self else { unreachable!("a connection's sockets are not shared") };
        fd
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Own(fd) => fd.as_fd(),
            Self::Shared(fd) => fd.as_fd(),
        }
    }
}

/// Whose events a socket's are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Mailbox,
    Timer,
    Listener {
        service: u32,
    },
    Attempt {
        slot: Slot,
        number: u8,
    },
    Leg {
        slot: Slot,
        leg: Leg,
    },
    /// Its connection has ended, and it is about to be closed.
    Nobody,
}

impl Owner {
    fn is_connection(self) -> bool {
        matches!(self, Self::Attempt { .. } | Self::Leg { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leg {
    Client,
    Backend,
}

impl Leg {
    pub(super) fn other(self) -> Self {
        match self {
            Self::Client => Self::Backend,
            Self::Backend => Self::Client,
        }
    }
}

/// What to wait for. A socket may have one of the first three and one of the last two armed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// `Accepted` for each connection, until a `Failed`, after which it must be closed.
    Accept,
    /// One `Received` or `Failed`.
    Receive,
    /// One `Readable`.
    Readable,
    /// One `Writable` or `Broken`, when a connect ends.
    Connected,
    /// `Writable` or `Broken` now and at each change, until the socket is closed. Edges, because
    /// io_uring would end a plain poll at once on any socket that has received a FIN.
    Changes,
}

#[derive(Debug)]
pub(super) enum Event {
    /// Delivered even after the listener's `close`, so that no client is swallowed.
    Accepted(OwnedFd),
    /// The bytes are in [`Driver::received`]. None means the end of the stream.
    Received,
    Readable,
    /// Perhaps writable.
    Writable,
    /// The socket has an error, which is still pending on it.
    Broken,
    /// The operation failed, and took the socket's error with it.
    Failed(Errno),
}

pub(super) trait Driver: Sized {
    fn new(sizes: WorkerSizes) -> io::Result<Self>;

    fn add(&mut self, fd: Descriptor, owner: Owner) -> Socket;

    fn set_owner(&mut self, socket: &Socket, owner: Owner);

    fn fd(&self, socket: &Socket) -> BorrowedFd<'_>;

    fn arm(&mut self, socket: &Socket, wait: Wait);

    /// Cancels what is armed, and closes the socket once the kernel has let go of it.
    fn close(&mut self, socket: Socket);

    /// While frozen nothing is armed for a connection, and what was is cancelled.
    fn set_frozen(&mut self, frozen: bool);

    /// Whether the kernel has let go of every connection's socket, and of all that was closed.
    fn is_quiet(&self) -> bool;

    /// Gives a connection's socket back. The driver must be frozen and quiet.
    fn take(&mut self, socket: Socket) -> OwnedFd;

    /// Collects events, waiting for one if `block`.
    fn turn(&mut self, block: bool) -> io::Result<()>;

    /// The next event of this turn.
    fn next(&mut self) -> Option<(Owner, Event)>;

    /// The bytes of the last `Received`.
    fn received(&self) -> &[u8];

    fn buffers_lent(&self) -> usize;

    /// Sends a RST now, whatever is armed, and closes.
    fn reset(&mut self, socket: Socket) {
        super::socket::abort(self.fd(&socket));
        self.close(socket);
    }
}
