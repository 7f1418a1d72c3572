//! Opens a service's listeners, and says what to do when it cannot.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use hawser_health::text;
use rustix::io::Errno;
use socket2::SockRef;

use crate::config::Listen;
use crate::failure::Failure;
use hawser_dataplane as dataplane;

const BUSY_RETRIES: u32 = 25;
const BUSY_RETRY_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct Listener {
    /// With the real port, if any was asked for.
    pub(super) address: SocketAddr,
    pub(super) fd: Arc<OwnedFd>,
}

impl Listener {
    pub(super) fn new(fd: OwnedFd) -> io::Result<Self> {
        let address =
            SockRef::from(&fd).local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Self { address, fd: Arc::new(fd) })
    }
}

/// `patient`: a killed predecessor's ring holds its listeners for a moment after it is gone.
pub(super) fn open(address: SocketAddr, patient: bool) -> Result<Listener, Failure> {
    let mut retries = if patient { BUSY_RETRIES } else { 0 };
    loop {
        match bind(address, false) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && retries > 0 => retries -= 1,
            result => return result.map_err(|error| explain(address, &error, false)),
        }
        std::thread::sleep(BUSY_RETRY_INTERVAL);
    }
}

/// The addresses that `listen` stands for on this host. A missing family is no error.
pub(crate) fn present(listen: Listen) -> Vec<SocketAddr> {
    let is_present = |address: &SocketAddr| {
        !UdpSocket::bind((address.ip(), 0)).is_err_and(|error| is_missing(&error))
    };
    let present: Vec<_> = listen.addresses().into_iter().filter(is_present).collect();
    if present.is_empty() { listen.addresses() } else { present }
}

pub(super) fn bind(address: SocketAddr, shared: bool) -> io::Result<Listener> {
    Listener::new(dataplane::listen(address, shared)?)
}

/// This host lacks the address, or its whole family.
fn is_missing(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT))
}

pub(crate) fn explain(address: SocketAddr, error: &io::Error, shared: bool) -> Failure {
    let cause = format!("cannot listen on {address}: {}", text::plain(error));
    match Errno::from_io_error(error) {
        Some(Errno::ADDRINUSE) if shared => Failure::runtime(format!(
            "{cause}; a port can be shared only with a listener that has SO_REUSEPORT and runs as the same user"
        )),
        Some(Errno::ADDRINUSE) => Failure::runtime(format!(
            "{cause}; stop what listens there, choose another port, or add --share-port if it is RKE2's or k3s's balancer"
        )),
        Some(Errno::ACCESS) => Failure::runtime(format!(
            "{cause}; choose a port above 1023, or grant CAP_NET_BIND_SERVICE"
        )),
        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT | Errno::INVAL) => {
            Failure::usage(format!("{cause}; give --listen an address of this host"))
        }
        _ => Failure::runtime(cause),
    }
}
