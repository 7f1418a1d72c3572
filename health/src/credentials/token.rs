//! Tokens, in every form that RKE2 and k3s accept.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::HeaderValue;
use ring::digest::{SHA256, digest};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::TokenUse;
use crate::text::secret::is_bootstrap_token;

const TOKEN_BYTES_MAX: usize = 64 * 1024;

pub(super) struct Token {
    pub(super) header: HeaderValue,
    pub(super) ca_hash: Option<CaHash>,
}

/// The SHA-256 of a cluster's CA, in lower-case hex.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CaHash(String);

impl CaHash {
    /// What may be trusted of a server's `/cacerts`: all of it if the hash is the bundle's, else
    /// the one root whose hash it is.
    pub(crate) fn trusted_in(&self, bundle: &[u8]) -> Option<RootCertStore> {
        let whole = self.matches(bundle);
        let certificates = CertificateDer::pem_slice_iter(bundle).flatten();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.filter(|der| whole || self.matches(der)));
        (!roots.is_empty()).then_some(roots)
    }

    fn matches(&self, bytes: &[u8]) -> bool {
        digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>()
            == self.0
    }
}

pub(super) fn parse(text: &str, token_use: TokenUse) -> Result<Token, &'static str> {
    let text = text.trim();
    if text.is_empty() || text.contains(char::is_control) {
        return Err("does not hold one token; put the token alone on one line");
    }
    if text.len() > TOKEN_BYTES_MAX {
        return Err(
            "is longer than the limit of 64 KiB for a token; check that it is the right one",
        );
    }
    let (value, ca_hash) = match token_use {
        TokenUse::Bearer => (format!("Bearer {text}"), None),
        TokenUse::Join => join_token(text).ok_or(
            "holds a malformed K10 token; copy it again from the server's node-token file",
        )?,
    };
    let mut header = HeaderValue::try_from(value)
        .map_err(|_| "holds characters that no token has; copy it again")?;
    header.set_sensitive(true);
    Ok(Token { header, ca_hash })
}

fn join_token(text: &str) -> Option<(String, Option<CaHash>)> {
    let Some(full) = text.strip_prefix("K10") else {
        return Some((
            if is_bootstrap_token(text) { format!("Bearer {text}") } else { basic(text) },
            None,
        ));
    };
    let (hash, secret) = full.split_once("::").unwrap_or(("", full));
    if !(hash.is_empty() || hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        return None;
    }
    let value = match secret.split_once(':') {
        Some((_user, password)) if !password.is_empty() => basic(password),
        None if is_bootstrap_token(secret) => format!("Bearer {secret}"),
        _ => return None,
    };
    Some((value, (!hash.is_empty()).then(|| CaHash(hash.to_ascii_lowercase()))))
}

/// Whatever user a token names, only `node` may ask the agent routes.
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
