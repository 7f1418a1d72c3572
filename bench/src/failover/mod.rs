//! `hawser-bench failover` measures how fast a node leaves a failed apiserver, and what the probes
//! that detect the failure cost.

mod contender;
mod etcd_partition;
mod gaps;
mod kubectl;
mod lossy;
mod probe_cost;
mod proxy;
mod real_kubelet;
mod report;
mod testbed;
mod traffic;
mod watches;

use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::{Args, ValueEnum, value_parser};
use hawser_rig::hawser_binary;
use hawser_rig::kube::ControlPlane;

use self::contender::Contender;
use self::proxy::Proxy;
use self::report::Report;
use self::testbed::Testbed;

#[derive(Args)]
pub(crate) struct Options {
    /// What to measure
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "gaps,idle-watch,busy-watch,kubelet,etcd-partition,probe-cost,kubectl-gaps,kubectl-probe-cost,traffic"
    )]
    sections: Vec<Section>,
    /// Repeats of each fault, with fresh proxies every time
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Proxies of each contender that run at once in the watch sections
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..=50))]
    proxies: u16,
    /// Real kubelets for each of the two probe intervals
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..=20))]
    kubelets: u16,
    /// Nodes of each variant in the traffic section
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..=50))]
    traffic_nodes: u16,
    /// How long the traffic section counts. At a probe interval of 10s, standby servers get
    /// readiness probes every 10 minutes, so less than that leaves those out
    #[arg(long, default_value = "3m", value_parser = humantime::parse_duration)]
    traffic_window: Duration,
    /// Nodes whose probes are added up; half as many with kubectl
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u16).range(10..=200))]
    nodes: u16,
    /// How long hawser's probes are counted. Standby servers get readiness probes once a minute,
    /// so less than that understates their cost
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    probe_window: Duration,
    /// How long the lossy section runs
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    lossy_for: Duration,
    /// Print JSON, with every sample, instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Section {
    /// How long each fault cuts off a client that makes a request every 20 ms
    Gaps,
    /// How long an idle watch stays on a server that lost etcd
    IdleWatch,
    /// How long a client that only listens to a busy watch stays on a failed server
    BusyWatch,
    /// How long each fault keeps a real kubelet from renewing its Lease
    Kubelet,
    /// How long a busy apiserver stays on an etcd member that is cut off from its peers
    EtcdPartition,
    /// Bytes and audit events that an idle node's probes and discovery cause
    Traffic,
    /// Apiserver CPU and etcd reads spent on one node's probes
    ProbeCost,
    /// The gaps in a kubectl watch (HTTP/2) that gets an event every 20 ms
    KubectlGaps,
    /// The cost of probes while every node has a kubectl watch (HTTP/2)
    KubectlProbeCost,
    /// Resets on a link with a 600 ms round trip and 5% loss each way
    Lossy,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "network namespaces need root");
    ensure!(options.probe_window >= Duration::from_secs(1), "--probe-window must be at least 1s");
    ensure!(
        options.traffic_window >= Duration::from_secs(1),
        "--traffic-window must be at least 1s"
    );
    eprintln!("measuring {}", hawser_binary().display());
    let is_chosen = |section| options.sections.contains(&section);
    let mut report = Report::default();
    // These two have control planes of their own, which end before the shared one starts.
    if is_chosen(Section::Traffic) {
        let nodes = usize::from(options.traffic_nodes);
        timed(Section::Traffic, || traffic::measure(&mut report, nodes, options.traffic_window));
    }
    if is_chosen(Section::EtcdPartition) {
        timed(Section::EtcdPartition, || etcd_partition::measure(&mut report, options.rounds));
    }

    // The lossy section is the last, because the delay that it adds to the link cannot be removed.
    let mut sections = Section::value_variants().to_vec();
    sections.retain(|&section| {
        is_chosen(section) && !matches!(section, Section::Traffic | Section::EtcdPartition)
    });
    if !sections.is_empty() {
        let plane = ControlPlane::start();
        let mut testbed = Testbed { user: plane.node_user("node"), plane, preferred: 0, report };
        testbed.preferred = find_preferred_server(&testbed);
        for section in sections {
            timed(section, || run_on_testbed(&mut testbed, section, options));
        }
        report = testbed.report;
    }
    println!("{}", if options.json { report.json() } else { report.table() });
    Ok(())
}

fn run_on_testbed(testbed: &mut Testbed, section: Section, options: &Options) {
    let rounds = options.rounds;
    let nodes = usize::from(options.nodes);
    let proxies = usize::from(options.proxies);
    let window = options.probe_window;
    match section {
        Section::Gaps => gaps::measure_requests(testbed, rounds),
        Section::IdleWatch => watches::measure_idle(testbed, rounds, proxies),
        Section::BusyWatch => watches::measure_busy(testbed, rounds, proxies),
        Section::Kubelet => real_kubelet::measure(testbed, rounds, usize::from(options.kubelets)),
        Section::ProbeCost => probe_cost::with_idle_watches(testbed, nodes, window),
        Section::KubectlGaps => gaps::measure_kubectl_watches(testbed, rounds),
        Section::KubectlProbeCost => probe_cost::with_kubectl(testbed, nodes / 2, window),
        Section::Lossy => lossy::count_resets(testbed, options.lossy_for),
        Section::Traffic | Section::EtcdPartition => unreachable!("it has its own control plane"),
    }
}

fn timed(section: Section, measure: impl FnOnce()) {
    let start = Instant::now();
    measure();
    eprintln!("{section:?} took {:.0?}", start.elapsed());
}

/// Starts a hawser only to see which server it sends connections to.
fn find_preferred_server(testbed: &Testbed) -> usize {
    let proxy = Proxy::start(testbed, Contender::Hawser);
    proxy.wait_until_ready(testbed);
    testbed.plane.server_behind(proxy.address())
}
