//! `hawser-bench failover` measures how fast a node leaves a failed apiserver, and what the probes
//! that detect the failure cost.

mod contender;
mod gaps;
mod kubectl;
mod lossy;
mod probe_cost;
mod proxy;
mod report;
mod testbed;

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
        default_value = "gaps,idle-watch,probe-cost,kubectl-gaps,kubectl-probe-cost"
    )]
    sections: Vec<Section>,
    /// Repeats of each fault, with fresh proxies every time
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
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
    eprintln!("measuring {}", hawser_binary().display());
    let plane = ControlPlane::start();
    let mut testbed =
        Testbed { user: plane.node_user("node"), plane, preferred: 0, report: Report::default() };
    testbed.preferred = find_preferred_server(&testbed);

    let mut sections = options.sections.clone();
    // The lossy section runs last, because the delay that it adds to the link cannot be removed.
    sections.sort_by_key(|&section| section == Section::Lossy);
    sections.dedup();
    for section in sections {
        let start = Instant::now();
        let nodes = usize::from(options.nodes);
        let window = options.probe_window;
        match section {
            Section::Gaps => gaps::measure_requests(&mut testbed, options.rounds),
            Section::IdleWatch => gaps::measure_idle_watches(&mut testbed, options.rounds),
            Section::ProbeCost => probe_cost::with_idle_watches(&mut testbed, nodes, window),
            Section::KubectlGaps => gaps::measure_kubectl_watches(&mut testbed, options.rounds),
            Section::KubectlProbeCost => probe_cost::with_kubectl(&mut testbed, nodes / 2, window),
            Section::Lossy => lossy::count_resets(&mut testbed, options.lossy_for),
        }
        eprintln!("{section:?} took {:.0?}", start.elapsed());
    }
    println!("{}", if options.json { testbed.report.json() } else { testbed.report.table() });
    Ok(())
}

/// Starts a hawser only to see which server it sends connections to.
fn find_preferred_server(testbed: &Testbed) -> usize {
    let proxy = Proxy::start(testbed, Contender::Hawser);
    proxy.wait_until_ready(testbed);
    testbed.plane.server_behind(proxy.address())
}
