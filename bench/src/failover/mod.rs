//! `hawser-bench failover`: how fast a node leaves a bad apiserver, and what that costs.

mod contender;
mod gaps;
mod kubectl;
mod lossy;
mod probe_cost;
mod report;

use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::{Args, ValueEnum, value_parser};
use hawser_rig::hawser_binary;
use hawser_rig::kube::{ControlPlane, User};

use contender::Contender;
use report::Report;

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

/// What every section works with.
struct Bench {
    plane: ControlPlane,
    /// The identity that the proxies probe with.
    user: User,
    /// The server that hawser's affinity picks for this host, and that every client starts on.
    home: usize,
    report: Report,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "network namespaces need root");
    ensure!(options.probe_window >= Duration::from_secs(1), "--probe-window must be at least 1s");
    eprintln!("measuring {}", hawser_binary().display());
    let plane = ControlPlane::start();
    let mut bench =
        Bench { user: plane.node_user("node"), plane, home: 0, report: Report::default() };
    let scout = Contender::Hawser.start(&bench);
    scout.wait_until_ready(&bench);
    bench.home = bench.plane.server_behind(scout.address());
    drop(scout);

    let mut sections = options.sections.clone();
    // A delayed link cannot be restored.
    sections.sort_by_key(|&section| section == Section::Lossy);
    sections.dedup();
    for section in sections {
        let start = Instant::now();
        let (nodes, window) = (usize::from(options.nodes), options.probe_window);
        match section {
            Section::Gaps => gaps::of_requests(&mut bench, options.rounds),
            Section::IdleWatch => gaps::of_idle_watches(&mut bench, options.rounds),
            Section::ProbeCost => probe_cost::with_idle_watches(&mut bench, nodes, window),
            Section::KubectlGaps => gaps::of_kubectl_watches(&mut bench, options.rounds),
            Section::KubectlProbeCost => probe_cost::with_kubectl(&mut bench, nodes / 2, window),
            Section::Lossy => lossy::count_resets(&mut bench, options.lossy_for),
        }
        eprintln!("{section:?} took {:.0?}", start.elapsed());
    }
    println!("{}", if options.json { bench.report.json() } else { bench.report.table() });
    Ok(())
}
