//! Keeps a secret that was put in the wrong place out of messages.

use std::path::Path;

const NOT_SHOWN: &str = "(not shown: it may be a secret)";

const EXTENSIONS: [&str; 12] = [
    "cert",
    "conf",
    "crt",
    "env",
    "json",
    "key",
    "kubeconfig",
    "pem",
    "toml",
    "txt",
    "yaml",
    "yml",
];
const USUAL_NAMES: [&str; 5] = ["agent-token", "config", "kubeconfig", "node-token", "token"];

/// Whether this holds PEM, a kubeconfig, either in base64, or a JSON web, join or bootstrap token.
pub fn has_its_form(text: &str) -> bool {
    let is_join_token = |(_, rest): (_, &str)| rest.contains("::");
    ["-----BEGIN", "LS0tLS1", "apiVersion:", "YXBpVmVyc2lvbj", "eyJhbGci", "eyJraWQi"]
        .iter()
        .any(|mark| text.contains(mark))
        || text.split_once("K10").is_some_and(is_join_token)
        || text.rsplit('/').next().is_some_and(is_bootstrap_token)
}

/// For a word that a message is about to repeat.
pub fn hidden(text: String) -> String {
    if has_its_form(&text) { NOT_SHOWN.to_owned() } else { text }
}

/// A password has no form, so a path that leads nowhere is shown only if it is named as
/// files are. Otherwise the part of it that exists is.
pub fn shown(path: &Path) -> String {
    let text = path.to_string_lossy();
    let name = text.rsplit('/').next().unwrap_or_default();
    let has_extension = name.rsplit_once('.').is_some_and(|(_, end)| EXTENSIONS.contains(&end));
    let is_a_name = (has_extension || USUAL_NAMES.contains(&name)) && !has_its_form(&text);
    if is_a_name || path.symlink_metadata().is_ok() {
        return text.into_owned();
    }
    let existing = path.ancestors().find(|ancestor| ancestor.is_dir()).unwrap_or(Path::new(""));
    existing.join(NOT_SHOWN).display().to_string()
}

pub fn is_bootstrap_token(text: &str) -> bool {
    let is_part = |part: &str, len| {
        part.len() == len && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
    };
    text.split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_file_is_named_only_if_it_is_named_as_files_are() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["pki/kubelet-client-current.pem", "node-token", ".kube/config", ""] {
            let path = directory.path().join(name);
            assert_eq!(shown(&path), path.display().to_string());
        }
        for secret in
            ["hunter2", "hun/ter+2==", "hunter.2", "my-secret-token", "K10ab::server:my.key"]
        {
            let hidden = format!("{}/{NOT_SHOWN}", directory.path().display());
            assert_eq!(shown(&directory.path().join(secret)), hidden);
        }
    }
}
