//! The io_uring driver.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::PollFlags;
use rustix::io::Errno;
use slab::Slab;

use super::interface::{
    BUFFER_BYTES, Descriptor, Driver, Event, Interest, Owner, PollMode, Socket,
};
use crate::settings::WorkerSizes;
use crate::sys::{Completion, Operation, Ring};

const INPUT_SIDE: usize = 0;
const OUTPUT_SIDE: usize = 1;

pub(crate) struct Uring {
    ring: Ring,
    /// An entry stays until its last completion, so a completion's index is never stale.
    entries: Slab<Entry>,
    is_suspended: bool,
}

struct Entry {
    fd: Descriptor,
    owner: Owner,
    /// The operations in flight, at `INPUT_SIDE` and `OUTPUT_SIDE`.
    armed: [Option<Interest>; 2],
    /// Whether the worker has closed the socket, which stays open until nothing is in flight.
    is_closing: bool,
}

impl Driver for Uring {
    const NAME: &'static str = "uring";

    fn new(sizes: WorkerSizes) -> io::Result<Self> {
        let ring = Ring::new(sizes.ring_entries, sizes.buffers, BUFFER_BYTES)?;
        Ok(Self { ring, entries: Slab::new(), is_suspended: false })
    }

    fn add(&mut self, fd: Descriptor, owner: Owner) -> Socket {
        Socket::new(self.entries.insert(Entry { fd, owner, armed: [None; 2], is_closing: false }))
    }

    fn set_owner(&mut self, socket: &Socket, owner: Owner) {
        self.entries[socket.index()].owner = owner;
    }

    fn fd(&self, socket: &Socket) -> BorrowedFd<'_> {
        self.entries[socket.index()].fd.as_fd()
    }

    fn arm(&mut self, socket: &Socket, interest: Interest) {
        self.start(socket.index(), interest, operation(interest));
    }

    fn close(&mut self, socket: Socket) {
        let entry = &mut self.entries[socket.index()];
        entry.is_closing = true;
        entry.cancel(socket.index(), &mut self.ring);
        self.remove_if_unarmed(socket.index());
    }

    fn suspend_connections(&mut self) {
        self.is_suspended = true;
        for (index, entry) in &self.entries {
            if entry.owner.is_connection() {
                entry.cancel(index, &mut self.ring);
            }
        }
    }

    fn resume_connections(&mut self) {
        self.is_suspended = false;
    }

    fn is_quiescent(&self) -> bool {
        let is_busy =
            |entry: &Entry| entry.is_closing || (entry.owner.is_connection() && entry.is_armed());
        !self.entries.iter().any(|(_, entry)| is_busy(entry))
    }

    fn take(&mut self, socket: Socket) -> OwnedFd {
        let entry = self.entries.remove(socket.index());
        assert_eq!(entry.armed, [None; 2]);
        entry.fd.into_owned()
    }

    fn poll(&mut self, mode: PollMode) -> io::Result<()> {
        match mode {
            PollMode::Wait => self.ring.submit_and_wait(1),
            PollMode::NoWait => self.ring.submit_and_wait(0),
        }
    }

    fn next_event(&mut self) -> Option<(Owner, Event)> {
        // This loop ends, because the completion queue fills only during `poll`.
        loop {
            let completion = self.ring.next_completion()?;
            if let Some(event) = self.on_completion(completion) {
                return Some(event);
            }
        }
    }

    fn received(&self) -> &[u8] {
        self.ring.received()
    }

    fn buffers_lent(&self) -> usize {
        self.ring.buffers_lent()
    }
}

impl Uring {
    fn start(&mut self, index: usize, interest: Interest, operation: Operation) {
        let entry = &mut self.entries[index];
        if self.is_suspended && entry.owner.is_connection() {
            return;
        }
        let earlier = entry.armed[side(interest)].replace(interest);
        debug_assert_eq!(earlier, None);
        self.ring.start(encode_key(index, interest), entry.fd.as_fd(), operation);
    }

    fn remove_if_unarmed(&mut self, index: usize) {
        if !self.entries[index].is_armed() {
            self.entries.remove(index);
        }
    }

    /// Returns `None` if the completion is of no concern to the worker.
    fn on_completion(&mut self, completion: Completion) -> Option<(Owner, Event)> {
        let Completion { key, result, accepted, is_still_armed } = completion;
        let (index, side) = decode_key(key);
        let entry = &mut self.entries[index];
        let owner = entry.owner;
        let interest = entry.armed[side].expect("a completion belongs to an armed operation");
        if !is_still_armed {
            entry.armed[side] = None;
        }
        if entry.is_closing {
            self.remove_if_unarmed(index);
            return accepted.map(|client| (owner, Event::Accepted(client)));
        }
        // The kernel ends a multishot operation when the completion queue overflows.
        let is_multishot = matches!(interest, Interest::Accept | Interest::StateChanges);
        if is_multishot && !is_still_armed && result.is_ok() {
            self.start(index, interest, operation(interest));
        }
        let event = match (interest, result) {
            // The buffers ran out. All are back before the next submission, and the retry takes
            // one ahead of the ordinary receives, so that this socket cannot starve.
            (Interest::Receive, Err(Errno::NOBUFS)) => {
                self.start(index, interest, Operation::ReceiveFirst);
                return None;
            }
            // The kernel abandons a poll that it keeps waking in vain, although the socket is fine.
            // A suspension's cancellations end here too, and `start` then does nothing.
            (_, Err(Errno::AGAIN | Errno::INTR | Errno::CANCELED)) if !is_still_armed => {
                self.start(index, interest, operation(interest));
                return None;
            }
            (_, Err(errno)) => Event::Failed(errno),
            (Interest::Accept | Interest::AcceptOnce, Ok(_)) => Event::Accepted(accepted?),
            (Interest::Receive, Ok(_)) => Event::Received,
            (Interest::Readable, Ok(_)) => Event::Readable,
            (Interest::Connected | Interest::StateChanges, Ok(mask)) => {
                let has_error = mask & u32::from(PollFlags::ERR.bits()) != 0;
                if has_error { Event::ErrorPending } else { Event::Writable }
            }
        };
        Some((owner, event))
    }
}

impl Entry {
    fn is_armed(&self) -> bool {
        self.armed != [None; 2]
    }

    fn cancel(&self, index: usize, ring: &mut Ring) {
        for interest in self.armed.into_iter().flatten() {
            ring.cancel(encode_key(index, interest), operation(interest));
        }
    }
}

fn side(interest: Interest) -> usize {
    match interest {
        Interest::Accept | Interest::AcceptOnce | Interest::Receive | Interest::Readable => {
            INPUT_SIDE
        }
        Interest::Connected | Interest::StateChanges => OUTPUT_SIDE,
    }
}

/// An operation's key is its entry's index, followed by one bit for its side.
fn encode_key(index: usize, interest: Interest) -> u64 {
    ((index << 1) | side(interest)) as u64
}

/// Returns the entry's index and the side.
fn decode_key(key: u64) -> (usize, usize) {
    ((key >> 1) as usize, (key & 1) as usize)
}

fn operation(interest: Interest) -> Operation {
    match interest {
        Interest::Accept => Operation::Accept,
        Interest::AcceptOnce => Operation::AcceptOnce,
        Interest::Receive => Operation::Receive,
        Interest::Readable => Operation::PollOnce(PollFlags::IN),
        Interest::Connected => Operation::PollOnce(PollFlags::OUT),
        Interest::StateChanges => Operation::PollEdges(PollFlags::OUT),
    }
}
