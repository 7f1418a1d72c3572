//! Credentials in the form in which connections use them.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::SystemTime;

use hyper::header::HeaderValue;
use rustls::RootCertStore;
use rustls::sign::CertifiedKey;

use super::contents::Contents;
use super::error::{CredentialError, Defect};
use super::pem;
use super::token::{self, CaHash, Token, TokenUse};

/// Whether connections to the backends are encrypted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Security {
    Plaintext,
    /// Without a CA of its own, the service trusts the system's.
    Tls,
}

pub(crate) struct Credentials {
    /// The trusted CAs. With only a `ca_hash`, this is unset until a server's CA has matched it.
    pub(crate) roots: OnceCell<Arc<RootCertStore>>,
    pub(crate) ca_hash: Option<CaHash>,
    /// The client certificate and its key.
    pub(crate) identity: Option<Arc<CertifiedKey>>,
    /// When the client certificate expires.
    pub(crate) expiry: Option<SystemTime>,
    /// The Node whose kubelet the client certificate identifies, if any.
    pub(crate) node_name: Option<String>,
    /// The `Authorization` header, which is sent only if there is no client certificate.
    pub(crate) authorization: Option<HeaderValue>,
    /// A kubeconfig's `tls-server-name`.
    pub(crate) server_name: Option<String>,
}

impl Credentials {
    pub(crate) fn parse(
        contents: &Contents,
        token_use: TokenUse,
        security: Security,
    ) -> Result<Self, CredentialError> {
        let identity = parse_identity(contents)?;
        let (mut authorization, ca_hash) = match parse_token(contents, token_use)? {
            Some(token) => (Some(token.header), token.ca_hash),
            None => (None, None),
        };
        // A server would check the token in preference to the certificate, at a far higher cost.
        if identity.is_some() {
            authorization = None;
        }
        let roots = match &contents.ca {
            Some(ca) => OnceCell::from(Arc::new(pem::roots(ca)?)),
            None if ca_hash.is_some() => OnceCell::new(),
            None => OnceCell::from(Arc::new(default_roots(contents, token_use, security)?)),
        };
        Ok(Self {
            roots,
            ca_hash,
            expiry: identity.as_ref().and_then(pem::expiry),
            node_name: identity.as_ref().and_then(pem::node_name),
            identity: identity.map(Arc::new),
            authorization,
            server_name: contents.server_name.clone(),
        })
    }
}

fn parse_identity(contents: &Contents) -> Result<Option<CertifiedKey>, CredentialError> {
    match (&contents.cert, &contents.key) {
        (Some(cert), Some(key)) => Ok(Some(pem::identity(cert, key)?)),
        (Some(half), None) | (None, Some(half)) if contents.awaited.is_none() => {
            Err(half.invalid(Defect::HalfOfPair))
        }
        _ => Ok(None),
    }
}

fn parse_token(contents: &Contents, token_use: TokenUse) -> Result<Option<Token>, CredentialError> {
    let Some(file) = &contents.token else { return Ok(None) };
    let token = token::parse(&file.text, token_use).map_err(|defect| file.invalid(defect))?;
    Ok(Some(token))
}

/// The CAs to trust when neither a CA file nor a join token names one.
fn default_roots(
    contents: &Contents,
    token_use: TokenUse,
    security: Security,
) -> Result<RootCertStore, CredentialError> {
    let mut roots = RootCertStore::empty();
    if contents.awaited.is_some() || security == Security::Plaintext {
        return Ok(roots);
    }
    if let Some(token) = &contents.token
        && token_use == TokenUse::Join
    {
        return Err(token.invalid(Defect::TokenWithoutCa));
    }
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Ok(roots)
}
