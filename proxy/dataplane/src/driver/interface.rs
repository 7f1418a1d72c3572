//! The [`Driver`] trait, and the types in which a worker and its driver talk.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;

use crate::counters::WorkerCounters;
use crate::settings::WorkerSizes;
use crate::socket;
use crate::table::Slot;

/// Turns sockets into events.
///
/// A driver owns its sockets. That lets it promise what the rest of the worker relies on: no event
/// arrives for a socket after `close`, and no descriptor number is reused while the kernel still
/// refers to it.
pub(crate) trait Driver: Sized {
    /// The driver's name in logs, in metrics and in the status.
    const NAME: &'static str;
    /// Whether `Interest::ReceiveMany` may be armed.
    const HAS_MULTISHOT: bool;

    fn new(sizes: WorkerSizes) -> io::Result<Self>;

    /// Takes over a descriptor. It yields no event until something is armed on it.
    fn add(&mut self, fd: Descriptor, owner: Owner) -> Socket;

    /// Sends the socket's later events to another owner.
    fn set_owner(&mut self, socket: &Socket, owner: Owner);

    fn fd(&self, socket: &Socket) -> BorrowedFd<'_>;

    /// Asks for the events that `interest` describes.
    fn arm(&mut self, socket: &Socket, interest: Interest);

    /// Withdraws the socket's input interest. A receive that is in flight may still yield events
    /// until the kernel has ended it, which is usually in the next turn and can be later.
    fn disarm_input(&mut self, socket: &Socket);

    /// Offers the bytes of the present `Event::Received` on `source` for sending to `sink`. Returns
    /// false if the caller must send them itself, in which case none of `source`'s are queued.
    ///
    /// The driver sends them later in this turn, and before any event of `source` other than more
    /// bytes. `source` gets `SendShort` or `SendFailed` unless all were sent.
    fn queue_send(&mut self, source: &Socket, sink: &Socket) -> bool;

    /// Cancels what is armed, and closes the socket once the kernel no longer refers to it.
    fn close(&mut self, socket: Socket);

    /// Sends a RST at once, whatever is armed, and then closes the socket.
    fn reset(&mut self, socket: Socket) {
        socket::send_reset(self.fd(&socket));
        self.close(socket);
    }

    /// Stops all I/O on legs and dial attempts, so that they can be exported. What is armed on them
    /// is cancelled, and arming them has no effect.
    fn suspend_connections(&mut self);

    /// Ends the suspension. It does not arm again what was cancelled.
    fn resume_connections(&mut self);

    /// Returns whether the kernel has no operation in flight on any leg, dial attempt or closed
    /// socket.
    fn is_quiescent(&self) -> bool;

    /// Gives a leg's descriptor back, still open. The driver must be suspended and quiescent.
    fn take(&mut self, socket: Socket) -> OwnedFd;

    /// Collects the events for one turn.
    fn poll(&mut self, mode: PollMode) -> io::Result<()>;

    /// Collects the events for one turn if there are any, without waiting, and returns whether there
    /// may be. It is cheap enough to call in a loop.
    fn try_poll(&mut self) -> io::Result<bool>;

    /// Returns the next event of this turn, or `None` if there are no more.
    fn next_event(&mut self, counters: &WorkerCounters) -> Option<(Owner, Event)>;

    /// Returns the bytes of the present event if it is `Received` or `SendShort`, and no bytes
    /// otherwise.
    fn received(&self) -> &[u8];

    /// Returns the bytes of the present `Event::Received`, plus those that the same socket has
    /// yielded directly before it in this turn.
    fn burst_bytes(&self) -> usize;

    /// Returns the number of receive buffers that hold an event's bytes.
    fn buffers_lent(&self) -> usize;
}

/// Whether [`Driver::poll`] sleeps when no event is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PollMode {
    Wait,
    NoWait,
}

/// The handle of a socket, or of another descriptor, that a driver owns. It cannot be copied, so it
/// cannot be used after `close`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Socket(u32);

impl Socket {
    pub(super) fn new(index: usize) -> Self {
        Self(index as u32)
    }

    pub(super) fn index(&self) -> usize {
        self.0 as usize
    }
}

pub(crate) enum Descriptor {
    Owned(OwnedFd),
    /// Other threads hold the descriptor too. It is a listener, or the waker of a message queue.
    Shared(Arc<OwnedFd>),
}

impl Descriptor {
    pub(super) fn into_owned(self) -> OwnedFd {
        let Self::Owned(fd) = self else { unreachable!("a connection's sockets are not shared") };
        fd
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Owned(fd) => fd.as_fd(),
            Self::Shared(fd) => fd.as_fd(),
        }
    }
}

/// What a socket is for. It comes back with each event, and tells the worker where to route it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Inbox,
    Timer,
    /// The socket is the one at `index` among the service's listeners.
    Listener {
        service: u32,
        index: u16,
    },
    /// The descriptor is readable while any listener has a client waiting.
    Backlog,
    /// The socket is that of the attempt at `index` in the dial in `slot`.
    Attempt {
        slot: Slot,
        index: u8,
    },
    Leg {
        slot: Slot,
        leg: Leg,
    },
    /// The socket's connection was evicted, so its events are ignored until it is closed.
    PendingClose,
}

impl Owner {
    pub(super) fn is_connection(self) -> bool {
        matches!(self, Self::Attempt { .. } | Self::Leg { .. })
    }
}

/// One of a connection's two sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leg {
    Client,
    Backend,
}

impl Leg {
    pub(crate) fn other(self) -> Self {
        match self {
            Self::Client => Self::Backend,
            Self::Backend => Self::Client,
        }
    }
}

/// What to wait for. A socket may have one output interest (`Connected` or `StateChanges`) and one
/// input interest (any other) armed at a time. Arming an input interest replaces the previous one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    /// Yields `Accepted` for each client until a `Failed`, after which the socket must be closed.
    Accept,
    /// Like `Accept`, but the socket must be closed in the turn of its first `Accepted`. Unlike
    /// `Accept`, it does not hold up other workers' accepts while this worker is not running.
    AcceptOnce,
    /// Yields one `Received` or `Failed`.
    Receive,
    /// Yields `Received` for each message, and is cheaper than a `Receive` for each. It may end at
    /// any event, so it must be armed again after each, which costs nothing if it has not ended.
    ///
    /// Many kernels miss a RST that arrives together with bytes. So `StateChanges` must be armed
    /// too, and after its `ErrorPending` the socket must be read with `Receive`.
    ReceiveMany,
    /// Yields one `Readable`.
    Readable,
    /// Yields one `Writable` or `ErrorPending` when a connect ends.
    Connected,
    /// Yields `Writable` or `ErrorPending` for the present state and at each change, until the
    /// socket is closed. It is edge-triggered, because io_uring ends a plain poll at once on any
    /// socket that has received a FIN.
    StateChanges,
}

impl Interest {
    pub(super) fn is_input(self) -> bool {
        !matches!(self, Self::Connected | Self::StateChanges)
    }
}

#[derive(Debug)]
pub(crate) enum Event {
    /// A client was accepted. This alone can arrive after `close`, so that no client is dropped.
    Accepted(OwnedFd),
    /// The bytes are in [`Driver::received`], which is empty at the end of the stream.
    Received,
    /// The sink did not take all that was queued from this socket. [`Driver::received`] has the rest.
    SendShort,
    /// Sending what was queued from this socket failed, with an error that was pending on the sink.
    SendFailed(Errno),
    Readable,
    /// The socket may have room. A write can still find it full.
    Writable,
    /// The socket has an error, which the next call on it will return.
    ErrorPending,
    /// The operation failed with this error, which is no longer pending on the socket.
    Failed(Errno),
}
