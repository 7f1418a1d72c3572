//! What the kernel knows about whether a TCP peer is answering.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Acknowledgements {
    /// Retransmissions, keepalives or window probes sent since the peer last acknowledged one.
    pub(crate) unanswered: u8,
    pub(crate) since_last: Duration,
}

pub(crate) fn acknowledgements(socket: BorrowedFd<'_>) -> io::Result<Acknowledgements> {
    // SAFETY: `tcp_info` is plain integers, for which all zeroes is a value.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    let (fd, out) = (socket.as_raw_fd(), (&raw mut info).cast());
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `info`.
    if unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, out, &mut len) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Acknowledgements {
        unanswered: info.tcpi_retransmits.max(info.tcpi_probes),
        since_last: Duration::from_millis(info.tcpi_last_ack_recv.into()),
    })
}
