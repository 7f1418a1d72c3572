//! The CA by which one cluster is told from another.

use serde::{Deserialize, Serialize};

use super::contents::Contents;
use super::files::CredentialFiles;
use super::pem;
use super::token::{self, TokenUse, sha256_hex};

/// This bounds the state file. The bundle of a cluster holds a few certificates.
const FINGERPRINTS_MAX: usize = 16;

/// What the credential files show of the cluster that this node belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClusterCa {
    /// No CA is configured, or it cannot be read.
    #[default]
    Unknown,
    /// RKE2 or k3s has not written the CA, so the node belongs to no cluster.
    Absent,
    /// The SHA-256 of each CA's public key, in the bundle's order, or the hash in a join token.
    Known(Vec<String>),
}

impl ClusterCa {
    pub(super) fn of(files: &CredentialFiles, contents: &Contents, token_use: TokenUse) -> Self {
        if let Some(ca) = &contents.ca {
            let Ok(roots) = pem::roots(ca) else { return Self::Unknown };
            let cas = roots.roots.iter().take(FINGERPRINTS_MAX);
            return Self::Known(cas.map(|ca| sha256_hex(&ca.subject_public_key_info)).collect());
        }
        if files.generated && files.ca.is_some() {
            return Self::Absent;
        }
        let token = contents.token.as_ref().map(|file| token::parse(&file.text, token_use));
        match token.and_then(Result::ok).and_then(|token| token.ca_hash) {
            Some(hash) => Self::Known(vec![hash.into_hex()]),
            None => Self::Unknown,
        }
    }

    /// Whether what was learnt under the `earlier` CA still applies.
    ///
    /// During a rotation a bundle holds the old CA and the new one. A certificate in common is not
    /// enough, though, because an organisation's clusters may share a root. A cluster's own CA
    /// comes first in its bundle.
    pub(crate) fn continues(&self, earlier: &Self) -> bool {
        let starts_in = |one: &[String], other: &[String]| {
            one.first().is_some_and(|first| other.contains(first))
        };
        match (earlier, self) {
            (Self::Known(earlier), Self::Known(now)) => {
                starts_in(earlier, now) || starts_in(now, earlier)
            }
            (Self::Known(_) | Self::Unknown, Self::Absent) => false,
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ClusterCa::{Absent, Unknown};
    use super::*;

    fn bundle(names: &str) -> ClusterCa {
        ClusterCa::Known(names.split(' ').map(str::to_owned).collect())
    }

    #[test]
    fn a_rotation_continues_a_cluster_and_a_reinstall_does_not() {
        for (earlier, now, continues) in [
            (bundle("old"), bundle("old"), true),
            (bundle("old"), bundle("new old"), true),
            (bundle("old"), bundle("old new"), true),
            (bundle("old new"), bundle("new"), true),
            (bundle("old"), bundle("new"), false),
            (bundle("old root"), bundle("new root"), false),
            (bundle("old"), Absent, false),
            (bundle("old"), Unknown, true),
            (Unknown, Absent, false),
            (Unknown, bundle("new"), true),
            (Absent, bundle("new"), true),
            (Absent, Absent, true),
        ] {
            assert_eq!(now.continues(&earlier), continues, "from {earlier:?} to {now:?}");
        }
    }
}
