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
use crate::dataplane;
use crate::failure::Failure;

const BUSY_RETRIES: u32 = 25;
const BUSY_RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Listener {
    /// With the real port, if any was asked for.
    pub(super) address: SocketAddr,
    pub(super) fd: Arc<OwnedFd>,
}

pub(super) fn open(listen: &[Listen]) -> Result<Vec<Listener>, Failure> {
    let mut listeners: Vec<Listener> = Vec::new();
    for &listen in listen {
        let first = listeners.len();
        for mut address in present(listen) {
            // Both families get the same port, also when the kernel chooses it.
            address.set_port(
                listeners.get(first).map_or(address.port(), |first| first.address.port()),
            );
            listeners
                .push(bind_patiently(address).map_err(|error| explain(address, &error, false))?);
        }
    }
    Ok(listeners)
}

/// The addresses that `listen` stands for on this host. A missing family is no error.
pub(super) fn present(listen: Listen) -> Vec<SocketAddr> {
    let is_present = |address: &SocketAddr| {
        !UdpSocket::bind((address.ip(), 0)).is_err_and(|error| is_missing(&error))
    };
    let present: Vec<_> = listen.addresses().into_iter().filter(is_present).collect();
    if present.is_empty() { listen.addresses() } else { present }
}

pub(super) fn bind(address: SocketAddr, shared: bool) -> io::Result<Listener> {
    let fd = dataplane::listen(address, shared)?;
    let address = SockRef::from(&fd).local_addr()?.as_socket().unwrap_or(address);
    Ok(Listener { address, fd: Arc::new(fd) })
}

/// A killed predecessor's ring holds its listeners for a moment after the process is gone.
fn bind_patiently(address: SocketAddr) -> io::Result<Listener> {
    for _ in 0..BUSY_RETRIES {
        match bind(address, false) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                std::thread::sleep(BUSY_RETRY_INTERVAL)
            }
            result => return result,
        }
    }
    bind(address, false)
}

/// This host lacks the address, or its whole family.
fn is_missing(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT))
}

pub(super) fn explain(address: SocketAddr, error: &io::Error, shared: bool) -> Failure {
    let cause = format!("cannot listen on {address}: {}", text::plain(error));
    match Errno::from_io_error(error) {
        Some(Errno::ADDRINUSE) if shared => Failure::Runtime(format!(
            "{cause}; a port can be shared only with a listener that has SO_REUSEPORT and runs as the same user"
        )),
        Some(Errno::ADDRINUSE) => Failure::Runtime(format!(
            "{cause}; stop what listens there, choose another port, or add --share-port if it is RKE2's or k3s's balancer"
        )),
        Some(Errno::ACCESS) => Failure::Runtime(format!(
            "{cause}; choose a port above 1023, or grant CAP_NET_BIND_SERVICE"
        )),
        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT | Errno::INVAL) => {
            Failure::Usage(format!("{cause}; give --listen an address of this host"))
        }
        _ => Failure::Runtime(cause),
    }
}
