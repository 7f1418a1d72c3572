//! Whether to be on a shared port. It is pure.

use std::net::SocketAddr;
use std::time::Duration;

/// How long we may hold the port without having reached any backend.
const PROVE_WITHIN: Duration = Duration::from_secs(30);

pub(super) struct Facts<'a> {
    pub(super) address: SocketAddr,
    /// The address of each listener on the port.
    pub(super) listeners: &'a [SocketAddr],
    /// How many of those are ours.
    pub(super) ours: usize,
    /// The port was worked out from a node's files, which could be wrong.
    pub(super) is_inferred: bool,
    pub(super) knows_a_backend: bool,
    pub(super) has_reached_a_backend: bool,
    pub(super) running_for: Duration,
}

/// Why not to be on the port, if there is a reason.
pub(super) fn objection(facts: &Facts<'_>) -> Option<String> {
    let has_company =
        facts.listeners.iter().filter(|&&other| other == facts.address).count() > facts.ours;
    if let Some(server) =
        real_server(facts.address, facts.listeners, has_company, facts.is_inferred)
    {
        return Some(format!(
            "a real server seems to own the port, as something listens on {server}"
        ));
    }
    if !facts.knows_a_backend {
        return Some("no backend is known yet".to_owned());
    }
    (has_company && !facts.has_reached_a_backend && facts.running_for >= PROVE_WITHIN).then(|| {
        "no backend has been reached since the start, and the other listener may do better"
            .to_owned()
    })
}

/// The built-in balancer listens on loopback only. Our bind would succeed beside a real server, and
/// silently take its local traffic. `has_company`: another program listens on this very address.
pub(crate) fn real_server(
    address: SocketAddr,
    listeners: &[SocketAddr],
    has_company: bool,
    is_inferred: bool,
) -> Option<SocketAddr> {
    let is_a_servers = |other: &SocketAddr| {
        other.ip().is_unspecified() || (is_inferred && !other.ip().is_loopback())
    };
    listeners.iter().copied().filter(|&other| other != address || has_company).find(is_a_servers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(others: &[&str], change: impl FnOnce(&mut Facts<'_>)) -> bool {
        let address = "127.0.0.1:2379".parse().unwrap();
        let listeners: Vec<_> =
            others.iter().map(|other| other.parse().unwrap()).chain([address; 2]).collect();
        let mut facts = Facts {
            address,
            listeners: &listeners,
            ours: 2,
            is_inferred: true,
            knows_a_backend: true,
            has_reached_a_backend: true,
            running_for: PROVE_WITHIN,
        };
        change(&mut facts);
        objection(&facts).is_some()
    }

    #[test]
    fn a_real_servers_port_is_left_alone() {
        assert!(!objects(&["127.0.0.1:2379", "[::1]:2379"], |_| {}));
        assert!(objects(&["[::]:2379"], |facts| facts.is_inferred = false));
        assert!(objects(&["127.0.0.1:2379", "10.0.0.1:2379"], |_| {}));
        assert!(!objects(&["10.0.0.1:2379"], |facts| facts.is_inferred = false));
    }

    #[test]
    fn we_step_aside_only_for_somebody() {
        let unproven = |facts: &mut Facts<'_>| facts.has_reached_a_backend = false;
        assert!(objects(&["127.0.0.1:2379"], unproven) && !objects(&[], unproven));
        assert!(!objects(&["127.0.0.1:2379"], |facts| (
            facts.has_reached_a_backend,
            facts.running_for
        ) = (false, Duration::ZERO)));
        assert!(objects(&[], |facts| facts.knows_a_backend = false));
    }
}
