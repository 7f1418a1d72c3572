//! The fuzz target for text encodings, kubeconfigs, PEM and tokens.

use std::path::Path;

use super::contents::{Contents, Text};
use super::error::CredentialError;
use super::kubeconfig;
use super::parsed::{Credentials, Security};
use super::token::TokenUse;
use crate::text;

/// Parses `bytes` as each kind of credential file, and checks that no error shows a secret.
pub fn credentials(bytes: &[u8]) {
    let Some(text) = text::decode(bytes.to_vec()) else { return };
    assert!(!text::printable(&text).contains(char::is_control));
    let _ = kubeconfig::kubeconfig_server(&text);
    let file = || Text { origin: "it".to_owned(), text: text.clone() };
    let readings = [
        kubeconfig::parse(Path::new("it"), &file(), |_, _, _| Ok(None)),
        Ok(Contents { ca: Some(file()), ..Contents::default() }),
        Ok(Contents { cert: Some(file()), key: Some(file()), ..Contents::default() }),
        Ok(Contents { token: Some(file()), ..Contents::default() }),
    ];
    for reading in readings {
        match reading {
            Ok(contents) => parse(&contents, bytes),
            Err(error) => assert_shows_no_secret(&error),
        }
    }
}

fn parse(contents: &Contents, ca_bundle: &[u8]) {
    for token_use in [TokenUse::Bearer, TokenUse::Join] {
        match Credentials::parse(contents, token_use, Security::Plaintext) {
            Ok(Credentials { ca_hash: Some(hash), .. }) => {
                let _ = hash.trusted_in(ca_bundle);
            }
            Ok(_) => {}
            Err(error) => assert_shows_no_secret(&error),
        }
    }
}

/// Every secret in the seed corpus is `hunter2`. A message may repeat only the name of an entry.
fn assert_shows_no_secret(error: &CredentialError) {
    let message = error.to_string();
    assert!(!message.contains(char::is_control), "{message}");
    assert!(!message.contains("hunter2") || message.contains(" named \""), "{message}");
}
