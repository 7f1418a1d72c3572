//! Measures what one node's probes cost the control plane.
//!
//! The same number of clients runs throughout. For the baseline all connect directly; then
//! each of them, or some, get a proxy of their own. The difference is the cost of the probes.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::kube::IDLE_WATCH;

use super::contender::Contender;
use super::kubectl::{self, KubectlWatch};
use super::proxy::Proxy;
use super::testbed::Testbed;

/// The cost is extrapolated to a cluster of this many nodes.
const FLEET: f64 = 5000.0;
/// Sampling starts after this delay, to leave out handshakes and the probes that hawser's first
/// hints cause.
const SETTLE: Duration = Duration::from_secs(4);
/// At this interval, kubectl's HTTP/2 window updates go unanswered for long enough that hawser takes
/// them as hints and probes. That is the case in which hawser's probes cost most.
const EVENT_INTERVAL: Duration = Duration::from_millis(250);

/// The load on all servers together, per second.
struct Load {
    cpu_seconds: f64,
    etcd_reads: f64,
}

pub(super) fn with_idle_watches(testbed: &mut Testbed, nodes: usize, window: Duration) {
    measure(testbed, nodes, window, "idle watch", |testbed, addresses| {
        let watch = |&address| testbed.plane.connect(&testbed.user, address).begin(IDLE_WATCH);
        addresses.iter().map(|address| watch(address).expect("open a watch")).collect()
    });
}

pub(super) fn with_kubectl(testbed: &mut Testbed, nodes: usize, window: Duration) {
    let _writer = kubectl::start_writer(testbed, EVENT_INTERVAL);
    measure(testbed, nodes, window, "kubectl", |testbed, addresses| {
        // Starting all at once would stall the machine, and the proxies would react to that.
        let start_batch = |batch: &[SocketAddr]| {
            let watches: Vec<_> =
                batch.iter().map(|&address| KubectlWatch::start(testbed, address)).collect();
            for watch in &watches {
                watch.wait_for_an_event();
            }
            watches
        };
        addresses.chunks(4).flat_map(start_batch).collect()
    });
}

fn measure<C>(
    testbed: &mut Testbed,
    nodes: usize,
    window: Duration,
    client: &str,
    connect: impl Fn(&Testbed, &[SocketAddr]) -> Vec<C>,
) {
    let load = |testbed: &Testbed, contender: Contender, proxied: usize, window: Duration| {
        let proxies = Proxy::start_many(testbed, contender, proxied);
        let direct = testbed.plane.servers[testbed.preferred].address();
        let address = |node: usize| proxies.get(node).map_or(direct, |proxy| proxy.address());
        let _clients = connect(testbed, &(0..nodes).map(address).collect::<Vec<_>>());
        thread::sleep(SETTLE);
        sample(testbed, window)
    };
    let baseline = load(testbed, Contender::Hawser, 0, window / 3);
    eprintln!("  baseline: {:.1} ms/s of apiserver CPU", baseline.cpu_seconds * 1e3);
    // HAProxy gets a shorter window because its checks repeat every second, and fewer instances
    // because a hundred would fill two cores.
    for (contender, proxied, window) in
        [(Contender::Hawser, nodes, window), (Contender::TunedHaproxy, nodes / 4, window / 6)]
    {
        let total = load(testbed, contender, proxied, window);
        let cpu = (total.cpu_seconds - baseline.cpu_seconds) / proxied as f64;
        let reads = (total.etcd_reads - baseline.etcd_reads) / proxied as f64;
        let mut add = |name, unit, value| {
            testbed.report.add(&format!("{name} ({client})"), unit, contender, value)
        };
        add("Apiserver CPU for one node's probes", "ms/s", cpu * 1e3);
        add("Apiserver CPU at 5,000 nodes", "cores", cpu * FLEET);
        add("etcd reads at 5,000 nodes", "1/s", reads * FLEET);
    }
}

fn sample(Testbed { plane, .. }: &Testbed, window: Duration) -> Load {
    let cpu = || plane.servers.iter().map(|server| server.daemon.cpu_time()).sum::<Duration>();
    let connect = |address| plane.connect(&plane.admin, address);
    let mut connections: Vec<_> = plane.addresses().into_iter().map(connect).collect();
    let reads_before = plane.etcd.reads_served();
    let cpu_before = cpu();
    let start = Instant::now();
    // An apiserver limits the rate at which `/readyz` really asks etcd, so those reads do not grow
    // with the fleet. These requests keep them at the limit in every sample, so that they cancel out
    // when the baseline is subtracted.
    while start.elapsed() < window {
        for connection in &mut connections {
            connection.get("/readyz").expect("ask for readiness");
        }
        thread::sleep(Duration::from_millis(250));
    }
    let cpu_spent = cpu() - cpu_before;
    let seconds = start.elapsed().as_secs_f64();
    Load {
        cpu_seconds: cpu_spent.as_secs_f64() / seconds,
        etcd_reads: (plane.etcd.reads_served() - reads_before) as f64 / seconds,
    }
}
