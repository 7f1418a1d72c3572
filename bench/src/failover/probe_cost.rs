//! What one node's probes cost the control plane.
//!
//! The same number of clients runs throughout. For the baseline all connect directly; then
//! each of them, or some, get a proxy of their own. The difference is the probes.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::kube::IDLE_WATCH;

use super::kubectl::{self, KubectlWatch};
use super::{Bench, Contender};

const FLEET: f64 = 5000.0;
/// Lets handshakes and hawser's first burst of hints pass.
const SETTLE: Duration = Duration::from_secs(4);
/// Leaves kubectl's window updates unanswered for long enough to count as hints, which is
/// hawser's dearest case.
const EVENT_INTERVAL: Duration = Duration::from_millis(250);

/// Per second, over all servers.
struct Load {
    cpu_seconds: f64,
    etcd_reads: f64,
}

pub(super) fn with_idle_watches(bench: &mut Bench, nodes: usize, window: Duration) {
    measure(bench, nodes, window, "idle watch", |bench, addresses| {
        let watch = |&address| bench.plane.connect(&bench.user, address).begin(IDLE_WATCH);
        addresses.iter().map(|address| watch(address).expect("open a watch")).collect()
    });
}

pub(super) fn with_kubectl(bench: &mut Bench, nodes: usize, window: Duration) {
    let _writer = kubectl::start_writer(bench, EVENT_INTERVAL);
    measure(bench, nodes, window, "kubectl", |bench, addresses| {
        // All at once would stall the machine, and the proxies would react to that.
        let start_batch = |batch: &[SocketAddr]| {
            let watches: Vec<_> =
                batch.iter().map(|&address| KubectlWatch::start(bench, address)).collect();
            watches.iter().for_each(KubectlWatch::wait_for_an_event);
            watches
        };
        addresses.chunks(4).flat_map(start_batch).collect()
    });
}

fn measure<C>(
    bench: &mut Bench,
    nodes: usize,
    window: Duration,
    client: &str,
    connect: impl Fn(&Bench, &[SocketAddr]) -> Vec<C>,
) {
    let load = |bench: &Bench, contender: Contender, proxied: usize, window: Duration| {
        let proxies = contender.start_many(bench, proxied);
        let direct = bench.plane.servers[bench.home].address();
        let address = |node: usize| proxies.get(node).map_or(direct, |proxy| proxy.address());
        let _clients = connect(bench, &(0..nodes).map(address).collect::<Vec<_>>());
        thread::sleep(SETTLE);
        sample(bench, window)
    };
    let baseline = load(bench, Contender::Hawser, 0, window / 3);
    eprintln!("  baseline: {:.1} ms/s of apiserver CPU", baseline.cpu_seconds * 1e3);
    // HAProxy's checks repeat every second, and a hundred instances would fill two cores.
    for (contender, proxied, window) in
        [(Contender::Hawser, nodes, window), (Contender::TunedHaproxy, nodes / 4, window / 6)]
    {
        let total = load(bench, contender, proxied, window);
        let cpu = (total.cpu_seconds - baseline.cpu_seconds) / proxied as f64;
        let reads = (total.etcd_reads - baseline.etcd_reads) / proxied as f64;
        let mut add = |name, unit, value| {
            bench.report.add(&format!("{name} ({client})"), unit, contender, value)
        };
        add("Apiserver CPU for one node's probes", "ms/s", cpu * 1e3);
        add("Apiserver CPU at 5,000 nodes", "cores", cpu * FLEET);
        add("etcd reads at 5,000 nodes", "1/s", reads * FLEET);
    }
}

fn sample(Bench { plane, .. }: &Bench, window: Duration) -> Load {
    let cpu = || plane.servers.iter().map(|server| server.daemon.cpu_time()).sum::<Duration>();
    let connect = |address| plane.connect(&plane.admin, address);
    let mut connections: Vec<_> = plane.addresses().into_iter().map(connect).collect();
    let (reads_before, cpu_before, start) = (plane.etcd.reads_served(), cpu(), Instant::now());
    // An apiserver limits the rate at which `/readyz` really asks etcd, so those reads do not grow
    // with the fleet. Keeping them at the limit in the baseline too leaves only the reads that do.
    while start.elapsed() < window {
        for connection in &mut connections {
            connection.get("/readyz").expect("ask for readiness");
        }
        thread::sleep(Duration::from_millis(250));
    }
    let (cpu_spent, seconds) = (cpu() - cpu_before, start.elapsed().as_secs_f64());
    Load {
        cpu_seconds: cpu_spent.as_secs_f64() / seconds,
        etcd_reads: (plane.etcd.reads_served() - reads_before) as f64 / seconds,
    }
}
