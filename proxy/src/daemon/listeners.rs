//! Opens a service's listeners, and says what to do when it cannot.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use hawser_health::text;
use rustix::io::Errno;
use socket2::SockRef;

use crate::config::Listen;
use crate::dataplane;
use crate::failure::Failure;

pub(super) struct Listener {
    /// With the real port, if any was asked for.
    pub(super) address: SocketAddr,
    pub(super) fd: Arc<OwnedFd>,
}

pub(super) fn open(listen: &[Listen]) -> Result<Vec<Listener>, Failure> {
    let mut listeners = Vec::new();
    for &listen in listen {
        let (opened_before, mut missing) = (listeners.len(), None);
        for mut address in listen.addresses() {
            if let Some(Listener { address: first, .. }) = listeners.get(opened_before) {
                address.set_port(first.port());
            }
            match bind(address) {
                Ok(listener) => listeners.push(listener),
                Err(error) if is_missing(&error) => missing = Some(explain(address, &error)),
                Err(error) => return Err(explain(address, &error)),
            }
        }
        if let Some(failure) = missing.filter(|_| listeners.len() == opened_before) {
            return Err(failure);
        }
    }
    Ok(listeners)
}

fn bind(address: SocketAddr) -> io::Result<Listener> {
    let fd = dataplane::listen(address)?;
    let address = SockRef::from(&fd).local_addr()?.as_socket().unwrap_or(address);
    Ok(Listener { address, fd: Arc::new(fd) })
}

/// This host lacks the address, or its whole family.
fn is_missing(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT))
}

fn explain(address: SocketAddr, error: &io::Error) -> Failure {
    let cause = format!("cannot listen on {address}: {}", text::plain(error));
    match Errno::from_io_error(error) {
        Some(Errno::ADDRINUSE) => {
            Failure::Runtime(format!("{cause}; stop what listens there, or choose another port"))
        }
        Some(Errno::ACCESS) => Failure::Runtime(format!(
            "{cause}; choose a port above 1023, or grant CAP_NET_BIND_SERVICE"
        )),
        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT | Errno::INVAL) => {
            Failure::Usage(format!("{cause}; give --listen an address of this host"))
        }
        _ => Failure::Runtime(cause),
    }
}
