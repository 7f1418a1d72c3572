//! A connection in transit between two workers, which may be in different processes.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use hawser_net::Address;
use rustix::buffer::spare_capacity;
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, tee};

use crate::pipe_pool::{PIPE_BYTES, Pipe};

/// More unsent bytes than this are kept in a pipe, as the relay that read them kept them.
const HEAP_BYTES_MAX: usize = 64 * 1024;

/// All that a worker needs to carry on with another worker's connection.
pub struct MigratedConnection {
    /// The [`id`](crate::ServicePlan::id) of the service that accepted the client.
    pub service: u32,
    /// The client's socket.
    pub client: OwnedFd,
    /// The backend's side, or `None` if a backend has yet to be dialled.
    pub backend: Option<MigratedBackend>,
}

/// The backend's side of a migrated connection, and the bytes in flight.
pub struct MigratedBackend {
    /// The backend's address, by which the next worker finds it in its own plan.
    pub address: Address,
    /// The socket that is connected to the backend or to its egress proxy.
    pub socket: OwnedFd,
    /// The direction from the client, and then the direction from the backend.
    pub halves: [MigratedHalf; 2],
    /// When the client was accepted.
    pub accepted_at: Instant,
    /// The bytes read so far in each direction, which the backend's totals include already.
    pub bytes: [u64; 2],
}

/// One direction of a migrated connection. The bytes that were read and not yet written are in
/// `unsent` or in `pipe`, and never in both.
#[derive(Default)]
pub struct MigratedHalf {
    pub(crate) unsent: Vec<u8>,
    /// A stalled bulk transfer's bytes stay in the kernel, so migration does not grow the heap.
    pub(crate) pipe: Option<Pipe>,
    /// Whether the direction has ended and its FIN has been passed on.
    pub ended: bool,
}

impl MigratedHalf {
    /// Makes a half with a copy of `unsent`. It fails if there is no memory for that.
    ///
    /// A long copy goes in a pipe if `pipes_left` allows one, and lowers that number.
    pub fn new(unsent: &[u8], ended: bool, pipes_left: &mut usize) -> io::Result<Self> {
        let mut half = Self { ended, ..Self::default() };
        if (HEAP_BYTES_MAX + 1..=PIPE_BYTES).contains(&unsent.len())
            && *pipes_left > 0
            && let Ok(mut pipe) = Pipe::open()
            && fill(&mut pipe, unsent)
        {
            half.pipe = Some(pipe);
            *pipes_left -= 1;
        } else {
            half.unsent.try_reserve_exact(unsent.len())?;
            half.unsent.extend_from_slice(unsent);
        }
        Ok(half)
    }

    /// Returns the number of bytes that were read and not yet written.
    pub fn unsent_len(&self) -> usize {
        self.pipe.as_ref().map_or(self.unsent.len(), |pipe| pipe.len)
    }

    /// Appends the unsent bytes to `buffer`. The half keeps them, even after an error, so that the
    /// migration can still be called off.
    pub fn copy_unsent_to(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.try_reserve(self.unsent_len())?;
        let Some(pipe) = &mut self.pipe else {
            buffer.extend_from_slice(&self.unsent);
            return Ok(());
        };
        match duplicate(pipe) {
            Some(mut copy) => read_all(&mut copy, buffer),
            None => self.copy_by_refilling(buffer),
        }
    }

    /// Empties the pipe into `buffer` and fills it again. This needs no second pipe, which cannot
    /// be had when stalled readers have used up the user's quota.
    fn copy_by_refilling(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let Some(pipe) = &mut self.pipe else { return Ok(()) };
        let mut bytes = Vec::new();
        read_all(pipe, &mut bytes)?;
        buffer.extend_from_slice(&bytes);
        if !fill(pipe, &bytes) {
            self.pipe = None;
            self.unsent = bytes;
        }
        Ok(())
    }
}

/// Returns a second pipe that refers to the same pages, if one can be had.
fn duplicate(pipe: &Pipe) -> Option<Pipe> {
    let mut copy = Pipe::open().ok()?;
    fcntl_setpipe_size(&copy.write_end, fcntl_getpipe_size(&pipe.read_end).ok()?).ok()?;
    copy.len = tee(&pipe.read_end, &copy.write_end, pipe.len, SpliceFlags::NONBLOCK).ok()?;
    if copy.len == pipe.len { Some(copy) } else { None }
}

/// Writes to an empty pipe, and returns whether it took all of `bytes`.
fn fill(pipe: &mut Pipe, bytes: &[u8]) -> bool {
    pipe.len = rustix::io::write(&pipe.write_end, bytes).unwrap_or(0);
    pipe.len == bytes.len()
}

/// Moves a pipe's bytes to the end of `buffer`. One read takes all that a pipe holds.
fn read_all(pipe: &mut Pipe, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.try_reserve(pipe.len)?;
    pipe.len -= rustix::io::read(&pipe.read_end, spare_capacity(buffer))?;
    if pipe.len > 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_go_on_the_heap_once_the_pipes_are_used_up() {
        let bytes = vec![1; HEAP_BYTES_MAX + 1];
        let mut pipes_left = 1;
        for is_piped in [true, false] {
            let half = MigratedHalf::new(&bytes, false, &mut pipes_left).unwrap();
            assert_eq!((half.unsent_len(), half.pipe.is_some()), (bytes.len(), is_piped));
        }
    }

    #[test]
    fn copying_leaves_the_bytes_in_place_wherever_they_are_kept() {
        for (len, is_piped) in [
            (0, false),
            (HEAP_BYTES_MAX, false),
            (HEAP_BYTES_MAX + 1, true),
            (PIPE_BYTES, true),
            (PIPE_BYTES + 1, false),
        ] {
            let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(len).collect();
            let mut half = MigratedHalf::new(&bytes, false, &mut 1).unwrap();
            let mut copies = Vec::new();
            half.copy_unsent_to(&mut copies).unwrap();
            half.copy_by_refilling(&mut copies).unwrap();
            half.copy_unsent_to(&mut copies).unwrap();

            assert_eq!((half.unsent_len(), half.pipe.is_some()), (len, is_piped));
            assert!(copies == bytes.repeat(if is_piped { 3 } else { 2 }), "{len} bytes");
        }
    }
}
