//! The settings of one service's monitor.

use std::time::Duration;

use crate::Target;
use crate::credentials::{CredentialFiles, CredentialSource, TokenUse};
use crate::discovery::Discovery;
use crate::egress::Egress;
use crate::judge::Policy;
use crate::probe::ProbeKind;

/// How one service's backends are found, probed and judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The service's name, for the log.
    pub service: String,
    /// The node's name, which decides which backend this node prefers.
    pub node_name: String,
    /// The configured backends.
    pub backends: Vec<Target>,
    /// How to learn of further backends. With `None`, only the configured ones are used.
    pub discovery: Option<Discovery>,
    /// How the backends are checked.
    pub probe: ProbeKind,
    /// The path that the probe requests in place of its default.
    pub probe_path: Option<String>,
    /// The credentials for probes and discovery.
    pub credentials: CredentialFiles,
    /// The egress proxy, if there is one.
    pub egress: Option<Egress>,
    /// How long a backend must fail a test, on a good link, before its connections are reset.
    pub failover_after: Duration,
    /// Whether a backend gets no connections until it has passed readiness.
    pub refuse_unready: bool,
    /// Whether the service only observes. It relays nothing, and logs what it would have done.
    pub observe: bool,
}

impl Settings {
    pub(super) fn policy(&self) -> Policy {
        Policy {
            failover_after: self.failover_after,
            tests: self.probe.tests(),
            refuse_unready: self.refuse_unready,
        }
    }

    /// Whether this is one of a node's pair of services, and the one with this kind of probe.
    pub(super) fn is_paired_as(&self, kind: ProbeKind) -> bool {
        self.probe == kind && self.discovery.as_ref().is_some_and(|discovery| discovery.paired)
    }

    pub(super) fn credential_source(&self) -> CredentialSource {
        let is_supervisor = self.probe == ProbeKind::Supervisor;
        CredentialSource {
            files: self.credentials.clone(),
            token_use: if is_supervisor { TokenUse::Join } else { TokenUse::Bearer },
            security: self.probe.security(&self.credentials),
        }
    }
}
