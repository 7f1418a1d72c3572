//! `hawser-bench compare`: hawser beside its peers, in interleaved rounds on one core.

mod chart;
mod contender;
mod eviction;
mod idle;
mod kube;
mod options;
mod peers;
mod perf;
mod proxy;
mod render;
mod report;
mod stats;
mod traffic;
mod upgrade;
mod workers;

use std::fs;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use hawser_rig::{Host, Network, PATIENCE};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::contender::{Contender, Field};
pub(crate) use self::options::Options;
use self::options::Workload;
use self::report::Report;
use crate::load::{self, Reactor};
use crate::meter;

/// What every workload works with.
struct Bench<'a> {
    options: &'a Options,
    field: Field,
    host: Host,
    /// For the proxy under test, alone.
    proxy_core: usize,
    /// For clients and backends.
    load_core: usize,
    descriptor_limit: u64,
    next_port: AtomicU16,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "network namespaces need root");
    let allowed = sched_getaffinity(None)?;
    let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    let [load_core, .., proxy_core] = cores[..] else {
        bail!("the proxy and the load need a core each");
    };
    let mut report = Report::new(meter::describe_machine());
    if cfg!(debug_assertions) {
        report.note("This is a debug build, whose load is too light to trust. Use --release.");
    }
    if let Some(load) = meter::load_average().filter(|&load| load > cores.len() as f64) {
        report.note(format!("The load average was {load} at the start. Use a quiet machine."));
    }
    let bench = Bench {
        options,
        field: Field::gather(options, &mut report)?,
        host: Network::new().host(),
        proxy_core,
        load_core,
        descriptor_limit: load::raise_descriptor_limit()?,
        next_port: AtomicU16::new(2000),
    };
    // For this namespace only. With fewer ports, churn would measure the search for a free one.
    let widen = || fs::write("/proc/sys/net/ipv4/ip_local_port_range", "10000 65535");
    bench.host.enter(widen).context("cannot widen the namespace's port range")?;

    let mut cluster = None;
    for workload in options.workloads() {
        let start = Instant::now();
        eprint!("{}: ", name_of(&workload));
        let outcome = match workload {
            Workload::Kubectl | Workload::IdleProcess => {
                kube::measure(&bench, workload, &mut cluster, &mut report)
            }
            _ => bench.host.enter(|| bench.measure_on_loopback(workload, &mut report)),
        };
        eprintln!(" {:.0?}", start.elapsed());
        if let Err(error) = outcome {
            report.fail(format!("{}: {error:#}", name_of(&workload)));
        }
    }
    println!("{}", if options.json { render::json(&report) } else { render::markdown(&report) });
    if let Some(path) = &options.chart {
        fs::write(path, chart::svg(&report))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(report.failures.is_empty(), "not measured: {}", report.failures.join("; "));
    Ok(())
}

impl Bench<'_> {
    fn measure_on_loopback(&self, workload: Workload, report: &mut Report) -> anyhow::Result<()> {
        self.move_to_load_core()?;
        match workload {
            Workload::Evict => eviction::of_many(self, report),
            Workload::EvictFew => eviction::of_few(self, report),
            Workload::Upgrade => upgrade::measure(self, report),
            Workload::Workers => workers::measure(self, report),
            Workload::Idle => idle::measure(self, report),
            _ => traffic::measure(self, workload, report),
        }
    }

    /// The calling thread, and those that it starts.
    fn move_to_load_core(&self) -> anyhow::Result<()> {
        let mut cores = CpuSet::new();
        cores.set(self.load_core);
        Ok(sched_setaffinity(None, &cores)?)
    }

    /// The namespaces are ours, so any port below the ephemeral range is free.
    fn new_address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.next_port.fetch_add(1, Ordering::Relaxed)).into()
    }

    fn new_backend(&self, reactor: &mut Reactor) -> anyhow::Result<SocketAddr> {
        let address = self.new_address();
        reactor.listen(address)?;
        Ok(address)
    }
}

/// Each round has everyone once, in a new order, so that drift and neighbours favour nobody.
fn interleave(rounds: u32, contenders: usize) -> impl Iterator<Item = usize> {
    (0..rounds).flat_map(move |_| {
        eprint!(".");
        let mut order: Vec<usize> = (0..contenders).collect();
        fastrand::shuffle(&mut order);
        order
    })
}

/// Lets a proxy finish closing, so that the next one has the core to itself.
fn await_closing(reactor: &mut Reactor) -> anyhow::Result<()> {
    reactor.serve_until("connections to close", PATIENCE, |backend| backend.clients() == 0)
}

fn pinned(core: usize, command: &Command) -> Command {
    let mut taskset = Command::new("taskset");
    taskset.args(["--cpu-list", &core.to_string()]).stdin(Stdio::null());
    taskset.arg(command.get_program()).args(command.get_args());
    taskset.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    taskset
}

/// As it is spelled on the command line.
fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is hidden").get_name().to_owned()
}
