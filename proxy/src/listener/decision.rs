//! Decides whether hawser should listen on a shared port. It is pure.

use std::net::SocketAddr;
use std::time::Duration;

/// How long hawser may keep the port from another listener without having reached any backend.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct PortFacts<'a> {
    pub(crate) address: SocketAddr,
    /// The address of each listener with the same port number, ours included.
    pub(crate) listeners: &'a [SocketAddr],
    /// How many of those listeners are ours.
    pub(crate) ours: usize,
    /// The port was worked out from a node's files, and that could be wrong.
    pub(crate) is_inferred: bool,
    pub(crate) knows_a_backend: bool,
    pub(crate) has_reached_a_backend: bool,
    pub(crate) running_for: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SkipReason {
    #[error("a real server seems to own the port, as something listens on {0}")]
    RealServer(SocketAddr),
    #[error("no backend is known yet")]
    NoBackendKnown,
    #[error("no backend has been reached since the start, and the other listener may do better")]
    NoBackendReached,
}

/// Returns why hawser should not listen on the port, or `None` if it should.
pub(crate) fn skip_reason(facts: &PortFacts<'_>) -> Option<SkipReason> {
    let on_this_address = facts.listeners.iter().filter(|&&other| other == facts.address).count();
    let has_other_listener = on_this_address > facts.ours;
    if let Some(server) =
        real_server(facts.address, facts.listeners, has_other_listener, facts.is_inferred)
    {
        return Some(SkipReason::RealServer(server));
    }
    if !facts.knows_a_backend {
        return Some(SkipReason::NoBackendKnown);
    }
    let is_overdue = !facts.has_reached_a_backend && facts.running_for >= FIRST_CONTACT_TIMEOUT;
    if has_other_listener && is_overdue {
        return Some(SkipReason::NoBackendReached);
    }
    None
}

/// Finds a listener that looks like an apiserver's or etcd's own.
///
/// Our bind would succeed beside such a server and silently take its local traffic. It is told
/// from the built-in balancer by its address, because that balancer listens only on loopback.
/// `has_other_listener` says that another program listens on `address` itself.
pub(crate) fn real_server(
    address: SocketAddr,
    listeners: &[SocketAddr],
    has_other_listener: bool,
    is_inferred: bool,
) -> Option<SocketAddr> {
    listeners.iter().copied().find(|&listener| {
        let is_ours = listener == address && !has_other_listener;
        let ip = listener.ip();
        !is_ours && (ip.is_unspecified() || (is_inferred && !ip.is_loopback()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skips(others: &[&str], change: impl FnOnce(&mut PortFacts<'_>)) -> bool {
        let address = "127.0.0.1:2379".parse().unwrap();
        let listeners: Vec<_> =
            others.iter().map(|other| other.parse().unwrap()).chain([address; 2]).collect();
        let mut facts = PortFacts {
            address,
            listeners: &listeners,
            ours: 2,
            is_inferred: true,
            knows_a_backend: true,
            has_reached_a_backend: true,
            running_for: FIRST_CONTACT_TIMEOUT,
        };
        change(&mut facts);
        skip_reason(&facts).is_some()
    }

    #[test]
    fn a_real_servers_port_is_left_alone() {
        assert!(!skips(&["127.0.0.1:2379", "[::1]:2379"], |_| {}));
        assert!(skips(&["[::]:2379"], |facts| facts.is_inferred = false));
        assert!(skips(&["127.0.0.1:2379", "10.0.0.1:2379"], |_| {}));
        assert!(!skips(&["10.0.0.1:2379"], |facts| facts.is_inferred = false));
    }

    #[test]
    fn the_port_is_given_up_only_to_another_listener() {
        let unreached = |facts: &mut PortFacts<'_>| facts.has_reached_a_backend = false;
        assert!(skips(&["127.0.0.1:2379"], unreached));
        assert!(!skips(&[], unreached));
        assert!(!skips(&["127.0.0.1:2379"], |facts| {
            facts.has_reached_a_backend = false;
            facts.running_for = Duration::ZERO;
        }));
        assert!(skips(&[], |facts| facts.knows_a_backend = false));
    }
}
