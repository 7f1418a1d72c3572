//! Chooses which of the listeners on a shared port gets the new connections.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Sends every new connection of `listener`'s `SO_REUSEPORT` group to the socket at index `slot` in
/// the group, by attaching a BPF program that returns that number. If the group has no such index,
/// the kernel spreads connections by hash, as if there were no program.
pub fn steer(listener: BorrowedFd<'_>, slot: u32) -> io::Result<()> {
    let mut instruction =
        libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: slot };
    let program = libc::sock_fprog { len: 1, filter: &raw mut instruction };
    let fd = listener.as_raw_fd();
    let option = libc::SO_ATTACH_REUSEPORT_CBPF;
    let value = (&raw const program).cast();
    let len = size_of_val(&program) as libc::socklen_t;
    // SAFETY: `program` and its one instruction outlive the call, during which they are copied.
    let result = unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, option, value, len) };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
