//! `hawser-bench compare` measures hawser and other proxies, in interleaved rounds on one core.

mod chart;
mod choices;
mod contender;
mod eviction;
mod idle;
mod kube;
mod options;
mod peer_config;
mod perf;
mod placement;
mod profile;
mod programs;
mod proxy;
mod render;
mod report;
mod selection;
mod stats;
mod testbed;
mod traffic;
mod upgrade;
mod workers;

use std::fs;
use std::time::Instant;

use anyhow::{Context, ensure};

use self::choices::{Workload, name_of};
pub(crate) use self::options::Options;
use self::report::Report;
use self::testbed::Testbed;
use crate::meter;

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "network namespaces need root");
    let mut report = Report::new(meter::describe_machine());
    let testbed = Testbed::new(options, &mut report)?;

    let mut cluster = None;
    for workload in options.workloads() {
        let start = Instant::now();
        eprint!("{}: ", name_of(&workload));
        let outcome = match workload {
            Workload::Kubectl | Workload::IdleProcess => {
                kube::measure(&testbed, workload, &mut cluster, &mut report)
            }
            _ => testbed.host.enter(|| measure_on_loopback(&testbed, workload, &mut report)),
        };
        eprintln!(" {:.0?}", start.elapsed());
        if let Err(error) = outcome {
            report.fail(format!("{}: {error:#}", name_of(&workload)));
        }
    }

    let text = if options.json { render::json(&report) } else { render::markdown(&report) };
    println!("{text}");
    if let Some(path) = &options.chart {
        fs::write(path, chart::svg(&report))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(report.failures.is_empty(), "not measured: {}", report.failures.join("; "));
    Ok(())
}

fn measure_on_loopback(
    testbed: &Testbed,
    workload: Workload,
    report: &mut Report,
) -> anyhow::Result<()> {
    testbed.move_to_load_core()?;
    match workload {
        Workload::Evict => eviction::measure_many(testbed, report),
        Workload::EvictFew => eviction::measure_few(testbed, report),
        Workload::Upgrade => upgrade::measure(testbed, report),
        Workload::Workers => workers::measure(testbed, report),
        Workload::Idle => idle::measure(testbed, report),
        _ => traffic::measure(testbed, workload, report),
    }
}
