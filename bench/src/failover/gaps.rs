//! How long a fault on its server cuts a client off.
//!
//! All contenders run side by side, each with a client of its own on the home server, so they
//! meet the very same fault.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::PATIENCE;
use hawser_rig::kube::{Fault, IDLE_WATCH, Kubelet, Timeline};

use super::Bench;
use super::contender::{Contender, Proxy};
use super::kubectl::{self, KubectlWatch};

const FAULTS: [(Fault, &str); 4] = [
    (Fault::Crash, "crash"),
    (Fault::PowerOff, "power-off"),
    (Fault::Freeze, "freeze"),
    (Fault::LostEtcd, "lost etcd"),
];

/// hawser is patient with a link that it has not measured yet.
const WARM_UP: Duration = Duration::from_secs(4);
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);
const READINESS_PERIOD: Duration = Duration::from_secs(5);

trait Client {
    fn served(&self) -> Timeline;
    /// Whether it is being served again after losing its first connection.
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

pub(super) fn of_requests(bench: &mut Bench, rounds: u32) {
    measure(bench, rounds, "Requests cut off by", |bench, proxy| {
        let name = format!("node-{}", proxy.port());
        Kubelet::start_on(&bench.plane, &name, proxy, bench.home, Kubelet::INTERVAL)
    });
}

pub(super) fn of_kubectl_watches(bench: &mut Bench, rounds: u32) {
    let _writer = kubectl::start_writer(bench, Kubelet::INTERVAL);
    measure(bench, rounds, "kubectl watch cut off by", |bench, proxy| {
        let watch = KubectlWatch::start(bench, proxy);
        watch.wait_for_an_event();
        watch
    });
}

fn measure<C: Client>(
    bench: &mut Bench,
    rounds: u32,
    title: &str,
    connect: impl Fn(&Bench, SocketAddr) -> C,
) {
    for (fault, name) in (0..rounds).flat_map(|_| FAULTS) {
        let proxies = start_proxies(bench);
        let clients = proxies.each_ref().map(|proxy| connect(bench, proxy.address()));
        // Only readiness probes are sure to see lost etcd.
        warm_up(if fault == Fault::LostEtcd { READINESS_PERIOD } else { HEARTBEAT_PERIOD });
        assert!(!clients.iter().any(C::has_moved), "a client was reset before the fault");

        let start = Instant::now();
        bench.plane.servers[bench.home].suffer(fault);
        // A client that never moves is reported with the time at which we gave up.
        while !clients.iter().all(C::has_moved) && start.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(50));
        }
        let gaps = clients.each_ref().map(|client| client.served().longest_gap_since(start));
        for ((contender, client), gap) in Contender::ALL.into_iter().zip(&clients).zip(gaps) {
            assert!(
                client.has_moved() || gap > PATIENCE / 2,
                "{contender:?}'s client missed the fault"
            );
            bench.report.add(&format!("{title} {name}"), "s", contender, gap.as_secs_f64());
        }
        drop((clients, proxies));
        bench.plane.repair(bench.home);
    }
}

pub(super) fn of_idle_watches(bench: &mut Bench, rounds: u32) {
    for _ in 0..rounds {
        let proxies = start_proxies(bench);
        let watches = proxies.each_ref().map(|proxy| {
            let watch = bench.plane.connect(&bench.user, proxy.address()).begin(IDLE_WATCH);
            let watch = watch.expect("open a watch");
            assert_eq!(bench.plane.server_with(watch.server_certificate()), bench.home);
            watch
        });
        warm_up(READINESS_PERIOD);

        let start = Instant::now();
        bench.plane.servers[bench.home].suffer(Fault::LostEtcd);
        let waiters = watches.map(|watch| {
            thread::spawn(move || {
                // A watch that times out is reported with the time at which we gave up.
                watch.finish().expect_err("the server ended the watch");
                start.elapsed()
            })
        });
        for (contender, waiter) in Contender::ALL.into_iter().zip(waiters) {
            let took = waiter.join().expect("a reset watch").as_secs_f64();
            bench.report.add("Idle watch reset after lost etcd", "s", contender, took);
        }
        drop(proxies);
        bench.plane.repair(bench.home);
    }
}

fn start_proxies(bench: &Bench) -> [Proxy; 3] {
    let proxies = Contender::ALL.map(|contender| contender.start(bench));
    proxies.iter().for_each(|proxy| proxy.wait_until_ready(bench));
    proxies
}

/// Ends at a random point of a probe's `period`.
fn warm_up(period: Duration) {
    thread::sleep(WARM_UP + period.mul_f64(fastrand::f64()));
}
