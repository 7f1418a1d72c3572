//! The kinds of probe, and what follows from each.

use crate::credentials::{CredentialFiles, Security};
use crate::judge::Tests;

// The variants' comments are the help text of `--probe`.
/// How a service's backends are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ProbeKind {
    /// Only clients' dials count
    None,
    /// The port answers a SYN
    Tcp,
    /// An upgrade succeeds, and pings are answered
    Websocket,
    /// A path answers 2xx
    Http,
    /// The same, over TLS
    Https,
    /// A Kubernetes apiserver is ready, and reaches its etcd
    Apiserver,
    /// An RKE2 or k3s supervisor is ready
    Supervisor,
    /// An etcd member has a leader, and answers a read
    Etcd,
}

impl ProbeKind {
    /// Whether the backends are part of a Kubernetes control plane.
    pub fn is_kubernetes(self) -> bool {
        matches!(self, Self::Apiserver | Self::Supervisor | Self::Etcd)
    }

    pub(crate) fn tests(self) -> Tests {
        match self {
            Self::None => Tests::None,
            Self::Tcp => Tests::Connect,
            _ => Tests::Both,
        }
    }

    pub(crate) fn security(self, credentials: &CredentialFiles) -> Security {
        match self {
            Self::None | Self::Tcp | Self::Http => Security::Plaintext,
            Self::Websocket | Self::Etcd if credentials.is_empty() => Security::Plaintext,
            Self::Websocket | Self::Etcd | Self::Https | Self::Apiserver | Self::Supervisor => {
                Security::Tls
            }
        }
    }

    /// A name that every server of this kind has in its certificate. `localhost` would not do,
    /// because the same CA signs it for every kubelet.
    pub(crate) fn shared_name(self) -> Option<&'static str> {
        match self {
            Self::Apiserver | Self::Supervisor => Some("kubernetes.default.svc"),
            _ => None,
        }
    }
}
