//! `hawser-bench compare` measures hawser and other proxies, on one core, in turn or at the same time.

mod accepts;
mod at_once;
mod chart;
mod choices;
mod contender;
mod eviction;
mod growth;
mod idle;
mod in_turn;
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
mod scenario;
mod selection;
mod sources;
mod stats;
mod testbed;
mod upgrade;
mod workers;

use std::fs;
use std::time::Instant;

use anyhow::{Context, ensure};

use self::choices::{Method, Workload, name_of};
pub(crate) use self::options::Options;
use self::report::Report;
use self::testbed::Testbed;
use crate::meter;

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "network namespaces need root");
    let measurements = options.measurements();
    ensure!(!measurements.is_empty(), "--workloads, --skip and --method leave nothing to measure");
    let mut report = Report::new(meter::describe_machine());
    let testbed = Testbed::new(options, &mut report)?;

    let mut cluster = None;
    for (workload, method) in measurements {
        let start = Instant::now();
        let earlier_rows = report.rows.len();
        eprint!("{}, {}: ", name_of(&workload), name_of(&method));
        let outcome = match workload {
            Workload::Instrument => at_once::check_instrument(&testbed, &mut report),
            _ if method == Method::AtOnce => at_once::measure(&testbed, workload, &mut report),
            Workload::Kubectl | Workload::IdleProcess => {
                kube::measure(&testbed, workload, &mut cluster, &mut report)
            }
            _ => testbed.host.enter(|| measure_on_loopback(&testbed, workload, &mut report)),
        };
        eprintln!(" {:.0?}", start.elapsed());
        // A long run shows its verdicts as it goes, so that little is lost if it is cut short.
        eprint!("{}", render::progress(&report.rows[earlier_rows..]));
        if let Err(error) = outcome {
            eprintln!("    not measured: {error:#}");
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
        Workload::Growth => growth::measure(testbed, report),
        Workload::Accepts => accepts::measure(testbed, report),
        Workload::Sources => sources::measure(testbed, report),
        Workload::Workers => workers::measure(testbed, report),
        Workload::Idle => idle::measure(testbed, report),
        _ => in_turn::measure(testbed, workload, report),
    }
}
