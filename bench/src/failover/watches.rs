//! Measures how long a client that only watches stays on a failed server.
//!
//! Such a client sends nothing, so the result depends on where the fault falls between two probes.
//! Each contender runs many proxies at once, started at different times, to sample that.

use std::net::TcpStream;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hawser_rig::kube::{Fault, IDLE_WATCH, Kubelet};
use hawser_rig::{Https, WAIT_TIMEOUT};

use super::contender::Contender;
use super::gaps::{READINESS_PERIOD, warm_up};
use super::kubectl;
use super::proxy::Proxy;
use super::testbed::Testbed;

pub(super) fn measure_idle(testbed: &mut Testbed, rounds: u32, proxies: usize) {
    // With a long probe interval, this client waits for up to five intervals by design.
    let contenders = [Contender::Hawser, Contender::FastFailoverHawser, Contender::TunedHaproxy];
    for _ in 0..rounds {
        let name = "Idle watch reset after lost etcd";
        measure_round(testbed, &contenders, proxies, IDLE_WATCH, Fault::LostEtcd, name);
    }
}

pub(super) fn measure_busy(testbed: &mut Testbed, rounds: u32, proxies: usize) {
    let _writer = kubectl::start_writer(testbed, Kubelet::INTERVAL);
    let path = kubectl::lease_watch();
    for _ in 0..rounds {
        for (fault, name) in [(Fault::Freeze, "freeze"), (Fault::LostEtcd, "lost etcd")] {
            let name = format!("Busy watch reset after {name}");
            measure_round(testbed, &Contender::ALL, proxies, &path, fault, &name);
        }
    }
}

/// A proxy, and a watch through it.
struct Watcher {
    contender: Contender,
    proxy: Proxy,
    /// This returns when the watch was reset, or when it timed out.
    ending: JoinHandle<Instant>,
}

fn measure_round(
    testbed: &mut Testbed,
    contenders: &[Contender],
    proxies: usize,
    path: &str,
    fault: Fault,
    name: &str,
) {
    let mut watchers = Vec::new();
    let began = Instant::now();
    for index in 0..proxies {
        let offset = READINESS_PERIOD.mul_f64(index as f64 / proxies as f64);
        thread::sleep(offset.saturating_sub(began.elapsed()));
        for &contender in contenders {
            watchers.push(Watcher::start(testbed, contender, path));
        }
    }
    warm_up(Duration::from_secs(1));

    let start = Instant::now();
    testbed.plane.servers[testbed.preferred].inject_fault(fault);
    let mut kept_running = Vec::new();
    for Watcher { contender, proxy, ending } in watchers {
        match ending.join().expect("a watch that ends").checked_duration_since(start) {
            Some(took) => {
                testbed.report.add(name, "s", contender, took.as_secs_f64());
                proxy.explain_if_slow(took);
            }
            None => testbed.report.add("Watches reset before the fault", "", contender, 1.0),
        }
        // The proxies that are done go on running, so that the load stays the same for the others.
        kept_running.push(proxy);
    }
    drop(kept_running);
    testbed.plane.repair(testbed.preferred);
}

impl Watcher {
    fn start(testbed: &Testbed, contender: Contender, path: &str) -> Self {
        let plane = &testbed.plane;
        // A proxy whose preferred server is slow to answer at the start sends the client elsewhere,
        // or closes its connection.
        for _ in 0..5 {
            let proxy = Proxy::start(testbed, contender);
            proxy.wait_until_ready(testbed);
            let address = proxy.address();
            let socket = plane.node.enter(|| TcpStream::connect(address)).expect("connect");
            let connection = Https::over(socket, &plane.admin.tls, 2 * WAIT_TIMEOUT);
            let Ok(watch) = connection.and_then(|https| https.begin(path)) else { continue };
            if plane.server_with(watch.server_certificate()) == testbed.preferred {
                let ending = thread::spawn(move || {
                    watch.finish().expect_err("the server ended the watch");
                    Instant::now()
                });
                return Self { contender, proxy, ending };
            }
        }
        panic!("{contender:?} never opened a watch on the preferred server");
    }
}
