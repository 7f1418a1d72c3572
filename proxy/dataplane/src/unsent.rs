//! Bytes that were read from a half's source and that its sink has yet to take.

use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use rustix::pipe::{SpliceFlags, splice};

use crate::copied::{CopiedBytes, CopyBudget};
use crate::pipe_pool::{Pipe, PipePool};

pub(crate) enum Unsent {
    /// The bytes are copied out, because a stalled reader must not hold one of the shared buffers.
    Copied(Box<CopiedBytes>),
    Piped(Pipe),
}

impl Unsent {
    /// Sends as many of `bytes` as the sink takes, and returns a copy of the rest.
    pub(crate) fn send(
        sink: BorrowedFd<'_>,
        bytes: &[u8],
        copies: &CopyBudget,
    ) -> Result<Option<Self>, Errno> {
        let sent = send_until_full(sink, bytes)?;
        if sent < bytes.len() {
            return Ok(Some(Self::Copied(copies.keep(bytes[sent..].to_vec()))));
        }
        Ok(None)
    }

    /// Writes as much as the sink takes, and returns the rest.
    pub(crate) fn flush(
        self,
        sink: BorrowedFd<'_>,
        pipes: &mut PipePool,
    ) -> Result<Option<Self>, Errno> {
        match self {
            Self::Copied(mut copy) => {
                let sent = send_until_full(sink, copy.unsent())?;
                copy.advance(sent);
                if !copy.unsent().is_empty() {
                    return Ok(Some(Self::Copied(copy)));
                }
                Ok(None)
            }
            Self::Piped(mut pipe) => {
                let Ok(written) = splice_until_full(sink, &pipe) else {
                    pipes.put(pipe);
                    // A partial splice can swallow the socket's real error, so an EPIPE here does
                    // not prove that a FIN came first. Every error counts as a reset.
                    return Err(Errno::CONNRESET);
                };
                pipe.len -= written;
                if pipe.len > 0 {
                    return Ok(Some(Self::Piped(pipe)));
                }
                pipes.put(pipe);
                Ok(None)
            }
        }
    }

    /// Adds bytes after the copied ones. Returns false if the present ones are in a pipe.
    #[must_use]
    pub(crate) fn append(&mut self, more: &[u8]) -> bool {
        let Self::Copied(copy) = self else { return false };
        copy.append(more);
        true
    }
}

fn send_until_full(sink: BorrowedFd<'_>, bytes: &[u8]) -> Result<usize, Errno> {
    write_until_full(bytes.len(), |done| send(sink, &bytes[done..], SendFlags::NOSIGNAL))
}

fn splice_until_full(sink: BorrowedFd<'_>, pipe: &Pipe) -> Result<usize, Errno> {
    write_until_full(pipe.len, |done| {
        splice(&pipe.read_end, None, sink, None, pipe.len - done, SpliceFlags::NONBLOCK)
    })
}

/// Writes until `len` bytes are written or the sink is full, and returns how many were. It goes on
/// after a short write, because only `EAGAIN` guarantees a later `Event::Writable`.
fn write_until_full(
    len: usize,
    mut write: impl FnMut(usize) -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    let mut done = 0;
    while done < len {
        match write(done) {
            Ok(0) => return Err(Errno::IO),
            Ok(written) => done += written,
            Err(Errno::AGAIN) => break,
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(done)
}
