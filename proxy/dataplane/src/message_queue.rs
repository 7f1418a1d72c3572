//! The queue that carries messages to and from worker threads.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};
use rustix::event::{EventfdFlags, eventfd};

/// A bounded queue between threads, with an eventfd that wakes the receiver.
///
/// A worker can send and receive on it without waiting and without taking a lock.
pub(crate) struct MessageQueue<T> {
    sender: Sender<T>,
    receiver: Receiver<T>,
    waker: Arc<OwnedFd>,
}

impl<T> MessageQueue<T> {
    pub(crate) fn new(capacity: usize) -> io::Result<Self> {
        let (sender, receiver) = bounded(capacity);
        let waker = Arc::new(eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?);
        Ok(Self { sender, receiver, waker })
    }

    /// Returns the eventfd, which is readable while messages may be waiting.
    pub(crate) fn waker(&self) -> Arc<OwnedFd> {
        Arc::clone(&self.waker)
    }

    /// Clears the eventfd and returns the messages that are waiting now. A later message makes
    /// the eventfd readable again.
    pub(crate) fn receive_all(&self) -> impl Iterator<Item = T> {
        let _ = rustix::io::read(&self.waker, &mut [0; 8]);
        self.drain()
    }

    /// Returns the messages that are waiting now. It leaves the eventfd alone, so a thread other
    /// than the usual receiver can call it without swallowing that one's wake-up.
    pub(crate) fn drain(&self) -> impl Iterator<Item = T> {
        self.receiver.try_iter().take(self.receiver.len())
    }

    pub(crate) fn len(&self) -> usize {
        self.receiver.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    /// Queues a message and wakes the receiver. Returns the message if the queue is full.
    pub(crate) fn try_send(&self, message: T) -> Result<(), T> {
        self.sender.try_send(message).map_err(|full| full.into_inner())?;
        self.wake();
        Ok(())
    }

    pub(crate) fn wake(&self) {
        // The write fails only if the eventfd's counter is at its maximum, when it is readable.
        let _ = rustix::io::write(&self.waker, &1_u64.to_ne_bytes());
    }

    /// Waits for a message until `deadline`. Workers must not call this, because they must never
    /// block.
    pub(crate) fn receive_by(&self, deadline: Instant) -> Option<T> {
        self.receiver.recv_deadline(deadline).ok()
    }
}
