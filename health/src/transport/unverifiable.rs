//! Says which algorithm keeps a server's certificate from being verified.

use std::sync::Arc;

use rustls::crypto::{ActiveKeyExchange, SupportedKxGroup};
use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, Error, NamedGroup, OtherError, RootCertStore, SignatureScheme};
use x509_parser::parse_x509_certificate;

use crate::algorithms::{unsupported_in, unsupported_public_key};

/// A server whose key needs one of these shows its certificate only to a client that offers it.
pub(super) const UNSUPPORTED_SCHEMES: [SignatureScheme; 2] =
    [SignatureScheme::ECDSA_NISTP521_SHA512, SignatureScheme::ED448];

/// In each message, "its" is the backend's.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unverifiable {
    #[error("its certificate has a key for {0}")]
    Key(&'static str),
    #[error("its certificate's CA has a key for {0}")]
    CaKey(&'static str),
    #[error("its certificate chain is signed by {0}")]
    Signature(&'static str),
}

impl From<Unverifiable> for Error {
    fn from(cause: Unverifiable) -> Self {
        CertificateError::Other(OtherError(Arc::new(cause))).into()
    }
}

impl Unverifiable {
    pub(super) fn within(error: &CertificateError) -> Option<Self> {
        let CertificateError::Other(OtherError(cause)) = error else { return None };
        cause.downcast_ref().cloned()
    }
}

pub(super) fn check_key(certificate: &CertificateDer<'_>) -> Result<(), Error> {
    let Ok((_, certificate)) = parse_x509_certificate(certificate) else { return Ok(()) };
    match unsupported_public_key(certificate.public_key().raw) {
        Some(algorithm) => Err(Unverifiable::Key(algorithm).into()),
        None => Ok(()),
    }
}

/// Replaces the error from verifying a chain with one that names the algorithm, if that is the cause.
pub(super) fn explain(
    error: Error,
    certificate: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &RootCertStore,
) -> Error {
    let Error::InvalidCertificate(
        CertificateError::UnsupportedSignatureAlgorithmContext { signature_algorithm_id, .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext {
            signature_algorithm_id,
            ..
        },
    ) = &error
    else {
        return error;
    };
    // The CA's key comes first, because signing again with another hash would not help then.
    if let Some(algorithm) = unsupported_ca_key(certificate, intermediates, roots) {
        return Unverifiable::CaKey(algorithm).into();
    }
    match unsupported_in(signature_algorithm_id) {
        Some(algorithm) => Unverifiable::Signature(algorithm).into(),
        None => error,
    }
}

fn unsupported_ca_key(
    certificate: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &RootCertStore,
) -> Option<&'static str> {
    for (position, der) in [certificate].into_iter().chain(intermediates).enumerate() {
        let Ok((_, parsed)) = parse_x509_certificate(der) else { continue };
        let mut keys = Vec::new();
        if position > 0 {
            keys.push(parsed.public_key().raw);
        }
        // A trust anchor's subject lacks the tag and the length that an issuer begins with.
        for root in &roots.roots {
            if parsed.issuer().as_raw().ends_with(&root.subject) {
                keys.push(&root.subject_public_key_info);
            }
        }
        if let Some(algorithm) = keys.into_iter().find_map(unsupported_public_key) {
            return Some(algorithm);
        }
    }
    None
}

/// In TLS 1.2 a server shows a P-521 certificate only to a client that also offers that curve for
/// the key exchange. The handshake that offers this ends at the certificate, before any exchange.
#[derive(Debug)]
pub(super) struct OfferedP521;

impl SupportedKxGroup for OfferedP521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        Err(Error::General("P-521 is not supported for the key exchange".to_owned()))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
