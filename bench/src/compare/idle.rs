//! Measures the descriptors and memory that each further idle connection costs.

use std::time::Duration;

use anyhow::Context;

use super::choices::{Method, Peer, Workload};
use super::contender::{Contender, Kind};
use super::proxy::Proxy;
use super::report::{Report, Row, Target};
use super::testbed::Testbed;
use crate::load::{Generator, Reactor, Settings, TrafficPattern};

/// This many connections carry traffic first, so that fixed-size buffer pools are resident before
/// the measurement starts.
const BASELINE: usize = 100;
const WARM_UP: Duration = Duration::from_millis(200);
/// The numbers of connections at which the cost is measured, and how the report spells them.
const LEVELS: [(usize, &str); 2] = [(900, "900"), (9000, "9,000")];
/// How much more each connection may cost at the higher level and still count as the same.
const GROWTH_MAX: f64 = 1.25;

struct Cost {
    descriptors: f64,
    bytes: f64,
}

pub(super) fn measure(testbed: &Testbed, report: &mut Report) -> anyhow::Result<()> {
    let contenders = testbed.contenders.for_workload(Workload::Idle, Method::InTurn);
    let row =
        |title: String, unit, limit| Row::new(title, unit, &contenders, &[Target::AtMost(limit)]);
    let mut levels = LEVELS.map(|(_, name)| {
        let descriptors = row(format!("Descriptors per idle connection, at {name}"), "count", 2.0);
        [descriptors, row(format!("Memory per idle connection, at {name}"), "bytes", 1000.0)]
    });
    let mut growth =
        row("Memory per idle connection, 9,000 over 900".to_owned(), "ratio", GROWTH_MAX);
    for (index, contender) in contenders.iter().enumerate() {
        eprint!(".");
        let costs = costs_of(testbed, contender, report);
        let costs = costs.with_context(|| format!("through {}", contender.name))?;
        for ([descriptors, memory], cost) in levels.iter_mut().zip(&costs) {
            // The count is rounded, because a probe's connection may open or close meanwhile.
            descriptors.add(index, (cost.descriptors * 100.0).round() / 100.0);
            memory.add(index, cost.bytes);
        }
        if let [few, many] = &costs[..] {
            growth.add(index, many.bytes / few.bytes);
        }
    }
    report.rows.extend(levels.into_iter().flatten());
    report.rows.push(growth);
    Ok(())
}

fn costs_of(
    testbed: &Testbed,
    contender: &Contender,
    report: &mut Report,
) -> anyhow::Result<Vec<Cost>> {
    let mut reactor = Reactor::new()?;
    let proxy = Proxy::with_backend(testbed, contender, &mut reactor)?;
    let mut generator = Generator::new(proxy.address, Settings::default());
    generator.open(&mut reactor, TrafficPattern::PingPong, BASELINE)?;
    generator.run(&mut reactor, WARM_UP, |_| {})?;
    let meter = proxy.meter();
    let baseline_descriptors = meter.descriptors()? as f64;
    let baseline_bytes = meter.resident_bytes()?;
    // Besides the two sockets, Go keeps a pipe for each direction.
    let descriptors_each = if contender.kind == Kind::Peer(Peer::Go) { 6 } else { 2 };

    let mut costs = Vec::new();
    let mut open = BASELINE;
    for (level, name) in LEVELS {
        let limit = testbed.descriptor_limit;
        if level as u64 * descriptors_each >= limit {
            let proxy = &contender.name;
            report.note(format!("{proxy} cannot hold {name} connections in {limit} descriptors."));
            break;
        }
        generator.open(&mut reactor, TrafficPattern::Idle, level - open)?;
        open = level;
        let added = (level - BASELINE) as f64;
        costs.push(Cost {
            descriptors: (meter.descriptors()? as f64 - baseline_descriptors) / added,
            bytes: (meter.resident_bytes()? - baseline_bytes) / added,
        });
    }
    Ok(costs)
}
