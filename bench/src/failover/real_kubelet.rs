//! Measures how long real kubelets take to renew their Leases again when their server fails.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::kube::{Containerd, ControlPlane, Fault, RealNode};
use hawser_rig::{Confinement, Driver, Hawser, Https, WAIT_TIMEOUT, hawser_binary, wait_until};

use super::contender::Contender;
use super::gaps::{READINESS_PERIOD, warm_up};
use super::proxy::explain_if_slow;
use super::testbed::Testbed;

const FAULTS: [(Fault, &str); 3] =
    [(Fault::PowerOff, "power-off"), (Fault::Freeze, "freeze"), (Fault::LostEtcd, "lost etcd")];
const CONTENDERS: [Contender; 2] = [Contender::Hawser, Contender::LongIntervalHawser];
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A confined kubelet and kube-proxy, which connect to hawser on their loopback.
pub(super) struct KubeletHost {
    _daemons: RealNode,
    pub(super) host: Confinement,
}

impl KubeletHost {
    pub(super) fn start(plane: &ControlPlane, name: &str) -> Self {
        let mut programs = Confinement::programs(&Containerd::PROGRAMS);
        programs.extend(Confinement::programs(&RealNode::PROGRAMS));
        programs.push(("hawser", hawser_binary().to_owned()));
        let host = Confinement::new(&plane.network, name, &programs);
        Self { _daemons: RealNode::start(plane, &host), host }
    }

    pub(super) fn start_hawser(&self, plane: &ControlPlane, flags: &[&str]) -> Hawser {
        Hawser::builder(Driver::Uring)
            .launcher(self.host.command("hawser"))
            .backends(plane.addresses())
            .args(["--listen", "127.0.0.1:6443", "--discover"])
            .args(["--kubeconfig", "/etc/kubernetes/kubelet.kubeconfig"])
            .args(flags)
            .start()
    }

    /// Whether hawser relays all of the node's connections to this server.
    fn is_kubelet_on(&self, server: SocketAddr) -> bool {
        let connections = self.host.shell("hawser connections --json");
        let backend = format!(r#""backend":"{server}""#);
        !connections.is_empty() && connections.lines().all(|line| line.contains(&backend))
    }
}

pub(super) fn measure(testbed: &mut Testbed, rounds: u32, kubelets: usize) {
    let names =
        names_that_prefer(&testbed.plane, testbed.preferred).take(kubelets * CONTENDERS.len());
    let nodes: Vec<_> = names
        .zip(CONTENDERS.into_iter().cycle())
        .map(|(name, contender)| (KubeletHost::start(&testbed.plane, &name), contender))
        .collect();
    for (fault, name) in (0..rounds).flat_map(|_| FAULTS) {
        measure_round(testbed, &nodes, fault, name);
    }
}

fn measure_round(
    testbed: &mut Testbed,
    nodes: &[(KubeletHost, Contender)],
    fault: Fault,
    name: &str,
) {
    let Testbed { plane, preferred, report, .. } = testbed;
    let healthy = plane.servers[(*preferred + 1) % plane.servers.len()].address();
    let mut observer = plane.connect(&plane.admin, healthy);
    let before_start = lease_versions(&mut observer);
    let mut proxies = Vec::new();
    for (node, contender) in nodes {
        proxies.push(node.start_hawser(plane, contender.hawser_flags()));
        thread::sleep(READINESS_PERIOD / nodes.len() as u32);
    }
    wait_until("every kubelet to renew its Lease", 4 * WAIT_TIMEOUT, || {
        let versions = lease_versions(&mut observer);
        nodes.iter().all(|(node, _)| has_renewed(node, &before_start, &versions))
    });
    warm_up(Duration::from_secs(1));

    let failing = &plane.servers[*preferred];
    let mut waiting = Vec::new();
    for (node, hawser) in nodes.iter().zip(&proxies) {
        // A kubelet that connected while the server was slow to answer is on another one.
        if node.0.is_kubelet_on(failing.address()) {
            waiting.push((node, hawser));
        } else {
            report.add("Kubelets that were on another server", "", node.1, 1.0);
        }
    }
    let start = Instant::now();
    failing.inject_fault(fault);
    let at_fault = lease_versions(&mut observer);
    while !waiting.is_empty() {
        thread::sleep(POLL_INTERVAL);
        let versions = lease_versions(&mut observer);
        let took = start.elapsed();
        waiting.retain(|((node, contender), hawser)| {
            let mut evictions = hawser.events_named("evicted").into_iter();
            let eviction = evictions
                .find(|event| event.is_about("evicted", failing.address()) && event.at > start);
            let left_after = match eviction {
                Some(event) if has_renewed(node, &at_fault, &versions) => event.at - start,
                // A node that never moves is reported with the time at which this wait timed out.
                _ if took > WAIT_TIMEOUT => took,
                _ => return true,
            };
            let mut add = |what: &str, time: Duration| {
                report.add(&format!("{what} after {name}"), "s", *contender, time.as_secs_f64());
            };
            add("Real kubelet reset", left_after);
            add("Real kubelet's Lease renewed", took);
            explain_if_slow(hawser, took);
            false
        });
    }
    drop(proxies);
    plane.repair(*preferred);
}

/// Returns host names whose affinity is for this server.
fn names_that_prefer(plane: &ControlPlane, server: usize) -> impl Iterator<Item = String> {
    let addresses = plane.addresses();
    (0..).map(|number| format!("kubelet-{number}")).filter(move |name| {
        let rank = |index: &usize| hawser_health::affinity(name, addresses[*index].into());
        (0..addresses.len()).min_by_key(rank) == Some(server)
    })
}

type LeaseVersions = BTreeMap<String, String>;

fn lease_versions(observer: &mut Https) -> LeaseVersions {
    let leases = observer.get(LEASES).expect("list the Leases").json();
    let mut versions = BTreeMap::new();
    for lease in leases["items"].as_array().expect("a list") {
        let field = |name: &str| lease["metadata"][name].as_str().expect("a string").to_owned();
        versions.insert(field("name"), field("resourceVersion"));
    }
    versions
}

fn has_renewed(node: &KubeletHost, before: &LeaseVersions, now: &LeaseVersions) -> bool {
    before.get(node.host.name()) != now.get(node.host.name())
}
