//! One listening TCP socket.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use socket2::SockRef;

use super::error::ListenError;
use crate::config::Listen;

const BUSY_RETRIES: u32 = 25;
const BUSY_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Clones refer to the same socket, which closes when the last clone and the last worker drop it.
#[derive(Clone)]
pub(crate) struct Listener {
    /// If port 0 was asked for, this has the port that the kernel chose.
    pub(crate) address: SocketAddr,
    pub(crate) fd: Arc<OwnedFd>,
}

/// What to do when the address is in use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenBusy {
    Fail,
    /// Block and retry for half a second. This suits a start, because the io_uring of a killed
    /// hawser keeps its listeners open for a moment after the process is gone.
    Retry,
}

impl Listener {
    /// Wraps a socket that already listens.
    pub(crate) fn from_fd(fd: OwnedFd) -> io::Result<Self> {
        let address = SockRef::from(&fd).local_addr()?;
        let address = address.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Self { address, fd: Arc::new(fd) })
    }

    /// Listens on a port that no other socket may share.
    pub(crate) fn open(address: SocketAddr, when_busy: WhenBusy) -> Result<Self, ListenError> {
        if when_busy == WhenBusy::Retry {
            for _ in 0..BUSY_RETRIES {
                match Self::bind(address, false) {
                    Err(ListenError::Bind { source, .. })
                        if source.kind() == io::ErrorKind::AddrInUse => {}
                    result => return result,
                }
                std::thread::sleep(BUSY_RETRY_INTERVAL);
            }
        }
        Self::bind(address, false)
    }

    /// Listens with `SO_REUSEPORT`, beside any other such listener on the address.
    pub(super) fn open_shared(address: SocketAddr) -> Result<Self, ListenError> {
        Self::bind(address, true)
    }

    fn bind(address: SocketAddr, shared: bool) -> Result<Self, ListenError> {
        hawser_dataplane::listen(address, shared)
            .and_then(Self::from_fd)
            .map_err(|source| ListenError::Bind { address, shared, source })
    }
}

/// The addresses that `listen` stands for, without those of a family that this host lacks.
pub(crate) fn addresses_on_this_host(listen: Listen) -> Vec<SocketAddr> {
    let mut addresses = listen.addresses();
    addresses.retain(|address| !is_missing(address.ip()));
    if addresses.is_empty() {
        // Binding them fails, and that error tells the user which address is wrong.
        return listen.addresses();
    }
    addresses
}

/// Whether this host lacks the address, or its whole family.
fn is_missing(ip: IpAddr) -> bool {
    let Err(error) = UdpSocket::bind((ip, 0)) else { return false };
    matches!(Errno::from_io_error(&error), Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT))
}
