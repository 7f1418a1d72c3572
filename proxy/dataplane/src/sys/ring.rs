//! The io_uring on which one thread accepts, receives and waits.
//!
//! No operation offered here points at the caller's memory, which is what makes it safe: the only
//! memory that the kernel writes to is the ring's own buffers.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use io_uring::types::Fd;
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use rustix::event::PollFlags;
use rustix::io::Errno;

use super::receive_buffers::{MULTISHOT_GROUP, ReceiveBuffers, SINGLE_GROUP};
use crate::settings::{RingFeatures, WorkerSizes};

/// Marks the `user_data` of accepts, whose results are descriptors.
const ACCEPT_BIT: u64 = 1 << 63;
/// Marks the `user_data` of multishot receives, which have buffers of their own.
const MULTISHOT_BIT: u64 = 1 << 62;
/// Marks the `user_data` of cancellations, the rest of which is their target's key.
const CANCEL_BIT: u64 = 1 << 61;
/// `IORING_RECVSEND_POLL_FIRST`: wait for the socket to be readable before trying to receive.
const RECV_POLL_FIRST: u16 = 1;
/// Where the kernel can, it ends a multishot receive after this many bytes. The worker can stop one
/// only between turns, so this bounds what it takes from a source whose reader has stalled.
const MULTISHOT_LIMIT_BYTES: u32 = 64 * 1024;

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    /// Accepts until cancelled.
    Accept,
    /// Accepts one client.
    AcceptOnce,
    /// Receives once, when there is something to receive.
    Receive,
    /// Receives once without polling first, so it gets a buffer ahead of every `Receive` that is
    /// submitted with it.
    ReceiveWithoutPoll,
    /// Receives until cancelled, out of buffers or at its limit. It begins without polling.
    ReceiveMany,
    /// Completes once, when the socket is ready.
    PollOnce(PollFlags),
    /// Reports the present state, then every change, until cancelled.
    PollEdges(PollFlags),
}

pub(crate) struct Completion {
    /// The key with which the operation was started.
    pub(crate) key: u64,
    pub(crate) result: Result<u32, Errno>,
    /// The new socket, if the operation is an accept that succeeded.
    pub(crate) accepted: Option<OwnedFd>,
    /// Whether more completions of the same operation will follow.
    pub(crate) is_still_armed: bool,
    /// Whether this is no result of the operation, and says that a cancellation missed it.
    pub(crate) is_missed_cancel: bool,
}

pub(crate) struct Ring {
    ring: IoUring,
    buffers: ReceiveBuffers,
    /// The limit on a multishot receive, or zero for none.
    multishot_limit: u32,
    enter_flags: EnterFlags,
    /// The entries that did not fit in the submission queue, at most a few for each socket.
    overflow: VecDeque<squeue::Entry>,
}

impl Ring {
    /// Fails, naming the step, if the kernel denies io_uring or lacks a feature.
    pub(crate) fn new(sizes: WorkerSizes) -> io::Result<Self> {
        // A low limit on locked memory may allow only a short completion queue. That is slower
        // under load and loses nothing, because the kernel holds back what does not fit.
        let mut ring = set_up(sizes.ring_entries, sizes.completion_entries)
            .or_else(|_| set_up(sizes.ring_entries, 2 * sizes.ring_entries))?;
        if !ring.params().is_feature_nodrop() {
            return Err(io::Error::other("this kernel's io_uring can drop completions"));
        }
        // A seccomp profile can allow the set-up and still deny this.
        let has_limit = supports_receive_limit(&mut ring)
            .map_err(|error| name_step("io_uring_enter", &error))?
            && sizes.features == RingFeatures::All;
        let multishot_limit = if has_limit { MULTISHOT_LIMIT_BYTES } else { 0 };
        let buffers = ReceiveBuffers::register(&ring.submitter(), sizes, has_limit)
            .map_err(|error| name_step("io_uring_register", &error))?;
        let mut enter_flags = EnterFlags::GETEVENTS;
        // Without this flag, an idle worker shows up as a core in iowait.
        enter_flags.set(EnterFlags::NO_IOWAIT, ring.params().is_feature_no_iowait());
        Ok(Self { ring, buffers, multishot_limit, enter_flags, overflow: VecDeque::new() })
    }

    /// Queues an operation. `fd` must stay open until the operation's last completion, or the
    /// operation could land on another connection's socket.
    pub(crate) fn start(&mut self, key: u64, fd: BorrowedFd<'_>, operation: Operation) {
        let fd = Fd(fd.as_raw_fd());
        let receive = |priority| {
            let entry = opcode::Recv::new(fd, ptr::null_mut(), 0).buf_group(SINGLE_GROUP);
            entry.ioprio(priority).build().flags(squeue::Flags::BUFFER_SELECT)
        };
        let poll = |flags: PollFlags| opcode::PollAdd::new(fd, flags.bits().into());
        let entry = match operation {
            Operation::Accept => {
                opcode::AcceptMulti::new(fd).flags(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC).build()
            }
            Operation::AcceptOnce => opcode::Accept::new(fd, ptr::null_mut(), ptr::null_mut())
                .flags(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
                .build(),
            Operation::Receive => receive(RECV_POLL_FIRST),
            Operation::ReceiveWithoutPoll => receive(0),
            Operation::ReceiveMany => receive_many(fd, self.multishot_limit),
            Operation::PollOnce(flags) => poll(flags).build(),
            Operation::PollEdges(flags) => poll(flags).multi(true).build(),
        };
        self.push(entry.user_data(user_data(key, operation)));
    }

    /// Queues a cancellation. The operation still ends with its own completion, which may be a
    /// success. A cancellation misses an operation that has ended, and also one that the kernel is
    /// about to retry, which stays in flight.
    pub(crate) fn cancel(&mut self, key: u64, operation: Operation) {
        let entry = opcode::AsyncCancel::new(user_data(key, operation)).build();
        self.push(entry.flags(squeue::Flags::SKIP_SUCCESS).user_data(key | CANCEL_BIT));
    }

    /// Submits what is queued, and waits for `completions` completions. It returns early if it is
    /// interrupted, or if the kernel takes no more entries until completions are reaped.
    pub(crate) fn submit_and_wait(&mut self, completions: u32) -> io::Result<()> {
        self.buffers.give_back();
        // Each round moves a whole queue out of `overflow`, which nothing refills meanwhile. These
        // rounds run no waiting receive, which would get a buffer before a `ReceiveWithoutPoll`.
        self.refill();
        while !self.overflow.is_empty() {
            if self.enter(0, EnterFlags::empty())? == 0 {
                return self.enter(0, self.enter_flags).map(drop);
            }
            self.refill();
        }
        self.enter(completions, self.enter_flags)?;
        Ok(())
    }

    /// Returns whether `submit_and_wait` has anything to submit or to complete. It reads only memory
    /// that is shared with the kernel.
    pub(crate) fn has_work_for_kernel(&mut self) -> bool {
        let queue = self.ring.submission();
        queue.taskrun() || queue.cq_overflow() || !queue.is_empty() || !self.overflow.is_empty()
    }

    pub(crate) fn has_completions(&mut self) -> bool {
        !self.ring.completion().is_empty()
    }

    /// Returns the next completion, and gives the previous one's buffer back to the kernel.
    pub(crate) fn next_completion(&mut self) -> Option<Completion> {
        self.buffers.give_back();
        let entry = self.ring.completion().next()?;
        let result = decode_result(entry.result());
        if let Some(id) = cqueue::buffer_select(entry.flags()) {
            let is_multishot = entry.user_data() & MULTISHOT_BIT != 0;
            let buffers =
                if is_multishot { &mut self.buffers.multishot } else { &mut self.buffers.single };
            let len = result.unwrap_or(0) as usize;
            // SAFETY: the completion was just taken off this ring and is seen only once, and the bit
            // names its set of buffers. Only multishot receives share a buffer, and the kernel posts
            // their completions in the order in which they received.
            unsafe { buffers.take(id, len, cqueue::buffer_more(entry.flags())) };
        }
        let is_accept = entry.user_data() & ACCEPT_BIT != 0;
        let accepted = if is_accept && result.is_ok() {
            // SAFETY: only accepts carry the bit, and their result is a descriptor nobody owns yet.
            Some(unsafe { OwnedFd::from_raw_fd(entry.result()) })
        } else {
            None
        };
        let key = entry.user_data() & !(ACCEPT_BIT | MULTISHOT_BIT | CANCEL_BIT);
        let is_still_armed = cqueue::more(entry.flags());
        let is_missed_cancel = entry.user_data() & CANCEL_BIT != 0;
        Some(Completion { key, result, accepted, is_still_armed, is_missed_cancel })
    }

    /// Returns the bytes that the last completion received, which may be none.
    pub(crate) fn received(&self) -> &[u8] {
        self.buffers.lent_bytes().unwrap_or_default()
    }

    /// Returns how many single receives can get a buffer at once.
    pub(crate) fn single_buffer_count(&self) -> usize {
        self.buffers.single_count()
    }

    /// Adds buffers for multishot receives if any are left, and returns how many small messages
    /// then fit at once.
    pub(crate) fn grow_multishot_buffers(&mut self) -> usize {
        self.buffers.grow_multishot()
    }

    pub(crate) fn buffers_lent(&self) -> usize {
        if self.buffers.lent_bytes().is_some() { 1 } else { 0 }
    }

    fn push(&mut self, entry: squeue::Entry) {
        // Entries keep their order, so that a cancellation never overtakes its target.
        if !self.overflow.is_empty() || !self.try_push(&entry) {
            self.overflow.push_back(entry);
        }
    }

    /// Moves as many entries as fit from `overflow` to the submission queue.
    fn refill(&mut self) {
        while let Some(entry) = self.overflow.front().cloned() {
            if !self.try_push(&entry) {
                break;
            }
            self.overflow.pop_front();
        }
    }

    fn try_push(&mut self, entry: &squeue::Entry) -> bool {
        // SAFETY: no entry built in this file refers to memory.
        unsafe { self.ring.submission().push(entry) }.is_ok()
    }

    /// Returns how many entries the kernel took.
    fn enter(&mut self, wait_for: u32, flags: EnterFlags) -> io::Result<usize> {
        let queued = self.ring.submission().len() as u32;
        let flags = flags.bits();
        // SAFETY: no argument is passed, and the flags ask for none.
        let entered =
            unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, wait_for, flags, None) };
        // The kernel drops a completion if it has no memory to hold it back. Every later message in
        // an incremental buffer would then be looked for where another connection's bytes are.
        if self.ring.completion().overflow() != 0 {
            return Err(io::Error::other("the kernel ran out of memory and dropped a completion"));
        }
        match entered {
            Err(error) if is_temporary(&error) => Ok(0),
            _ => entered,
        }
    }
}

fn receive_many(fd: Fd, limit: u32) -> squeue::Entry {
    opcode::RecvMulti::new(fd, MULTISHOT_GROUP).total_len(limit).build()
}

/// Returns whether the kernel can limit a multishot receive, as Linux 6.17 can. An older one finds
/// the request invalid before it notices that the descriptor is. The ring must be empty.
fn supports_receive_limit(ring: &mut IoUring) -> io::Result<bool> {
    // SAFETY: the entry refers to no memory.
    unsafe { ring.submission().push(&receive_many(Fd(-1), 1)) }.map_err(io::Error::other)?;
    ring.submit_and_wait(1)?;
    let result = ring.completion().next().map(|entry| decode_result(entry.result()));
    Ok(result == Some(Err(Errno::BADF)))
}

pub(super) fn set_up(entries: u32, completion_entries: u32) -> io::Result<IoUring> {
    // Deferred task work is the newest feature required: a kernel that has it has the rest.
    IoUring::builder()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_taskrun_flag()
        .setup_submit_all()
        .setup_cqsize(completion_entries.max(entries))
        .build(entries)
        .map_err(|error| name_step("io_uring_setup", &error))
}

/// Returns whether `io_uring_enter` may be tried again once the completions have been reaped.
pub(super) fn is_temporary(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::INTR | Errno::BUSY | Errno::AGAIN))
}

pub(super) fn decode_result(result: i32) -> Result<u32, Errno> {
    u32::try_from(result).map_err(|_| Errno::from_raw_os_error(-result))
}

fn name_step(step: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{step}: {error}"))
}

fn user_data(key: u64, operation: Operation) -> u64 {
    assert!(key < CANCEL_BIT);
    match operation {
        Operation::Accept | Operation::AcceptOnce => key | ACCEPT_BIT,
        Operation::ReceiveMany => key | MULTISHOT_BIT,
        _ => key,
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn entries_that_did_not_fit_are_submitted_although_the_queue_has_emptied() {
        let mut ring =
            Ring::new(WorkerSizes { ring_entries: 2, ..WorkerSizes::default() }).unwrap();
        let (socket, _peer) = UnixStream::pair().unwrap();
        for key in 0..3 {
            ring.start(key, socket.as_fd(), Operation::PollOnce(PollFlags::OUT));
        }
        assert_eq!(ring.enter(0, EnterFlags::empty()).unwrap(), 2);

        ring.submit_and_wait(0).unwrap();

        assert_eq!(std::iter::from_fn(|| ring.next_completion()).count(), 3);
    }

    #[test]
    fn a_cancellation_that_misses_names_its_target() {
        let mut ring = Ring::new(WorkerSizes::default()).unwrap();
        ring.cancel(7, Operation::Accept);
        ring.submit_and_wait(1).unwrap();

        let missed = ring.next_completion().unwrap();
        assert_eq!((missed.key, missed.is_missed_cancel), (7, true));
    }
}
