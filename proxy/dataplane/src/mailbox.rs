//! A bounded queue between threads on which a sender never waits and never takes a lock.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};
use rustix::event::{EventfdFlags, eventfd};

pub struct Mailbox<T> {
    sender: Sender<T>,
    receiver: Receiver<T>,
    bell: Arc<OwnedFd>,
}

impl<T> Mailbox<T> {
    pub(super) fn new(capacity: usize) -> io::Result<Self> {
        let (sender, receiver) = bounded(capacity);
        let bell = Arc::new(eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?);
        Ok(Self { sender, receiver, bell })
    }

    /// Gives the message back if the mailbox is full.
    pub(super) fn post(&self, message: T) -> Result<(), T> {
        self.sender.try_send(message).map_err(|full| full.into_inner())?;
        self.ring();
        Ok(())
    }

    pub(super) fn ring(&self) {
        // Fails only if the counter is at its maximum, and then the bell is ringing anyway.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }

    /// Readable while there may be mail.
    pub fn waker(&self) -> Arc<OwnedFd> {
        Arc::clone(&self.bell)
    }

    /// Silences the bell and returns what is waiting. Anything later rings it again.
    pub fn collect(&self) -> impl Iterator<Item = T> {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        self.drain()
    }

    /// Leaves the bell to its owner.
    pub(super) fn drain(&self) -> impl Iterator<Item = T> {
        self.receiver.try_iter().take(self.receiver.len())
    }

    /// Not for workers, which must never wait.
    pub(super) fn wait(&self) -> T {
        self.receiver.recv().expect("the mailbox holds a sender")
    }

    /// Not for workers, which must never wait.
    pub(super) fn post_patiently(&self, message: T) {
        let _ = self.sender.send(message);
        self.ring();
    }
}
