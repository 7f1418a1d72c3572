//! Who we are to a backend and whom we trust, as files say it and as it changes.

#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod kubeconfig;
mod token;

use std::cell::OnceCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use hyper::header::HeaderValue;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

pub(crate) use self::token::CaHash;
use crate::text::{self, secret::shown};

/// A kubeconfig with thousands of contexts, each with its certificates inline.
const FILE_MIB_MAX: usize = 16;

/// One sentence that names the file and the remedy. It never holds a file's contents.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CredentialError(String);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CredentialFiles {
    pub kubeconfig: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub token: Option<PathBuf>,
    /// The files are another program's to write, so at start they may be missing or half written.
    pub generated: bool,
}

/// The files' contents, to be compared with the next reading.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Contents {
    ca: Option<Text>,
    cert: Option<Text>,
    key: Option<Text>,
    token: Option<Text>,
    server_name: Option<String>,
    /// A file that is expected to appear, as a kubelet's certificate does after it has joined.
    pub(crate) awaited: Option<String>,
}

#[derive(PartialEq, Eq)]
struct Text {
    /// Where it is from, for messages.
    origin: String,
    text: String,
}

pub(crate) struct Credentials {
    /// Empty until `ca_hash` has been matched against a server's CA.
    pub(crate) roots: OnceCell<Arc<RootCertStore>>,
    pub(crate) ca_hash: Option<CaHash>,
    pub(crate) identity: Option<Arc<CertifiedKey>>,
    /// Of the identity.
    pub(crate) expiry: Option<SystemTime>,
    pub(crate) authorization: Option<HeaderValue>,
    pub(crate) server_name: Option<String>,
}

/// What a token is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TokenUse {
    Bearer,
    /// Joining an RKE2 or k3s cluster.
    Join,
}

impl CredentialFiles {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn read(&self) -> Result<Contents, CredentialError> {
        let mut contents = match &self.kubeconfig {
            Some(path) => kubeconfig::read(path)?,
            None => Contents::default(),
        };
        for (path, what, place) in [
            (&self.ca, "CA", &mut contents.ca),
            (&self.cert, "certificate", &mut contents.cert),
            (&self.key, "key", &mut contents.key),
            (&self.token, "token", &mut contents.token),
        ] {
            match path {
                Some(path) if self.generated => {
                    *place = Text::read_or_await(what, path, &mut contents.awaited)?
                }
                Some(path) => {
                    *place = Some(
                        Text::read(what, path).map_err(|error| unreadable(what, path, &error))?,
                    )
                }
                None => {}
            }
        }
        Ok(contents)
    }
}

impl Text {
    fn read(what: &str, path: &Path) -> io::Result<Self> {
        Ok(Self {
            origin: format!("the {what} file {}", path.display()),
            text: text::read_up_to(path, FILE_MIB_MAX)?,
        })
    }

    fn read_or_await(
        what: &str,
        path: &Path,
        awaited: &mut Option<String>,
    ) -> Result<Option<Self>, CredentialError> {
        match Self::read(what, path) {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                awaited.get_or_insert_with(|| {
                    format!("the {what} file {} does not exist yet", shown(path))
                });
                Ok(None)
            }
            Err(error) => Err(unreadable(what, path, &error)),
        }
    }

    fn invalid(&self, problem: &str) -> CredentialError {
        CredentialError(format!("{} {problem}", self.origin))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, CredentialError> {
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(self.pem().as_bytes()).collect();
        chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
            self.invalid("holds no valid certificate; give one in PEM form (BEGIN CERTIFICATE)")
        })
    }

    /// Without the indentation and trailing spaces that pasting adds.
    fn pem(&self) -> String {
        self.text.lines().flat_map(|line| [line.trim(), "\n"]).collect()
    }
}

fn unreadable(what: &str, path: &Path, error: &io::Error) -> CredentialError {
    let (path, cause) = (shown(path), text::plain(error));
    CredentialError(format!(
        "cannot read the {what} file {path}: {cause}; check the path and its permissions"
    ))
}

impl Contents {
    pub(crate) fn awaiting(reason: String) -> Self {
        Self { awaited: Some(reason), ..Self::default() }
    }

    /// `needs_trust`: the probe uses TLS, so without a CA of its own it needs the system's.
    pub(crate) fn parse(
        &self,
        token_use: TokenUse,
        needs_trust: bool,
    ) -> Result<Credentials, CredentialError> {
        let identity = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Some(Arc::new(identity(cert, key)?)),
            (Some(lone), None) | (None, Some(lone)) if self.awaited.is_none() => {
                return Err(lone.invalid("is half of a pair; give both a certificate and its key"));
            }
            _ => None,
        };
        let token = self.token.as_ref().map(|token| {
            token::parse(&token.text, token_use).map_err(|problem| token.invalid(problem))
        });
        let (authorization, ca_hash) =
            token.transpose()?.map_or((None, None), |token| (Some(token.header), token.ca_hash));
        let roots = match (&self.ca, &self.token) {
            (Some(ca), _) => Some(roots(ca)?),
            _ if ca_hash.is_some() => None,
            _ if self.awaited.is_some() || !needs_trust => Some(RootCertStore::empty()),
            (None, Some(token)) if token_use == TokenUse::Join => {
                return Err(token
                    .invalid("does not say whom to trust; add --ca, or use the full K10 token"));
            }
            _ => Some(system_roots()),
        };
        Ok(Credentials {
            roots: roots.map(Arc::new).map_or_else(OnceCell::new, OnceCell::from),
            ca_hash,
            // A token outranks a certificate at the server, and costs it far more.
            authorization: authorization.filter(|_| identity.is_none()),
            expiry: identity.as_deref().and_then(expiry),
            identity,
            server_name: self.server_name.clone(),
        })
    }
}

fn identity(cert: &Text, key: &Text) -> Result<CertifiedKey, CredentialError> {
    let chain = cert.certificates()?;
    let signer = PrivateKeyDer::from_pem_slice(key.pem().as_bytes()).ok();
    let signer = signer.and_then(|der| rustls::crypto::ring::sign::any_supported_type(&der).ok());
    let signer = signer.ok_or_else(|| {
        key.invalid(
            "holds no usable key; give an unencrypted RSA, ECDSA or Ed25519 key in PEM form",
        )
    })?;
    let identity = CertifiedKey::new(chain, signer);
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
            Err(key.invalid(&format!("does not belong to {}; give a matching pair", cert.origin)))
        }
        Err(rustls::Error::InvalidCertificate(rustls::CertificateError::BadEncoding)) => {
            Err(cert.invalid("holds a certificate that cannot be parsed; copy it again"))
        }
        // The rest is left to the server: Go accepts version 1 certificates, which rustls does not.
        _ => Ok(identity),
    }
}

fn expiry(identity: &CertifiedKey) -> Option<SystemTime> {
    let (_, certificate) = x509_parser::parse_x509_certificate(identity.cert.first()?).ok()?;
    Some(certificate.validity().not_after.to_datetime().into())
}

fn roots(ca: &Text) -> Result<RootCertStore, CredentialError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(ca.certificates()?);
    if roots.is_empty() {
        return Err(ca.invalid(
            "holds no certificate that can be parsed; give the cluster's CA in PEM form",
        ));
    }
    Ok(roots)
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}
