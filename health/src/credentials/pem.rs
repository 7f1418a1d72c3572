//! Certificates and keys in PEM form.

use std::time::SystemTime;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, InconsistentKeys, RootCertStore};

use super::contents::Text;
use super::error::{CredentialError, Defect};
use crate::algorithms::unsupported_in;

/// Parses a client certificate and its key, and checks that they belong together.
pub(super) fn identity(cert: &Text, key: &Text) -> Result<CertifiedKey, CredentialError> {
    let chain = certificates(cert)?;
    let der = PrivateKeyDer::from_pem_slice(trim_lines(key).as_bytes())
        .map_err(|_| key.invalid(Defect::NoKey))?;
    let signer = any_supported_type(&der).map_err(|_| match unsupported_in(der.secret_der()) {
        Some(algorithm) => key.invalid(Defect::UnsupportedKey(algorithm)),
        None => key.invalid(Defect::NoKey),
    })?;
    let identity = CertifiedKey::new(chain, signer);
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(key.invalid(Defect::KeyMismatch { certificate_origin: cert.origin.clone() }))
        }
        Err(rustls::Error::InvalidCertificate(CertificateError::BadEncoding)) => {
            Err(cert.invalid(Defect::MalformedCertificate))
        }
        // Other errors are left to the server: Go accepts version 1 certificates, and rustls does not.
        _ => Ok(identity),
    }
}

/// Returns when the client certificate expires, or `None` if it cannot be parsed.
pub(super) fn expiry(identity: &CertifiedKey) -> Option<SystemTime> {
    let (_, certificate) = x509_parser::parse_x509_certificate(identity.cert.first()?).ok()?;
    Some(certificate.validity().not_after.to_datetime().into())
}

/// Returns the Node's name if Kubernetes takes the client certificate for a kubelet's.
pub(super) fn node_name(identity: &CertifiedKey) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(identity.cert.first()?).ok()?;
    let subject = certificate.subject();
    let is_node = subject.iter_organization().any(|group| group.as_str() == Ok("system:nodes"));
    let name = subject.iter_common_name().last()?.as_str().ok()?.strip_prefix("system:node:")?;
    // The name becomes part of a path, and no Node has other characters in its name.
    let is_valid = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    if is_node && is_valid { Some(name.to_owned()) } else { None }
}

/// Parses a CA bundle, of which at least one certificate must be usable.
pub(super) fn roots(ca: &Text) -> Result<RootCertStore, CredentialError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(ca)?);
    if roots.is_empty() {
        return Err(ca.invalid(Defect::NoUsableCa));
    }
    Ok(roots)
}

fn certificates(file: &Text) -> Result<Vec<CertificateDer<'static>>, CredentialError> {
    let pem = trim_lines(file);
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(file.invalid(Defect::NoCertificate)),
    }
}

/// Removes the indentation and trailing spaces that pasting adds.
fn trim_lines(file: &Text) -> String {
    file.text.lines().flat_map(|line| [line.trim(), "\n"]).collect()
}
