//! Measures how work and memory divide over hawser's workers. They all share the proxy's core, so
//! this does not measure scaling.

use std::time::Duration;

use anyhow::{Context, ensure};

use super::choices::{Method, Workload};
use super::contender::Contender;
use super::placement::Placement;
use super::proxy::Proxy;
use super::report::{Report, Row, Target, WorkerShares};
use super::stats::imbalance;
use super::testbed::{Testbed, await_closing};
use crate::load::{Generator, Reactor, Settings, TrafficPattern};

const CONNECTIONS: usize = 256;
const LOAD_TIME: Duration = Duration::from_millis(700);
/// How far above the mean the busiest worker may be for the division to count as even.
const IMBALANCE_MAX: f64 = 1.25;

pub(super) fn measure(testbed: &Testbed, report: &mut Report) -> anyhow::Result<()> {
    let contenders = testbed.contenders.for_workload(Workload::Workers, Method::InTurn);
    let mut one_worker_resident_mb = Vec::new();
    for workers in [1, 2, 8] {
        eprint!(".");
        let title = format!("{workers} workers: the busiest one's CPU over the mean");
        let mut row = Row::new(title, "ratio", &contenders, &[Target::AtMost(IMBALANCE_MAX)]);
        for (index, contender) in contenders.iter().enumerate() {
            let shares = measure_shares(testbed, contender, workers)?;
            if workers == 1 {
                one_worker_resident_mb.push(shares.resident_under_load_mb);
            } else {
                let further_mb = shares.resident_under_load_mb - one_worker_resident_mb[index];
                row.add(index, imbalance(&shares.cpu_ms));
                row.add_detail(index, "bytes: most / mean", imbalance(&shares.relayed_mb));
                row.add_detail(index, "connections: most / mean", imbalance(&shares.connections));
                row.add_detail(index, "MB per further worker", further_mb / (workers - 1) as f64);
            }
            report.worker_shares.push(shares);
        }
        if workers > 1 {
            report.rows.push(row);
        }
    }
    Ok(())
}

fn measure_shares(
    testbed: &Testbed,
    contender: &Contender,
    workers: usize,
) -> anyhow::Result<WorkerShares> {
    let mut reactor = Reactor::new()?;
    let backend = testbed.new_backend(&mut reactor)?;
    let placement = Placement { workers, ..Placement::on_loopback(&testbed.host, &[backend]) };
    let proxy = reactor.serve_while(|| Proxy::start(testbed, contender, &placement))??;
    let meter = proxy.meter();
    let resident_at_start_mb = meter.resident_bytes()? / 1e6;

    let mut generator = Generator::new(proxy.address, Settings::default());
    generator.open(&mut reactor, TrafficPattern::PingPong, CONNECTIONS)?;
    generator.run(&mut reactor, LOAD_TIME, |_| {})?;
    let resident_under_load_mb = meter.resident_bytes()? / 1e6;
    let mut cpu_ms = Vec::new();
    for worker in 0..workers {
        cpu_ms.push(meter.cpu_of_thread(&format!("worker-{worker}"))?.as_secs_f64() * 1e3);
    }
    drop(generator);
    await_closing(&mut reactor)?;

    let hawser = proxy.hawser().context("not a hawser")?;
    reactor.serve_while(|| hawser.stop())?;
    let events = hawser.events_named("worker_stopped");
    ensure!(events.len() == workers, "{} of {workers} workers reported", events.len());
    let bytes =
        events.iter().map(|event| event.number("copied_bytes") + event.number("spliced_bytes"));
    Ok(WorkerShares {
        name: contender.name.clone(),
        connections: events.iter().map(|event| event.number("connections") as f64).collect(),
        relayed_mb: bytes.map(|bytes| bytes as f64 / 1e6).collect(),
        cpu_ms,
        resident_at_start_mb,
        resident_under_load_mb,
    })
}
