//! Keeps a secret that was put in the wrong place out of messages.
//!
//! Only a value with a recognisable form is hidden. A plain password looks like any other word.

use std::path::Path;

use super::message::printable;

const NOT_SHOWN: &str = "(not shown: it may be a secret)";

/// Text that occurs only in a secret.
const MARKERS: [&str; 6] = [
    // PEM, and the same in base64.
    "-----BEGIN",
    "LS0tLS1",
    // A kubeconfig, and the same in base64.
    "apiVersion:",
    "YXBpVmVyc2lvbj",
    // A JSON web token whose header begins with `alg` or with `kid`.
    "eyJhbGci",
    "eyJraWQi",
];

/// Whether `text` has the form of a secret: PEM, a kubeconfig, either of those in base64, or a JSON
/// web, join or bootstrap token. The secret may follow a directory that it was joined to.
pub fn has_its_form(text: &str) -> bool {
    let has_marker = MARKERS.iter().any(|marker| text.contains(marker));
    let has_join_token = text.split_once("K10").is_some_and(|(_, rest)| rest.contains("::"));
    let last_part = text.rsplit('/').next().unwrap_or(text);
    has_marker || has_join_token || is_bootstrap_token(last_part)
}

/// Returns a value for a message to repeat, or a placeholder if it has the form of a secret.
pub fn hidden(text: String) -> String {
    if has_its_form(&text) { NOT_SHOWN.to_owned() } else { text }
}

/// Returns a path for a message to repeat. If the path does not exist and has the form of a
/// secret, a placeholder replaces all that follows its last existing directory.
pub fn shown(path: &Path) -> String {
    let text = path.to_string_lossy();
    if path.symlink_metadata().is_ok() {
        return text.into_owned();
    }
    // A pasted token often has a space or a line break around it.
    let last_part = text.rsplit('/').next().unwrap_or_default().trim();
    if !has_its_form(&text) && !is_bootstrap_token(last_part) {
        return printable(&text);
    }
    let existing = path.ancestors().find(|ancestor| ancestor.is_dir()).unwrap_or(Path::new(""));
    existing.join(NOT_SHOWN).display().to_string()
}

/// Whether `text` is a Kubernetes bootstrap token, such as `abcdef.0123456789abcdef`.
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
    fn a_missing_file_is_named_unless_it_has_the_form_of_a_secret() {
        let directory = tempfile::tempdir().unwrap();
        for name in
            ["pki/kubelet-client-current.pem", "node-token", ".kube/config", "", "ca.ctr", "pki/ca"]
        {
            let path = directory.path().join(name);
            assert_eq!(shown(&path), path.display().to_string());
        }
        for secret in [
            "K10ab::server:my.key",
            "abcdef.0123456789abcdef",
            "missing/abcdef.0123456789abcdef\n",
            "LS0tLS1CRUdJTi/hunter2",
        ] {
            let hidden = format!("{}/{NOT_SHOWN}", directory.path().display());
            assert_eq!(shown(&directory.path().join(secret)), hidden);
        }
    }

    #[test]
    fn a_missing_path_cannot_forge_a_log_line() {
        assert_eq!(shown(Path::new("missing\nfile")), r"missing\nfile");
    }
}
