//! `SO_RCVLOWAT`, the number of bytes that a socket must hold before it polls as readable.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// A FIN or an error makes the socket readable whatever the mark. Lowering the mark wakes a poll
/// that the socket's bytes then satisfy. A new socket's mark is 1.
pub(crate) fn set_low_water_mark(socket: BorrowedFd<'_>, bytes: u32) -> io::Result<()> {
    let fd = socket.as_raw_fd();
    let value = (&raw const bytes).cast();
    let len = size_of_val(&bytes) as libc::socklen_t;
    // SAFETY: the kernel reads `len` bytes, which is the size of `bytes`, during the call.
    let result = unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, len) };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
