//! The messages that the io_uring driver has been given to send in the present turn.
//!
//! A direction has at most one send in a batch. Two could reorder its bytes, if the first was short
//! and room appeared before the second. The bytes are copied in, which costs far less than their
//! send and frees the receive buffer at once.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::{SendFlags, send};

use super::interface::Event;
use crate::counters::WorkerCounters;
use crate::sys::{BUFFER_BYTES, SendRing};

/// The most sends in one system call. The first message of a batch waits for the last to be read.
const SENDS_PER_BATCH: u32 = 64;
const BATCH_BYTES: usize = 128 * 1024;
/// From this size on, a message is not worth copying, and the relay sends it by itself.
const DIRECT_SEND_BYTES: usize = 16 * 1024;

pub(super) struct SendBatch {
    ring: SendRing,
    capacity: usize,
    queued: Vec<QueuedSend>,
    results: Vec<Result<u32, Errno>>,
    /// The sends of the last batch that were short or failed, and have yet to be reported.
    unfinished: Vec<(QueuedSend, Event)>,
    /// The bytes that were left by the short send that was last reported.
    unsent: Range<usize>,
}

struct QueuedSend {
    /// The index of the socket that the bytes came from.
    source: usize,
    sink: usize,
    bytes: Range<usize>,
}

impl SendBatch {
    pub(super) fn new(ring_entries: u32) -> io::Result<Self> {
        let entries = ring_entries.min(SENDS_PER_BATCH);
        let capacity = entries as usize;
        Ok(Self {
            ring: SendRing::new(entries, BATCH_BYTES)?,
            capacity,
            queued: Vec::with_capacity(capacity),
            results: Vec::with_capacity(capacity),
            unfinished: Vec::with_capacity(capacity),
            unsent: 0..0,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }

    /// Returns whether the batch must be sent before the worker sees an event of the socket
    /// `source`. A FIN or an error must not overtake the socket's bytes, and more bytes must fit.
    pub(super) fn must_flush_before(&self, source: usize, has_bytes: bool) -> bool {
        let is_full = self.queued.len() == self.capacity || self.ring.room() < BUFFER_BYTES;
        match self.queued.iter().position(|send| send.source == source) {
            _ if is_full => true,
            Some(position) => !has_bytes || position + 1 < self.queued.len(),
            None => false,
        }
    }

    /// Adds bytes to the batch, unless the caller had better send them. `must_flush_before` must have
    /// been obeyed for the event that brought them.
    pub(super) fn queue(&mut self, source: usize, sink: usize, bytes: &[u8]) -> bool {
        if let Some(last) = self.queued.last_mut()
            && last.source == source
        {
            let stored = self.ring.store(bytes);
            assert_eq!(last.bytes.end, stored.start);
            last.bytes.end = stored.end;
            return true;
        }
        if bytes.len() >= DIRECT_SEND_BYTES {
            return false;
        }
        self.queued.push(QueuedSend { source, sink, bytes: self.ring.store(bytes) });
        true
    }

    /// Drops the bytes from and to a socket that is being closed.
    pub(super) fn forget(&mut self, socket: usize) {
        let is_unrelated = |send: &QueuedSend| send.source != socket && send.sink != socket;
        // The send stays in the batch with no bytes, so that the one before it is not taken for
        // the last and extended over those bytes.
        for send in self.queued.iter_mut().filter(|send| !is_unrelated(send)) {
            *send = QueuedSend { source: usize::MAX, sink: usize::MAX, bytes: 0..0 };
        }
        self.unfinished.retain(|(send, _)| is_unrelated(send));
    }

    /// Sends the batch. The caller must then call `next_unfinished` until it returns `None`, before
    /// it queues anything more.
    pub(super) fn send<'a>(
        &mut self,
        fd_of: impl Fn(usize) -> BorrowedFd<'a>,
        counters: &WorkerCounters,
    ) {
        self.queued.retain(|send| !send.bytes.is_empty());
        if let [only] = self.queued.as_slice() {
            // The plain system call is cheaper for one message.
            let bytes = self.ring.bytes(only.bytes.clone());
            let result = send(fd_of(only.sink), bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
            self.results.push(result.map(|sent| sent as u32));
        } else if !self.queued.is_empty() {
            let sends = self.queued.iter().map(|send| (fd_of(send.sink), send.bytes.clone()));
            // A worker without its driver can serve nobody, and the panic ends the process.
            self.ring.send_all(sends, &mut self.results).expect("submitting sends failed");
            counters.send_batches.add(1);
            counters.batched_sends.add(self.queued.len());
        }
        for (mut send, result) in self.queued.drain(..).zip(self.results.drain(..)) {
            let event = match result {
                Ok(sent) if sent as usize == send.bytes.len() => continue,
                Ok(sent) => {
                    send.bytes.start += sent as usize;
                    Event::SendShort
                }
                Err(Errno::AGAIN | Errno::INTR) => Event::SendShort,
                Err(errno) => Event::SendFailed(errno),
            };
            self.unfinished.push((send, event));
        }
        self.ring.rewind();
    }

    /// Returns the source of a send that did not finish, and the event that says so.
    pub(super) fn next_unfinished(&mut self) -> Option<(usize, Event)> {
        self.unsent = 0..0;
        let (send, event) = self.unfinished.pop()?;
        self.unsent = send.bytes;
        Some((send.source, event))
    }

    /// Returns the bytes that the last `next_unfinished` is about, if it returned a send.
    pub(super) fn unsent(&self) -> Option<&[u8]> {
        if self.unsent.is_empty() { None } else { Some(self.ring.bytes(self.unsent.clone())) }
    }
}
