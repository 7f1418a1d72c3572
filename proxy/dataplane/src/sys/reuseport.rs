//! Steers the connections of a shared port.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Sends every new connection of `listener`'s `SO_REUSEPORT` group to the socket in `slot`. If the
/// group has no such slot the kernel spreads them by hash, as if there were no program.
pub fn steer(listener: BorrowedFd<'_>, slot: u32) -> io::Result<()> {
    let mut constant =
        libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: slot };
    let program = libc::sock_fprog { len: 1, filter: &raw mut constant };
    let (fd, option) = (listener.as_raw_fd(), libc::SO_ATTACH_REUSEPORT_CBPF);
    let len = size_of_val(&program) as libc::socklen_t;
    // SAFETY: `program` and its one instruction outlive the call, during which they are copied.
    match unsafe {
        libc::setsockopt(fd, libc::SOL_SOCKET, option, (&raw const program).cast(), len)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
