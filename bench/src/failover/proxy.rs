//! Starts contenders on the node.

use std::net::SocketAddr;
use std::time::Duration;

use hawser_rig::kube::Balancer;
use hawser_rig::{Driver, Hawser};

use super::contender::Contender;
use super::testbed::Testbed;

/// If more proxies started at once, their handshakes would stall the servers, and hawser probes a
/// stalled server more often.
const START_BATCH: usize = 3;
/// Even an idle client leaves a server that lost etcd sooner than this.
const SLOW_FAILOVER: Duration = Duration::from_secs(7);

pub(super) enum Proxy {
    Hawser(Hawser),
    Haproxy(Balancer),
}

impl Proxy {
    /// Starts a new instance, whose first connection will go to the preferred server.
    pub(super) fn start(testbed: &Testbed, contender: Contender) -> Self {
        let plane = &testbed.plane;
        match contender {
            Contender::Hawser | Contender::FastFailoverHawser | Contender::LongIntervalHawser => {
                let hawser = plane.hawser(Driver::Uring, &testbed.user);
                Self::Hawser(hawser.args(contender.hawser_flags()).start())
            }
            Contender::TunedHaproxy => {
                let mut backends = plane.addresses();
                backends.rotate_left(testbed.preferred);
                Self::Haproxy(Balancer::tuned_haproxy(&plane.node, &backends, &testbed.user))
            }
        }
    }

    /// Starts `count` instances and waits until all are ready.
    pub(super) fn start_many(testbed: &Testbed, contender: Contender, count: usize) -> Vec<Self> {
        let mut proxies = Vec::new();
        while proxies.len() < count {
            let batch_size = START_BATCH.min(count - proxies.len());
            let batch: Vec<Self> =
                (0..batch_size).map(|_| Self::start(testbed, contender)).collect();
            for proxy in &batch {
                proxy.wait_until_ready(testbed);
            }
            proxies.extend(batch);
        }
        proxies
    }

    pub(super) fn address(&self) -> SocketAddr {
        match self {
            Self::Hawser(hawser) => hawser.address(),
            Self::Haproxy(haproxy) => haproxy.address,
        }
    }

    /// Prints hawser's log if `took` is long enough to need an explanation.
    pub(super) fn explain_if_slow(&self, took: Duration) {
        if let Self::Hawser(hawser) = self {
            explain_if_slow(hawser, took);
        }
    }

    /// Returns at once for HAProxy, which assumes at its start that its servers are up.
    pub(super) fn wait_until_ready(&self, testbed: &Testbed) {
        if let Self::Hawser(hawser) = self {
            testbed.plane.wait_until_all_ready(hawser);
        }
    }
}

pub(super) fn explain_if_slow(hawser: &Hawser, took: Duration) {
    if took > SLOW_FAILOVER {
        for event in hawser.events() {
            eprintln!("    {} {}", event.text("timestamp"), event.text("message"));
        }
    }
}
