//! The io_uring driver.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::PollFlags;
use rustix::io::Errno;
use slab::Slab;

use super::interface::{Descriptor, Driver, Event, Interest, Owner, PollMode, Socket};
use super::send_batch::SendBatch;
use super::uring_entry::{Entry, Input, Side, decode_key};
use crate::counters::WorkerCounters;
use crate::settings::WorkerSizes;
use crate::sys::{Completion, Ring};

pub(crate) struct Uring {
    ring: Ring,
    /// An entry stays until its last completion, so only a missed cancellation's index can be stale.
    entries: Slab<Entry>,
    /// The entries whose receive found no buffer, oldest first. An index may be stale.
    single_awaiting_buffer: VecDeque<usize>,
    multishot_awaiting_buffer: VecDeque<usize>,
    /// The entry that last received in this turn, and how many bytes it has received in a row.
    burst: (usize, usize),
    /// This is empty between turns, so no send is in flight when connections are evicted or exported.
    sends: SendBatch,
    /// A completion that was taken off the ring, and has to wait for the results of `sends`.
    held: Option<Completion>,
    is_suspended: bool,
    /// For each entry, the number of the call that last armed its input. The numbers may wrap,
    /// which costs only time.
    arm_numbers: Vec<u32>,
    last_arm_number: u32,
}

impl Driver for Uring {
    const NAME: &'static str = "uring";
    const HAS_MULTISHOT: bool = true;

    fn new(sizes: WorkerSizes) -> io::Result<Self> {
        Ok(Self {
            ring: Ring::new(sizes)?,
            entries: Slab::new(),
            single_awaiting_buffer: VecDeque::new(),
            multishot_awaiting_buffer: VecDeque::new(),
            burst: (0, 0),
            sends: SendBatch::new(sizes.ring_entries)?,
            held: None,
            is_suspended: false,
            arm_numbers: Vec::new(),
            last_arm_number: 0,
        })
    }

    fn add(&mut self, fd: Descriptor, owner: Owner) -> Socket {
        let index = self.entries.insert(Entry::new(fd, owner));
        if index == self.arm_numbers.len() {
            self.arm_numbers.push(0);
        }
        Socket::new(index)
    }

    fn set_owner(&mut self, socket: &Socket, owner: Owner) {
        self.entries[socket.index()].owner = owner;
    }

    fn fd(&self, socket: &Socket) -> BorrowedFd<'_> {
        self.entries[socket.index()].fd.as_fd()
    }

    fn arm(&mut self, socket: &Socket, interest: Interest) {
        self.arm_entry(socket.index(), interest);
    }

    fn disarm_input(&mut self, socket: &Socket) {
        let entry = &mut self.entries[socket.index()];
        entry.wanted = None;
        entry.update_input(socket.index(), &mut self.ring);
    }

    fn queue_send(&mut self, source: &Socket, sink: &Socket) -> bool {
        self.sends.queue(source.index(), sink.index(), self.ring.received())
    }

    fn close(&mut self, socket: Socket) {
        self.sends.forget(socket.index());
        let entry = &mut self.entries[socket.index()];
        entry.is_closing = true;
        entry.cancel_all(socket.index(), &mut self.ring);
        self.remove_if_finished(socket.index());
    }

    fn suspend_connections(&mut self) {
        self.is_suspended = true;
        // The kernel finds an operation in one of at most 256 lists, which have the newest first.
        // Cancelling in that order finds each at once, however many connections there are.
        let connections = self.entries.iter().filter(|(_, entry)| entry.owner.is_connection());
        let mut order: Vec<_> =
            connections.map(|(index, _)| (self.arm_numbers[index], index)).collect();
        order.sort_unstable();
        for (_, index) in order.into_iter().rev() {
            self.entries[index].cancel_all(index, &mut self.ring);
        }
    }

    fn resume_connections(&mut self) {
        self.is_suspended = false;
    }

    fn is_quiescent(&self) -> bool {
        let is_busy = |entry: &Entry| {
            entry.is_closing || (entry.owner.is_connection() && entry.has_any_in_flight())
        };
        !self.entries.iter().any(|(_, entry)| is_busy(entry))
    }

    fn take(&mut self, socket: Socket) -> OwnedFd {
        let entry = self.entries.remove(socket.index());
        assert!(!entry.has_any_in_flight());
        entry.fd.into_owned()
    }

    fn poll(&mut self, mode: PollMode) -> io::Result<()> {
        self.restart_receives();
        self.burst = (0, 0);
        let may_sleep = mode == PollMode::Wait && !self.is_any_awaiting_buffer();
        self.ring.submit_and_wait(if may_sleep { 1 } else { 0 })
    }

    fn try_poll(&mut self) -> io::Result<bool> {
        if self.is_any_awaiting_buffer() || self.ring.has_work_for_kernel() {
            self.poll(PollMode::NoWait)?;
        }
        Ok(self.ring.has_completions())
    }

    fn next_event(&mut self, counters: &WorkerCounters) -> Option<(Owner, Event)> {
        // This loop ends, because the completion queue fills only during `poll`.
        loop {
            if let Some((source, event)) = self.sends.next_unfinished() {
                return Some((self.entries[source].owner, event));
            }
            let Some(completion) = self.held.take().or_else(|| self.ring.next_completion()) else {
                if self.sends.is_empty() {
                    return None;
                }
                self.send_batch(counters);
                continue;
            };
            let (index, side) = decode_key(completion.key);
            if completion.is_missed_cancel {
                if let Some(entry) = self.entries.get(index) {
                    entry.cancel_again(index, side, &mut self.ring);
                }
                continue;
            }
            if self.sends.must_flush_before(index, !self.ring.received().is_empty()) {
                self.held = Some(completion);
                self.send_batch(counters);
                continue;
            }
            counters.completions.add(1);
            if let Some(event) = self.on_completion(completion, counters) {
                return Some(event);
            }
        }
    }

    fn received(&self) -> &[u8] {
        self.sends.unsent().unwrap_or_else(|| self.ring.received())
    }

    fn burst_bytes(&self) -> usize {
        self.burst.1
    }

    fn buffers_lent(&self) -> usize {
        self.ring.buffers_lent()
    }
}

impl Uring {
    fn arm_entry(&mut self, index: usize, interest: Interest) {
        let entry = &mut self.entries[index];
        if self.is_suspended && entry.owner.is_connection() {
            return;
        }
        if interest.is_input() {
            self.last_arm_number = self.last_arm_number.wrapping_add(1);
            self.arm_numbers[index] = self.last_arm_number;
            entry.wanted = Some(interest);
            entry.update_input(index, &mut self.ring);
        } else {
            entry.start_output(index, interest, &mut self.ring);
        }
    }

    fn send_batch(&mut self, counters: &WorkerCounters) {
        let entries = &self.entries;
        self.sends.send(|index| entries[index].fd.as_fd(), counters);
    }

    fn remove_if_finished(&mut self, index: usize) {
        if !self.entries[index].has_any_in_flight() {
            self.entries.remove(index);
        }
    }

    fn is_any_awaiting_buffer(&self) -> bool {
        !self.single_awaiting_buffer.is_empty() || !self.multishot_awaiting_buffer.is_empty()
    }

    /// Starts as many of the receives that await a buffer as there are buffers. If all were started,
    /// most would fail again, and each turn would cost time for every one. A completion that the
    /// kernel has held back still has its buffer, so a receive may have to wait once more.
    fn restart_receives(&mut self) {
        let Self { ring, entries, single_awaiting_buffer, multishot_awaiting_buffer, .. } = self;
        restart(
            single_awaiting_buffer,
            Interest::Receive,
            ring.single_buffer_count(),
            entries,
            ring,
        );
        if !multishot_awaiting_buffer.is_empty() {
            let count = ring.grow_multishot_buffers();
            restart(multishot_awaiting_buffer, Interest::ReceiveMany, count, entries, ring);
        }
    }

    /// Returns `None` if the completion is of no concern to the worker.
    fn on_completion(
        &mut self,
        completion: Completion,
        counters: &WorkerCounters,
    ) -> Option<(Owner, Event)> {
        let (index, side) = decode_key(completion.key);
        let entry = &mut self.entries[index];
        let owner = entry.owner;
        let interest = entry.in_flight(side).expect("a completion belongs to an operation");
        if !completion.is_still_armed {
            match side {
                Side::Input => entry.input = Input::Idle,
                Side::Output => entry.output = None,
            }
        }
        if entry.is_closing {
            self.remove_if_finished(index);
            return completion.accepted.map(|client| (owner, Event::Accepted(client)));
        }
        let event = match side {
            Side::Input => self.on_input(index, interest, completion, counters),
            Side::Output => self.on_output(index, interest, &completion),
        };
        Some((owner, event?))
    }

    fn on_input(
        &mut self,
        index: usize,
        interest: Interest,
        completion: Completion,
        counters: &WorkerCounters,
    ) -> Option<Event> {
        let entry = &mut self.entries[index];
        let is_wanted = entry.wanted == Some(interest);
        let event = match (interest, completion.result) {
            (_, Err(errno)) if is_interruption(errno) => None,
            (Interest::Receive | Interest::ReceiveMany, Err(Errno::NOBUFS)) => {
                counters.buffer_shortages.add(1);
                entry.input = Input::AwaitingBuffer(interest);
                if interest == Interest::Receive {
                    self.single_awaiting_buffer.push_back(index);
                } else {
                    self.multishot_awaiting_buffer.push_back(index);
                }
                None
            }
            (_, Err(errno)) => Some(Event::Failed(errno)),
            (Interest::Accept | Interest::AcceptOnce, Ok(_)) => {
                completion.accepted.map(Event::Accepted)
            }
            (Interest::Receive | Interest::ReceiveMany, Ok(len)) => {
                if interest == Interest::ReceiveMany {
                    counters.multishot_receives.add(1);
                }
                let earlier = if self.burst.0 == index { self.burst.1 } else { 0 };
                self.burst = (index, earlier + len as usize);
                Some(Event::Received)
            }
            (_, Ok(_)) if is_wanted => Some(Event::Readable),
            (_, Ok(_)) => None,
        };
        // `Accept` stays armed. It is started again if the kernel has ended it, which happens
        // when the completion queue overflows.
        let stays_armed =
            matches!((interest, &event), (_, None) | (Interest::Accept, Some(Event::Accepted(_))));
        if !stays_armed && !completion.is_still_armed {
            entry.wanted = None;
        }
        entry.update_input(index, &mut self.ring);
        event
    }

    fn on_output(
        &mut self,
        index: usize,
        interest: Interest,
        completion: &Completion,
    ) -> Option<Event> {
        let event = match completion.result {
            Err(errno) if is_interruption(errno) => None,
            Err(errno) => return Some(Event::Failed(errno)),
            Ok(mask) if mask & u32::from(PollFlags::ERR.bits()) != 0 => Some(Event::ErrorPending),
            Ok(_) => Some(Event::Writable),
        };
        let stays_armed = event.is_none() || interest == Interest::StateChanges;
        if stays_armed && !completion.is_still_armed {
            self.arm_entry(index, interest);
        }
        event
    }
}

/// Starts the oldest `count` of the receives in `awaiting_buffer`.
fn restart(
    awaiting_buffer: &mut VecDeque<usize>,
    interest: Interest,
    count: usize,
    entries: &mut Slab<Entry>,
    ring: &mut Ring,
) {
    let mut started = 0;
    while started < count
        && let Some(index) = awaiting_buffer.pop_front()
    {
        if entries.get_mut(index).is_some_and(|entry| entry.restart_receive(index, interest, ring))
        {
            started += 1;
        }
    }
}

/// Returns whether an operation ended for a reason that says nothing about its socket. It was
/// cancelled, or the kernel abandoned a poll that it kept waking in vain.
fn is_interruption(errno: Errno) -> bool {
    matches!(errno, Errno::AGAIN | Errno::INTR | Errno::CANCELED)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::sys::Operation;

    #[test]
    fn a_cancellation_that_misses_is_repeated() {
        let mut driver = Uring::new(WorkerSizes::default()).unwrap();
        let (stream, _peer) = UnixStream::pair().unwrap();
        let socket = driver.add(Descriptor::Owned(stream.into()), Owner::Timer);
        driver.arm(&socket, Interest::Readable);
        // This cancellation has the target's key, and misses because it names another operation.
        driver.ring.cancel(0, Operation::Accept);
        let entry = &mut driver.entries[socket.index()];
        (entry.input, entry.is_closing) = (Input::Cancelling(Interest::Readable), true);

        for _ in 0..3 {
            driver.poll(PollMode::NoWait).unwrap();
            assert!(driver.next_event(&WorkerCounters::default()).is_none());
        }

        assert!(driver.entries.is_empty());
    }
}
