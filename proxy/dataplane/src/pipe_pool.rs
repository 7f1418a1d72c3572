//! Pipes for splicing. A connection has one only while the pipe holds its bytes.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

pub(crate) const PIPE_BYTES: usize = 1024 * 1024;

pub(crate) struct Pipe {
    pub(crate) read_end: OwnedFd,
    pub(crate) write_end: OwnedFd,
    /// The number of bytes in the pipe. Whoever fills or drains the pipe must keep it up to date.
    pub(crate) len: usize,
}

impl Pipe {
    /// Fails if the pipe cannot have its full size. Over the user's quota a pipe stays at 8 KiB,
    /// with which splicing is slower than copying.
    pub(crate) fn open() -> Result<Self, Errno> {
        let (read_end, write_end) = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC)?;
        fcntl_setpipe_size(&write_end, PIPE_BYTES)?;
        Ok(Self { read_end, write_end, len: 0 })
    }
}

/// One worker's pipes. Their number is capped, because all of a user's processes share one quota
/// of pipe memory.
pub(crate) struct PipePool {
    idle: Vec<Pipe>,
    lent: usize,
    capacity: usize,
    used_since_trim: bool,
    /// Whether the kernel has refused a pipe. It is then not asked again until the next `trim`,
    /// which saves failing system calls for every buffer of a bulk transfer.
    refused_since_trim: bool,
}

impl PipePool {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            idle: Vec::new(),
            lent: 0,
            capacity,
            used_since_trim: false,
            refused_since_trim: false,
        }
    }

    /// Lends an empty pipe. Returns `None` if none can be had, in which case the caller copies.
    pub(crate) fn take(&mut self) -> Option<Pipe> {
        let pipe = match self.idle.pop() {
            Some(pipe) => pipe,
            None => self.open()?,
        };
        self.lent += 1;
        self.used_since_trim = true;
        Some(pipe)
    }

    /// Takes a pipe back. One that still holds bytes is closed, so that they can never reach
    /// another connection.
    pub(crate) fn put(&mut self, pipe: Pipe) {
        self.lent -= 1;
        if pipe.len == 0 && self.lent + self.idle.len() < self.capacity {
            self.idle.push(pipe);
        }
    }

    /// Lets a lent pipe leave with its migrating connection.
    pub(crate) fn export(&mut self, pipe: Pipe) -> Pipe {
        self.lent -= 1;
        pipe
    }

    /// Counts a migrated connection's pipe as lent, even if that exceeds the capacity.
    pub(crate) fn import(&mut self, pipe: Pipe) -> Pipe {
        self.lent += 1;
        pipe
    }

    /// Closes the idle pipes if none was needed since the last call.
    pub(crate) fn trim(&mut self) {
        if !self.used_since_trim {
            self.idle.clear();
        }
        self.used_since_trim = false;
        self.refused_since_trim = false;
    }

    pub(crate) fn lent(&self) -> usize {
        self.lent
    }

    pub(crate) fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    fn open(&mut self) -> Option<Pipe> {
        if self.lent >= self.capacity || self.refused_since_trim {
            return None;
        }
        let pipe = Pipe::open().ok();
        self.refused_since_trim = pipe.is_none();
        pipe
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_that_holds_bytes_is_never_lent_again() {
        let mut pipes = PipePool::new(1);
        let mut pipe = pipes.take().unwrap();
        assert!(pipes.take().is_none(), "the limit is one");
        pipe.len = rustix::io::write(&pipe.write_end, b"secret").unwrap();
        pipes.put(pipe);

        let next = pipes.take().unwrap();
        assert_eq!(rustix::io::read(&next.read_end, &mut [0; 8]), Err(Errno::AGAIN));
    }
}
