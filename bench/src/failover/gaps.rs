//! Measures how long a client goes unserved when its server fails.
//!
//! All contenders run side by side, each with a client of its own on the preferred server, so they
//! all see the same fault.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::WAIT_TIMEOUT;
use hawser_rig::kube::{Fault, Kubelet, Timeline};

use super::contender::Contender;
use super::kubectl::{self, KubectlWatch};
use super::proxy::Proxy;
use super::testbed::Testbed;

const FAULTS: [(Fault, &str); 4] = [
    (Fault::Crash, "crash"),
    (Fault::PowerOff, "power-off"),
    (Fault::Freeze, "freeze"),
    (Fault::LostEtcd, "lost etcd"),
];

/// hawser uses longer timeouts until it has measured a link's latency, so each fault waits for that.
const WARM_UP: Duration = Duration::from_secs(4);
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);
pub(super) const READINESS_PERIOD: Duration = Duration::from_secs(5);

trait Client {
    /// Returns the times at which the client got a reply or an event.
    fn served(&self) -> Timeline;
    /// Returns whether the client is being served again after losing its first connection.
    fn has_moved(&self) -> bool;
}

impl Client for Kubelet {
    fn served(&self) -> Timeline {
        self.renewals()
    }

    fn has_moved(&self) -> bool {
        self.resets() > 0 && self.served_by().is_some()
    }
}

impl Client for KubectlWatch {
    fn served(&self) -> Timeline {
        self.events()
    }

    fn has_moved(&self) -> bool {
        self.has_moved()
    }
}

pub(super) fn measure_requests(testbed: &mut Testbed, rounds: u32) {
    measure(testbed, rounds, "Requests cut off by", |testbed, proxy| {
        let name = format!("node-{}", proxy.port());
        Kubelet::start_on(&testbed.plane, &name, proxy, testbed.preferred, Kubelet::INTERVAL)
    });
}

pub(super) fn measure_kubectl_watches(testbed: &mut Testbed, rounds: u32) {
    let _writer = kubectl::start_writer(testbed, Kubelet::INTERVAL);
    measure(testbed, rounds, "kubectl watch cut off by", |testbed, proxy| {
        let watch = KubectlWatch::start(testbed, proxy);
        watch.wait_for_an_event();
        watch
    });
}

fn measure<C: Client>(
    testbed: &mut Testbed,
    rounds: u32,
    title: &str,
    connect: impl Fn(&Testbed, SocketAddr) -> C,
) {
    for (fault, name) in (0..rounds).flat_map(|_| FAULTS) {
        let proxies = start_proxies(testbed);
        let clients = proxies.each_ref().map(|proxy| connect(testbed, proxy.address()));
        // Only readiness probes are sure to detect that a server has lost etcd.
        warm_up(if fault == Fault::LostEtcd { READINESS_PERIOD } else { HEARTBEAT_PERIOD });
        assert!(!clients.iter().any(C::has_moved), "a client was reset before the fault");

        let start = Instant::now();
        testbed.plane.servers[testbed.preferred].inject_fault(fault);
        // A client that never moves is reported with the time at which this wait timed out.
        while !clients.iter().all(C::has_moved) && start.elapsed() < WAIT_TIMEOUT {
            thread::sleep(Duration::from_millis(50));
        }
        let gaps = clients.each_ref().map(|client| client.served().longest_gap_since(start));
        for ((contender, client), gap) in Contender::ALL.into_iter().zip(&clients).zip(gaps) {
            assert!(
                client.has_moved() || gap > WAIT_TIMEOUT / 2,
                "{contender:?}'s client missed the fault"
            );
            testbed.report.add(&format!("{title} {name}"), "s", contender, gap.as_secs_f64());
        }
        drop(clients);
        drop(proxies);
        testbed.plane.repair(testbed.preferred);
    }
}

fn start_proxies(testbed: &Testbed) -> [Proxy; Contender::ALL.len()] {
    let proxies = Contender::ALL.map(|contender| Proxy::start(testbed, contender));
    for proxy in &proxies {
        proxy.wait_until_ready(testbed);
    }
    proxies
}

/// Sleeps for [`WARM_UP`] and a random part of `period`, so that the fault that follows comes at a
/// random point between two probes.
pub(super) fn warm_up(period: Duration) {
    thread::sleep(WARM_UP + period.mul_f64(fastrand::f64()));
}
