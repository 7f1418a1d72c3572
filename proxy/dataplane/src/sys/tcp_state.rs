//! What the kernel knows about whether a TCP peer is answering.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

/// The value of `tcpi_state` for `TCP_CLOSE_WAIT`.
const CLOSE_WAIT: u8 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Acknowledgements {
    /// The number of retransmissions, keepalives or window probes since the last acknowledgement.
    pub(crate) unanswered: u8,
    /// The time since the last acknowledgement.
    pub(crate) since_last: Duration,
}

pub(crate) struct TcpState {
    pub(crate) acknowledgements: Acknowledgements,
    /// Whether the peer's FIN has arrived, even if bytes before it are still unread.
    pub(crate) peer_has_closed: bool,
    /// The time since data was last sent or received.
    pub(crate) idle_for: Duration,
    /// This is zero until the kernel has a sample.
    smoothed_round_trip: Duration,
}

/// Returns whether the peer has yet to acknowledge bytes or a FIN that were sent on this socket.
pub(crate) fn has_undelivered(socket: BorrowedFd<'_>) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`, to a place that outlives the call.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    result == 0 && bytes > 0
}

/// Returns the kernel's estimate of a connection's round trip, if it has one. On a connection that
/// has just been opened, that is the time from its SYN to the answer.
pub fn smoothed_round_trip(socket: BorrowedFd<'_>) -> Option<Duration> {
    let round_trip = tcp_state(socket).ok()?.smoothed_round_trip;
    if round_trip.is_zero() { None } else { Some(round_trip) }
}

pub(crate) fn tcp_state(socket: BorrowedFd<'_>) -> io::Result<TcpState> {
    // SAFETY: `tcp_info` holds only integers, so all zeroes is a valid value.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    let fd = socket.as_raw_fd();
    let out = (&raw mut info).cast();
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `info`.
    let result = unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, out, &mut len) };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    let acknowledgements = Acknowledgements {
        unanswered: info.tcpi_retransmits.max(info.tcpi_probes),
        since_last: Duration::from_millis(info.tcpi_last_ack_recv.into()),
    };
    let idle_for =
        Duration::from_millis(info.tcpi_last_data_sent.min(info.tcpi_last_data_recv).into());
    let smoothed_round_trip = Duration::from_micros(info.tcpi_rtt.into());
    Ok(TcpState {
        acknowledgements,
        idle_for,
        smoothed_round_trip,
        peer_has_closed: info.tcpi_state == CLOSE_WAIT,
    })
}
