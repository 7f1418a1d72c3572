//! Why hawser cannot listen on a port, and what to do about it.

use std::io;
use std::net::SocketAddr;

use hawser_net::text::plain;
use rustix::io::Errno;

use crate::failure::{Diagnostic, FailureKind};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ListenError {
    #[error("cannot listen on {address}: {}", plain(source))]
    Bind { address: SocketAddr, shared: bool, source: io::Error },
    #[error("cannot steer the connections of {address}: {}", plain(source))]
    Steer { address: SocketAddr, source: io::Error },
    #[error("another hawser already shares {address}")]
    AlreadyShared { address: SocketAddr },
    #[error("cannot take the lock for {address}: {}", plain(source))]
    Lock { address: SocketAddr, source: io::Error },
    #[error("share-port cannot change for {address} while hawser listens there")]
    SharingChanged { address: SocketAddr },
}

impl Diagnostic for ListenError {
    fn kind(&self) -> FailureKind {
        match self {
            Self::Bind { source, .. } if is_bad_address(source) => FailureKind::Usage,
            Self::SharingChanged { .. } => FailureKind::Usage,
            _ => FailureKind::Runtime,
        }
    }

    fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::Bind { source, shared, .. } => bind_remedy(source, *shared)?,
            Self::AlreadyShared { .. } => "stop it first",
            Self::SharingChanged { .. } => "restart it",
            Self::Steer { .. } | Self::Lock { .. } => return None,
        };
        Some(remedy.to_owned())
    }
}

fn bind_remedy(error: &io::Error, shared: bool) -> Option<&'static str> {
    if is_bad_address(error) {
        return Some("give --listen an address of this host");
    }
    match Errno::from_io_error(error)? {
        Errno::ADDRINUSE if shared => Some(
            "a port can be shared only with a listener that has SO_REUSEPORT and runs as the same user",
        ),
        Errno::ADDRINUSE => Some(
            "stop what listens there, choose another port, or add --share-port if it is RKE2's or k3s's balancer",
        ),
        Errno::ACCESS => Some("choose a port above 1023, or grant CAP_NET_BIND_SERVICE"),
        _ => None,
    }
}

fn is_bad_address(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT | Errno::INVAL)
    )
}
