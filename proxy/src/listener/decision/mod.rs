//! Decides whether hawser takes the new connections of a shared port. It is pure.
//!
//! A node with hawser must never be worse off than the same node without it. So beside another
//! listener hawser takes a port only with proof that it can serve, and gives it back without.

use std::net::SocketAddr;
use std::time::Instant;

use hawser_health::Proof;

use super::proof_history::ProofHistory;
use crate::failure::{Diagnostic, FailureKind};

pub(crate) struct PortFacts<'a> {
    /// Every address of the port's service, such as the two loopbacks.
    pub(crate) service_addresses: &'a [SocketAddr],
    /// The address of each other program's listener with the same port number.
    pub(crate) other_listeners: &'a [SocketAddr],
    /// Why the kernel's table of sockets cannot be read. `other_listeners` is then out of date.
    pub(crate) table_error: Option<&'a str>,
    pub(crate) role: PortRole,
    /// The port was worked out from a node's files, and that could be wrong.
    pub(crate) is_inferred: bool,
    pub(crate) knows_a_backend: bool,
    pub(crate) proof: &'a ProofHistory,
    /// hawser is able to reset the other listener's connections.
    pub(crate) can_reclaim: bool,
}

/// What hawser does on a shared port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortRole {
    /// It does not listen.
    Absent,
    /// It serves while nobody else listens. A listener that joins gets the new connections.
    Standby,
    /// It gets every new connection.
    Active,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Activate,
    StandBy,
    Leave(SkipReason),
    /// hawser listens, and cannot see who else does, so it changes nothing.
    Unchanged,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SkipReason {
    #[error("the kernel's table of sockets cannot be read: {0}")]
    TableUnreadable(String),
    #[error("a real server seems to own the port, as something listens on {0}")]
    RealServer(SocketAddr),
    #[error("no backend is known yet")]
    NoBackendKnown,
    #[error("no backend is known: {0}")]
    NoBackendFound(String),
    #[error("no backend has passed readiness under the present settings yet")]
    Unchecked,
    #[error("the node has yet to join: {0}")]
    NotJoined(String),
    #[error("the credentials cannot be used: {0}")]
    CredentialsUnusable(String),
    #[error("hawser and the servers do not accept each other: {0}")]
    Rejected(String),
    #[error("no backend is ready: {0}")]
    NoBackendReady(String),
}

impl SkipReason {
    /// Whether hawser would listen on the port if a backend were ready.
    pub(crate) fn awaits_proof(&self) -> bool {
        !matches!(
            self,
            Self::TableUnreadable(_)
                | Self::RealServer(_)
                | Self::NoBackendKnown
                | Self::NoBackendFound(_)
        )
    }

    pub(crate) fn is_normal_at_start(&self) -> bool {
        matches!(self, Self::NoBackendKnown | Self::NoBackendFound(_) | Self::Unchecked)
    }
}

impl Diagnostic for SkipReason {
    fn kind(&self) -> FailureKind {
        FailureKind::Runtime
    }

    fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::TableUnreadable(_) => {
                "allow hawser AF_NETLINK sockets and /proc, and enough open files"
            }
            Self::RealServer(_) => "check the node's role, and what `ss -ltnp` shows on the port",
            Self::NoBackendKnown | Self::NoBackendFound(_) => {
                "check that the servers' name resolves for hawser, or give --backend an address"
            }
            Self::Unchecked => "wait for the first probes",
            Self::NotJoined(_) => "start RKE2 or k3s, or give --data-dir if the node has joined",
            Self::CredentialsUnusable(_) => "correct the file, or let hawser read it",
            Self::Rejected(_) => "check the CA, the identity and its rights, and this host's clock",
            Self::NoBackendReady(_) => {
                "check the servers, and that hawser has the route and proxy that RKE2 or k3s has"
            }
        };
        Some(remedy.to_owned())
    }
}

pub(crate) fn decide(now: Instant, facts: &PortFacts<'_>) -> Decision {
    let decision = decide_from_listeners(now, facts);
    // Without the table, hawser may give up what it has, and takes no more.
    match (facts.table_error, facts.role) {
        (Some(error), PortRole::Absent) => {
            Decision::Leave(SkipReason::TableUnreadable(error.to_owned()))
        }
        (Some(_), PortRole::Standby) if !matches!(decision, Decision::Leave(_)) => {
            Decision::Unchanged
        }
        _ => decision,
    }
}

fn decide_from_listeners(now: Instant, facts: &PortFacts<'_>) -> Decision {
    let others = facts.other_listeners;
    if let Some(server) = real_server(others, facts.is_inferred) {
        return Decision::Leave(SkipReason::RealServer(server));
    }
    if !facts.knows_a_backend {
        return Decision::Leave(match facts.proof.latest() {
            Proof::NoBackend(detail) => SkipReason::NoBackendFound(detail.clone()),
            _ => SkipReason::NoBackendKnown,
        });
    }
    if facts.proof.is_ready() {
        return Decision::Activate;
    }
    // Yielding is final if the connections cannot be reclaimed. It is then not worth it for an
    // outage, which the other listener most likely suffers too.
    let waits_out_the_outage = !facts.can_reclaim && facts.proof.is_merely_unreachable();
    if facts.role == PortRole::Active
        && (facts.proof.is_in_grace_period(now) || waits_out_the_outage)
    {
        return Decision::Activate;
    }
    // An older built-in balancer listens on one loopback only. A client of `localhost` tries both,
    // so serving the other one would take that client from it.
    if others.iter().any(|other| facts.service_addresses.contains(other)) {
        return Decision::Leave(lack_of_proof(facts.proof.latest()));
    }
    Decision::StandBy
}

/// Finds another program's listener that looks like an apiserver's or etcd's own.
///
/// Our bind would succeed beside such a server and silently take its local traffic. It is told
/// from the built-in balancer by its address, because that balancer listens only on loopback.
pub(crate) fn real_server(others: &[SocketAddr], is_inferred: bool) -> Option<SocketAddr> {
    others.iter().copied().find(|other| {
        let ip = other.ip();
        ip.is_unspecified() || (is_inferred && !ip.is_loopback())
    })
}

pub(crate) fn lack_of_proof(proof: &Proof) -> SkipReason {
    match proof.clone() {
        Proof::NoBackend(detail) => SkipReason::NoBackendFound(detail),
        Proof::CredentialsMissing(detail) => SkipReason::NotJoined(detail),
        Proof::CredentialsUnusable(detail) => SkipReason::CredentialsUnusable(detail),
        Proof::Rejected(detail) => SkipReason::Rejected(detail),
        Proof::Unreachable(detail) => SkipReason::NoBackendReady(detail),
        _ => SkipReason::Unchecked,
    }
}

#[cfg(test)]
mod tests;
