//! How work and memory divide over hawser's workers. They all share the proxy's core, so this
//! says nothing about scaling.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Serialize;

use super::options::Workload;
use super::proxy::{Proxy, Site};
use super::report::{Report, Row, Target};
use super::stats::imbalance;
use super::{Bench, Contender, await_closing};
use crate::load::{Generator, Habit, Reactor, Settings};

const CONNECTIONS: usize = 256;
const LOAD_TIME: Duration = Duration::from_millis(700);
/// How far above the mean the busiest worker may be for the division to count as even.
const IMBALANCE_MAX: f64 = 1.25;

#[derive(Serialize)]
pub(super) struct Division {
    pub(super) name: String,
    pub(super) connections: Vec<f64>,
    pub(super) relayed_mb: Vec<f64>,
    pub(super) cpu_ms: Vec<f64>,
    pub(super) resident_at_start_mb: f64,
    pub(super) resident_under_load_mb: f64,
}

pub(super) fn measure(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let contenders = bench.field.on(Workload::Workers);
    let mut resident_alone_mb = Vec::new();
    for workers in [1, 2, 8] {
        eprint!(".");
        let title = format!("{workers} workers: the busiest one's CPU over the mean");
        let mut row = Row::new(title, "ratio", &contenders, &[Target::AtMost(IMBALANCE_MAX)]);
        for (index, contender) in contenders.iter().enumerate() {
            let division = divide(bench, contender, workers)?;
            if workers == 1 {
                resident_alone_mb.push(division.resident_under_load_mb);
            } else {
                let further_mb = division.resident_under_load_mb - resident_alone_mb[index];
                row.add(index, imbalance(&division.cpu_ms));
                row.add_detail(index, "bytes: most / mean", imbalance(&division.relayed_mb));
                row.add_detail(index, "connections: most / mean", imbalance(&division.connections));
                row.add_detail(index, "MB per further worker", further_mb / (workers - 1) as f64);
            }
            report.divisions.push(division);
        }
        if workers > 1 {
            report.rows.push(row);
        }
    }
    Ok(())
}

fn divide(bench: &Bench, contender: &Contender, workers: usize) -> anyhow::Result<Division> {
    let mut reactor = Reactor::new()?;
    let site = Site { workers, ..Site::on_loopback(bench, &[bench.new_backend(&mut reactor)?]) };
    let proxy = reactor.serve_while(|| Proxy::start(bench, contender, &site))??;
    let meter = proxy.meter();
    let resident_at_start_mb = meter.resident_bytes()? / 1e6;

    let mut generator = Generator::new(proxy.address, Settings::default());
    generator.open(&mut reactor, Habit::PingPong, CONNECTIONS)?;
    generator.run(&mut reactor, LOAD_TIME, |_| {})?;
    let resident_under_load_mb = meter.resident_bytes()? / 1e6;
    let cpu_of = |worker| Ok(meter.cpu_of_thread(&format!("worker-{worker}"))?.as_secs_f64() * 1e3);
    let cpu_ms = (0..workers).map(cpu_of).collect::<anyhow::Result<_>>()?;
    drop(generator);
    await_closing(&mut reactor)?;

    let hawser = proxy.hawser().context("not a hawser")?;
    reactor.serve_while(|| hawser.stop())?;
    let events = hawser.events_named("worker_stopped");
    ensure!(events.len() == workers, "{} of {workers} workers reported", events.len());
    let bytes =
        events.iter().map(|event| event.number("copied_bytes") + event.number("spliced_bytes"));
    Ok(Division {
        name: contender.name.clone(),
        connections: events.iter().map(|event| event.number("connections") as f64).collect(),
        relayed_mb: bytes.map(|bytes| bytes as f64 / 1e6).collect(),
        cpu_ms,
        resident_at_start_mb,
        resident_under_load_mb,
    })
}
