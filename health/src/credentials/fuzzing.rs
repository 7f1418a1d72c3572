//! Encodings, kubeconfigs, PEM and tokens.

use std::path::Path;

use super::{Contents, CredentialError, Text, TokenUse, kubeconfig};
use crate::text;

pub fn credentials(bytes: &[u8]) {
    let Some(text) = text::decode(bytes.to_vec()) else { return };
    assert!(!text::printable(&text).contains(char::is_control));
    let file = || Text { origin: "it".to_owned(), text: text.clone() };
    let readings = [
        kubeconfig::parse(Path::new("it"), &file(), |_, _, _| Ok(None)),
        Ok(Contents { ca: Some(file()), ..Contents::default() }),
        Ok(Contents { cert: Some(file()), key: Some(file()), ..Contents::default() }),
        Ok(Contents { token: Some(file()), ..Contents::default() }),
    ];
    for reading in readings {
        let Ok(contents) = reading.inspect_err(assert_discreet) else { continue };
        for token_use in [TokenUse::Bearer, TokenUse::Join] {
            let parsed = contents.parse(token_use, false).inspect_err(assert_discreet);
            if let Some(hash) = parsed.ok().and_then(|credentials| credentials.ca_hash) {
                hash.trusted_in(bytes);
            }
        }
    }
}

/// The seeds' secrets are `hunter2`. Only the name of an entry may be repeated.
fn assert_discreet(CredentialError(message): &CredentialError) {
    assert!(!message.contains(char::is_control), "{message}");
    assert!(!message.contains("hunter2") || message.contains(" named \""), "{message}");
}
