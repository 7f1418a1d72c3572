//! The io_uring driver.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::PollFlags;
use rustix::io::Errno;
use slab::Slab;

use super::{BUFFER_BYTES, Descriptor, Driver, Event, Owner, Socket, Wait, WorkerSizes};
use crate::sys::{Completion, Operation, Ring};

pub(crate) struct Uring {
    ring: Ring,
    /// An entry stays until its last completion, so a completion's index is never stale.
    entries: Slab<Entry>,
    frozen: bool,
}

struct Entry {
    fd: Descriptor,
    owner: Owner,
    /// What is armed on the input side and on the output side.
    armed: [Option<Wait>; 2],
    closing: bool,
}

impl Driver for Uring {
    fn new(sizes: WorkerSizes) -> io::Result<Self> {
        let ring = Ring::new(sizes.ring_entries, sizes.buffers, BUFFER_BYTES)?;
        Ok(Self { ring, entries: Slab::new(), frozen: false })
    }

    fn add(&mut self, fd: Descriptor, owner: Owner) -> Socket {
        Socket(self.entries.insert(Entry { fd, owner, armed: [None; 2], closing: false }) as u32)
    }

    fn set_owner(&mut self, socket: &Socket, owner: Owner) {
        self.entries[socket.index()].owner = owner;
    }

    fn fd(&self, socket: &Socket) -> BorrowedFd<'_> {
        self.entries[socket.index()].fd.as_fd()
    }

    fn arm(&mut self, socket: &Socket, wait: Wait) {
        self.start(socket.index(), wait, operation(wait));
    }

    fn close(&mut self, socket: Socket) {
        let entry = &mut self.entries[socket.index()];
        entry.closing = true;
        entry.cancel(socket.index(), &mut self.ring);
        self.release_if_done(socket.index());
    }

    fn set_frozen(&mut self, frozen: bool) {
        self.frozen = frozen;
        for (index, entry) in
            self.entries.iter().filter(|(_, entry)| frozen && entry.owner.is_connection())
        {
            entry.cancel(index, &mut self.ring);
        }
    }

    fn is_quiet(&self) -> bool {
        let is_busy = |entry: &Entry| {
            entry.closing || (entry.owner.is_connection() && entry.armed != [None; 2])
        };
        !self.entries.iter().any(|(_, entry)| is_busy(entry))
    }

    fn take(&mut self, socket: Socket) -> OwnedFd {
        let entry = self.entries.remove(socket.index());
        assert_eq!(entry.armed, [None; 2]);
        entry.fd.into_own()
    }

    fn turn(&mut self, block: bool) -> io::Result<()> {
        self.ring.submit(block)
    }

    fn next(&mut self) -> Option<(Owner, Event)> {
        // Bounded by the completion queue, which fills only during `turn`.
        loop {
            let completion = self.ring.next()?;
            if let Some(event) = self.complete(completion) {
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
    fn start(&mut self, index: usize, wait: Wait, operation: Operation) {
        let entry = &mut self.entries[index];
        if self.frozen && entry.owner.is_connection() {
            return;
        }
        let earlier = entry.armed[side(wait)].replace(wait);
        debug_assert_eq!(earlier, None);
        self.ring.start(key(index, wait), entry.fd.as_fd(), operation);
    }

    fn release_if_done(&mut self, index: usize) {
        if self.entries[index].armed == [None; 2] {
            self.entries.remove(index);
        }
    }

    fn complete(&mut self, completion: Completion) -> Option<(Owner, Event)> {
        let Completion { key, result, accepted, more } = completion;
        let (index, side) = ((key >> 1) as usize, (key & 1) as usize);
        let entry = &mut self.entries[index];
        let owner = entry.owner;
        let wait = if more { entry.armed[side] } else { entry.armed[side].take() };
        let wait = wait.expect("a completion belongs to an armed operation");
        if entry.closing {
            self.release_if_done(index);
            return accepted.map(|client| (owner, Event::Accepted(client)));
        }
        // The kernel ends a multishot operation when the completion queue overflows.
        if !more && result.is_ok() && matches!(wait, Wait::Accept | Wait::Changes) {
            self.start(index, wait, operation(wait));
        }
        let event = match (wait, result) {
            // Every buffer is back before the next submission, and this socket is first in line.
            (Wait::Receive, Err(Errno::NOBUFS)) => {
                self.start(index, wait, Operation::ReceiveFirst);
                return None;
            }
            // The kernel gave up on a poll that it kept waking in vain; the socket is fine.
            (_, Err(Errno::AGAIN | Errno::INTR | Errno::CANCELED)) if !more => {
                self.start(index, wait, operation(wait));
                return None;
            }
            (_, Err(errno)) => Event::Failed(errno),
            (Wait::Accept, Ok(_)) => Event::Accepted(accepted?),
            (Wait::Receive, Ok(_)) => Event::Received,
            (Wait::Readable, Ok(_)) => Event::Readable,
            (Wait::Connected | Wait::Changes, Ok(mask)) => {
                let broken = mask & u32::from(PollFlags::ERR.bits()) != 0;
                if broken { Event::Broken } else { Event::Writable }
            }
        };
        Some((owner, event))
    }
}

impl Entry {
    fn cancel(&self, index: usize, ring: &mut Ring) {
        for wait in self.armed.into_iter().flatten() {
            ring.cancel(key(index, wait), operation(wait));
        }
    }
}

fn side(wait: Wait) -> usize {
    matches!(wait, Wait::Connected | Wait::Changes).into()
}

fn key(index: usize, wait: Wait) -> u64 {
    (index << 1 | side(wait)) as u64
}

fn operation(wait: Wait) -> Operation {
    match wait {
        Wait::Accept => Operation::Accept,
        Wait::Receive => Operation::Receive,
        Wait::Readable => Operation::PollOnce(PollFlags::IN),
        Wait::Connected => Operation::PollOnce(PollFlags::OUT),
        Wait::Changes => Operation::PollEdges(PollFlags::OUT),
    }
}
