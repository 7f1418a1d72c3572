//! The proxies under comparison.

use std::net::SocketAddr;

use hawser_rig::kube::Balancer;
use hawser_rig::{Driver, Hawser};

use super::Bench;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contender {
    Hawser,
    HastyHawser,
    TunedHaproxy,
}

impl Contender {
    pub(super) const ALL: [Self; 3] = [Self::Hawser, Self::HastyHawser, Self::TunedHaproxy];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Hawser => "hawser",
            Self::HastyHawser => "hawser --failover-after 200ms",
            Self::TunedHaproxy => "tuned HAProxy",
        }
    }

    /// A fresh instance on the node, whose first connection will go to the home server.
    pub(super) fn start(self, Bench { plane, user, home, .. }: &Bench) -> Proxy {
        let hawser = || plane.hawser(Driver::Uring, user);
        match self {
            Self::Hawser => Proxy::Hawser(hawser().start()),
            Self::HastyHawser => {
                Proxy::Hawser(hawser().args(["--failover-after", "200ms"]).start())
            }
            Self::TunedHaproxy => {
                let mut backends = plane.addresses();
                backends.rotate_left(*home);
                Proxy::Haproxy(Balancer::tuned_haproxy(&plane.node, &backends, user))
            }
        }
    }

    /// Starts `count` instances and waits until all are ready. A few at a time, because the
    /// handshakes of all would stall the servers, and stalled servers are probed harder.
    pub(super) fn start_many(self, bench: &Bench, count: usize) -> Vec<Proxy> {
        let mut proxies = Vec::new();
        while proxies.len() < count {
            let batch: Vec<Proxy> =
                (proxies.len()..count).take(3).map(|_| self.start(bench)).collect();
            batch.iter().for_each(|proxy| proxy.wait_until_ready(bench));
            proxies.extend(batch);
        }
        proxies
    }
}

pub(super) enum Proxy {
    Hawser(Hawser),
    Haproxy(Balancer),
}

impl Proxy {
    pub(super) fn address(&self) -> SocketAddr {
        match self {
            Self::Hawser(hawser) => hawser.address(),
            Self::Haproxy(haproxy) => haproxy.address,
        }
    }

    /// HAProxy takes its servers to be up from the start.
    pub(super) fn wait_until_ready(&self, bench: &Bench) {
        if let Self::Hawser(hawser) = self {
            bench.plane.wait_until_all_ready(hawser);
        }
    }
}
