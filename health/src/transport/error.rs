//! Why a connection to a backend failed, and whose fault that is.

use std::error::Error;
use std::io;
use std::sync::Arc;

use hyper::StatusCode;
use rustix::io::Errno;
use rustls::{AlertDescription, CertificateError};

use super::unverifiable::Unverifiable;
use crate::egress::{Proxy, Refusal};
use crate::text::plain;

/// A failure to get a reply. In each message, "it" is the backend.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TransportError {
    #[error("connection refused")]
    Refused,
    #[error("connection closed")]
    Closed,
    /// Any other error of the network or of a protocol, as the system or the library describes it.
    #[error("{0}")]
    Broken(String),
    /// This host has run out of a resource, or cannot build the request.
    #[error("{0}")]
    Local(String),

    #[error("TLS: {0}")]
    Tls(rustls::Error),
    #[error("{0} is not a name that TLS allows")]
    InvalidServerName(String),
    #[error("its certificate has expired, or this host's clock is wrong")]
    CertificateExpired,
    #[error("its certificate is not valid yet, or this host's clock is wrong")]
    CertificateNotYetValid,
    #[error("its certificate is not signed by our CA")]
    UnknownIssuer,
    #[error("its certificate is not trusted: {0}")]
    CertificateUntrusted(CertificateError),
    #[error(
        "{0}, which hawser cannot verify; issue it with P-256, P-384, Ed25519 or RSA, and SHA-256 or SHA-384"
    )]
    CertificateUnverifiable(Unverifiable),
    #[error("it does not accept our certificate ({0:?})")]
    ClientCertificateRejected(AlertDescription),
    #[error("/cacerts answered {0}")]
    CaUnavailable(StatusCode),
    #[error("its CA does not match the token's hash")]
    CaHashMismatch,

    #[error("its headers pass the limit of {limit_kib} KiB or 100 fields")]
    HeadersTooLarge { limit_kib: usize },
    #[error("its answer is longer than the limit of {limit_mib} MiB")]
    BodyTooLong { limit_mib: usize },
    #[error("its answer to the upgrade is not a websocket's")]
    NotWebsocket,
    #[error("a message is longer than the limit of {limit_kib} KiB")]
    MessageTooLong { limit_kib: usize },
    #[error("the websocket closed")]
    WebsocketClosed,

    #[error("the proxy's name has not resolved")]
    ProxyUnresolved,
    #[error("{proxy} is unreachable: {}", plain(error))]
    ProxyUnreachable { proxy: Arc<Proxy>, error: io::Error },
    #[error("{proxy} {refusal}")]
    NoTunnel { proxy: Arc<Proxy>, refusal: Refusal },
}

/// Whose fault a [`TransportError`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The backend's host is up, and nothing listens on the port.
    NoListener,
    /// The backend, or the path to it, is not working.
    Backend,
    /// One side does not accept the other's certificate.
    Trust,
    /// This host or its egress proxy failed, which says nothing about the backend.
    Local,
}

impl TransportError {
    pub(crate) fn fault(&self) -> Fault {
        match self {
            Self::Refused => Fault::NoListener,
            Self::NoTunnel { refusal, .. } if refusal.is_about_the_backend() => Fault::Backend,
            // A proxy that does not answer cannot be told from a lost uplink, in which every
            // backend fails together.
            Self::ProxyUnreachable { error, .. } if is_silence(error) => Fault::Backend,
            Self::Closed
            | Self::Broken(_)
            | Self::Tls(_)
            | Self::CaUnavailable(_)
            | Self::HeadersTooLarge { .. }
            | Self::BodyTooLong { .. }
            | Self::NotWebsocket
            | Self::MessageTooLong { .. }
            | Self::WebsocketClosed => Fault::Backend,
            Self::CertificateExpired
            | Self::CertificateNotYetValid
            | Self::UnknownIssuer
            | Self::CertificateUntrusted(_)
            | Self::CertificateUnverifiable(_)
            | Self::ClientCertificateRejected(_)
            | Self::CaHashMismatch => Fault::Trust,
            Self::Local(_)
            | Self::InvalidServerName(_)
            | Self::ProxyUnresolved
            | Self::ProxyUnreachable { .. }
            | Self::NoTunnel { .. } => Fault::Local,
        }
    }

    /// Classifies an error of any layer by the innermost error that it wraps.
    pub(super) fn from_root_cause(error: &(dyn Error + 'static)) -> Self {
        let mut root = error;
        while let Some(inner) = wrapped_error(root) {
            root = inner;
        }
        if let Some(error) = root.downcast_ref::<rustls::Error>() {
            return Self::from_tls(error);
        }
        match root.downcast_ref::<io::Error>() {
            Some(error) => Self::from_io(error),
            None => Self::Broken(root.to_string()),
        }
    }

    fn from_io(error: &io::Error) -> Self {
        match Errno::from_io_error(error) {
            Some(Errno::CONNREFUSED) => Self::Refused,
            Some(
                Errno::MFILE
                | Errno::NFILE
                | Errno::NOMEM
                | Errno::NOBUFS
                | Errno::NOSPC
                | Errno::ADDRNOTAVAIL,
            ) => Self::Local(plain(error)),
            _ if error.kind() == io::ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Broken(plain(error)),
        }
    }

    pub(super) fn from_tls(error: &rustls::Error) -> Self {
        match error {
            rustls::Error::InvalidCertificate(cause) => match cause {
                CertificateError::ExpiredContext { .. } => Self::CertificateExpired,
                CertificateError::NotValidYetContext { .. } => Self::CertificateNotYetValid,
                CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                    Self::UnknownIssuer
                }
                _ => match Unverifiable::within(cause) {
                    Some(cause) => Self::CertificateUnverifiable(cause),
                    None => Self::CertificateUntrusted(cause.clone()),
                },
            },
            rustls::Error::AlertReceived(
                alert @ (AlertDescription::BadCertificate
                | AlertDescription::CertificateExpired
                | AlertDescription::CertificateRequired
                | AlertDescription::CertificateRevoked
                | AlertDescription::CertificateUnknown
                | AlertDescription::UnsupportedCertificate
                | AlertDescription::UnknownCA
                | AlertDescription::AccessDenied
                | AlertDescription::DecryptError),
            ) => Self::ClientCertificateRejected(*alert),
            _ => Self::Tls(error.clone()),
        }
    }
}

/// Whether a dial failed because the host did not answer at all.
pub(super) fn is_silence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::HostUnreachable)
}

fn wrapped_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>() {
        // The `source` of an `io::Error` skips the error that it wraps.
        Some(error) => Some(error.get_ref()?),
        None => error.source(),
    }
}
