//! Tokens, in every form that RKE2 and k3s accept.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::HeaderValue;
use ring::digest::{SHA256, digest};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::error::Defect;
use crate::text::secret::is_bootstrap_token;

const TOKEN_BYTES_MAX: usize = 64 * 1024;
const SHA256_HEX_DIGITS: usize = 64;

/// How a token is presented to a server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TokenUse {
    /// The token is sent as it is.
    Bearer,
    /// The token is one for joining an RKE2 or k3s cluster, and is sent as an agent sends it.
    Join,
}

pub(super) struct Token {
    /// The value of the `Authorization` header.
    pub(super) header: HeaderValue,
    pub(super) ca_hash: Option<CaHash>,
}

/// The SHA-256 of a cluster's CA, in lower-case hex.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CaHash(String);

impl CaHash {
    /// Returns the certificates in a server's `/cacerts` that may be trusted: all of them if the
    /// hash is that of the whole bundle, and otherwise the one that has this hash.
    pub(crate) fn trusted_in(&self, bundle: &[u8]) -> Option<RootCertStore> {
        let is_bundle_trusted = self.matches(bundle);
        let trusted = CertificateDer::pem_slice_iter(bundle)
            .flatten()
            .filter(|der| is_bundle_trusted || self.matches(der));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted);
        if roots.is_empty() { None } else { Some(roots) }
    }

    pub(super) fn into_hex(self) -> String {
        self.0
    }

    fn matches(&self, bytes: &[u8]) -> bool {
        sha256_hex(bytes) == self.0
    }
}

pub(super) fn sha256_hex(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn parse(text: &str, token_use: TokenUse) -> Result<Token, Defect> {
    let text = text.trim();
    if text.is_empty() || text.contains(char::is_control) {
        return Err(Defect::NotOneToken);
    }
    if text.len() > TOKEN_BYTES_MAX {
        return Err(Defect::TokenTooLong);
    }
    let (value, ca_hash) = match token_use {
        TokenUse::Bearer => (bearer(text), None),
        TokenUse::Join => parse_join_token(text)?,
    };
    let mut header = HeaderValue::try_from(value).map_err(|_| Defect::InvalidTokenCharacters)?;
    header.set_sensitive(true);
    Ok(Token { header, ca_hash })
}

/// Returns the `Authorization` header's value and the CA's hash. The full form is
/// `K10<hash>::<user>:<password>` or `K10<hash>::<bootstrap token>`, and the short form is the
/// password or the bootstrap token alone.
fn parse_join_token(text: &str) -> Result<(String, Option<CaHash>), Defect> {
    let Some(full) = text.strip_prefix("K10") else {
        let value = if is_bootstrap_token(text) { bearer(text) } else { basic(text) };
        return Ok((value, None));
    };
    let (hash, secret) = full.split_once("::").unwrap_or(("", full));
    let ca_hash = if hash.is_empty() {
        None
    } else if hash.len() == SHA256_HEX_DIGITS && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Some(CaHash(hash.to_ascii_lowercase()))
    } else {
        return Err(Defect::MalformedJoinToken);
    };
    let value = match secret.split_once(':') {
        Some((_user, password)) if !password.is_empty() => basic(password),
        None if is_bootstrap_token(secret) => bearer(secret),
        _ => return Err(Defect::MalformedJoinToken),
    };
    Ok((value, ca_hash))
}

fn bearer(token: &str) -> String {
    format!("Bearer {token}")
}

/// The user is always `node`, whichever one the token names, because only that user may call the
/// routes for agents.
fn basic(password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("node:{password}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOTSTRAP: &str = "abcdef.0123456789abcdef";

    #[test]
    fn every_form_of_join_token_is_understood() {
        let hash = "ab".repeat(32);
        let bearer = format!("Bearer {BOOTSTRAP}");
        for (token, header, pinned) in [
            ("pass:word\r\n".to_owned(), basic("pass:word"), false),
            (BOOTSTRAP.to_owned(), bearer.clone(), false),
            (format!("K10{hash}::server:pass:word\n"), basic("pass:word"), true),
            (format!("K10{hash}::{BOOTSTRAP}"), bearer.clone(), true),
            ("K10::node:secret".to_owned(), basic("secret"), false),
        ] {
            let parsed = parse(&token, TokenUse::Join).unwrap();
            assert_eq!(
                (parsed.header.to_str().unwrap(), parsed.ca_hash.is_some()),
                (&*header, pinned)
            );
        }
        assert_eq!(basic("x"), "Basic bm9kZTp4");
    }

    #[test]
    fn malformed_tokens_are_refused() {
        for token in ["", " \n", "one\ntwo", "K10abc::node:secret", "K10::node:", "K10::secret"] {
            assert!(parse(token, TokenUse::Join).is_err(), "{token:?}");
        }
    }
}
