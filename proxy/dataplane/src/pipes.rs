//! Pipes for splicing, lent to a connection only while they hold its bytes.

use std::io;
use std::os::fd::OwnedFd;

use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

pub(super) const PIPE_BYTES: usize = 512 * 1024;

pub(super) struct Pipe {
    pub(super) output: OwnedFd,
    pub(super) input: OwnedFd,
    /// Bytes in the pipe.
    pub(super) held: usize,
}

impl Pipe {
    pub(super) fn empty(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.held];
        while self.held > 0 {
            let start = bytes.len() - self.held;
            self.held -=
                rustix::io::retry_on_intr(|| rustix::io::read(&self.output, &mut bytes[start..]))?;
        }
        Ok(bytes)
    }
}

/// Capped, because pipe memory has a quota that all of a user's processes share.
pub(super) struct Pipes {
    idle: Vec<Pipe>,
    lent: usize,
    limit: usize,
    used_since_trim: bool,
    /// The kernel refused a pipe; do not ask again for every buffer.
    refused_since_trim: bool,
}

impl Pipes {
    pub(super) fn new(limit: usize) -> Self {
        Self { idle: Vec::new(), lent: 0, limit, used_since_trim: false, refused_since_trim: false }
    }

    /// An empty pipe, or none, in which case the caller copies.
    pub(super) fn take(&mut self) -> Option<Pipe> {
        let pipe = self.idle.pop().or_else(|| self.open())?;
        self.lent += 1;
        self.used_since_trim = true;
        Some(pipe)
    }

    /// A pipe that still holds bytes is closed, so that they can never reach another connection.
    pub(super) fn put(&mut self, pipe: Pipe) {
        self.lent -= 1;
        if pipe.held == 0 {
            self.idle.push(pipe);
        }
    }

    /// Closes the idle pipes if none was needed since the last call.
    pub(super) fn trim(&mut self) {
        if !std::mem::take(&mut self.used_since_trim) {
            self.idle.clear();
        }
        self.refused_since_trim = false;
    }

    pub(super) fn lent(&self) -> usize {
        self.lent
    }

    pub(super) fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    fn open(&mut self) -> Option<Pipe> {
        if self.lent >= self.limit || self.refused_since_trim {
            return None;
        }
        // Over the quota a pipe stays at 8 KiB, which is slower than copying.
        let pipe = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC)
            .and_then(|(output, input)| {
                fcntl_setpipe_size(&input, PIPE_BYTES)?;
                Ok(Pipe { output, input, held: 0 })
            })
            .ok();
        self.refused_since_trim = pipe.is_none();
        pipe
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_that_holds_bytes_is_never_lent_again() {
        let mut pipes = Pipes::new(1);
        let mut pipe = pipes.take().unwrap();
        assert!(pipes.take().is_none(), "the limit is one");
        pipe.held = rustix::io::write(&pipe.input, b"secret").unwrap();
        pipes.put(pipe);

        let next = pipes.take().unwrap();
        assert_eq!(rustix::io::read(&next.output, &mut [0; 8]), Err(rustix::io::Errno::AGAIN));
    }
}
