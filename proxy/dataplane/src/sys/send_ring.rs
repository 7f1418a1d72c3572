//! An io_uring that does nothing but send, many messages to a system call.
//!
//! Its sends never wait for room, so all of them end within the call that submits them. With a ring
//! of their own, their results can be read at once and are not queued behind other completions.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use rustix::io::Errno;

use super::ring::{decode_result, is_temporary, set_up};

pub(crate) struct SendRing {
    ring: IoUring,
    /// The only memory that a send points at. It is never freed, so no send can outlive it.
    memory: &'static mut [u8],
    used: usize,
}

impl SendRing {
    pub(crate) fn new(entries: u32, memory_bytes: usize) -> io::Result<Self> {
        let ring = set_up(entries, entries)?;
        Ok(Self { ring, memory: vec![0; memory_bytes].leak(), used: 0 })
    }

    /// Returns how many more bytes can be stored.
    pub(crate) fn room(&self) -> usize {
        self.memory.len() - self.used
    }

    /// Copies bytes in, directly after the previous ones, and returns where they are.
    pub(crate) fn store(&mut self, bytes: &[u8]) -> Range<usize> {
        let range = self.used..self.used + bytes.len();
        self.memory[range.clone()].copy_from_slice(bytes);
        self.used = range.end;
        range
    }

    pub(crate) fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.memory[range]
    }

    /// Makes the next `store` begin at the start of the memory again.
    pub(crate) fn rewind(&mut self) {
        self.used = 0;
    }

    /// Sends each stored range to its socket, and appends the results to `results` in the same
    /// order. There must be no more sends than the ring has entries.
    pub(crate) fn send_all<'a>(
        &mut self,
        sends: impl Iterator<Item = (BorrowedFd<'a>, Range<usize>)>,
        results: &mut Vec<Result<u32, Errno>>,
    ) -> io::Result<()> {
        let mut in_flight = 0;
        for (socket, range) in sends {
            let bytes = &self.memory[range];
            let entry =
                opcode::Send::new(Fd(socket.as_raw_fd()), bytes.as_ptr(), bytes.len() as u32)
                    .flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL)
                    .build()
                    .user_data(results.len() as u64);
            // SAFETY: the entry points into `memory`, which is never moved or freed, and which the
            // kernel only reads. Nothing writes to it until this function has seen the completion.
            // After a fatal error it returns with sends in flight, which is safe only because the
            // caller then aborts the process.
            unsafe { self.ring.submission().push(&entry) }.expect("the ring has room for a batch");
            results.push(Ok(0));
            in_flight += 1;
        }
        // One round is enough unless the kernel is short of memory for the requests.
        while in_flight > 0 {
            if let Err(error) = self.ring.submit_and_wait(in_flight)
                && !is_temporary(&error)
            {
                return Err(error);
            }
            for completion in self.ring.completion() {
                results[completion.user_data() as usize] = decode_result(completion.result());
                in_flight -= 1;
            }
        }
        Ok(())
    }
}
