//! Lets `connect` use the whole range of ephemeral ports at the same cost.

use std::os::fd::{AsRawFd, BorrowedFd};

/// From `linux/in.h`. It applies to IPv6 sockets too.
const IP_LOCAL_PORT_RANGE: libc::c_int = 51;
/// The highest port is in the upper half, and the lowest in the lower. The kernel narrows this to
/// `net.ipv4.ip_local_port_range`.
const EVERY_PORT: u32 = (65_535 << 16) | 1;

/// By default `connect` tries every even port before any odd one, so it becomes very slow once
/// half of the range is in use. From Linux 6.8 it tries them in order if the socket has a range of
/// its own. An older kernel refuses or ignores the option, and connects as before.
pub(crate) fn use_whole_port_range(socket: BorrowedFd<'_>) {
    let range = EVERY_PORT;
    let value = (&raw const range).cast();
    let len = size_of_val(&range) as libc::socklen_t;
    // SAFETY: `range` has `len` bytes and outlives the call, during which it is copied.
    unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_IP, IP_LOCAL_PORT_RANGE, value, len)
    };
}
