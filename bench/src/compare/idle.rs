//! What one more idle connection costs.

use std::time::Duration;

use anyhow::Context;

use super::contender::{Kind, Peer};
use super::options::Workload;
use super::proxy::Proxy;
use super::report::{Report, Row, Target};
use super::{Bench, Contender};
use crate::load::{Generator, Habit, Reactor, Settings};

/// These carry traffic first, so that pools of fixed size are resident before the counting.
const BASELINE: usize = 100;
const WARM_UP: Duration = Duration::from_millis(200);
const LEVELS: [(usize, &str); 2] = [(900, "900"), (9000, "9,000")];
/// How much more each connection may cost at the higher level and still count as the same.
const GROWTH_MAX: f64 = 1.25;

struct Cost {
    descriptors: f64,
    bytes: f64,
}

pub(super) fn measure(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let contenders = bench.field.on(Workload::Idle);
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
        let costs = costs_of(bench, contender, report);
        let costs = costs.with_context(|| format!("through {}", contender.name))?;
        for ([descriptors, memory], cost) in levels.iter_mut().zip(&costs) {
            // Rounded, because a probe's connection may come or go meanwhile.
            descriptors.add(index, (cost.descriptors * 100.0).round() / 100.0);
            memory.add(index, cost.bytes);
        }
        if let [few, many] = &costs[..] {
            growth.add(index, many.bytes / few.bytes);
        }
    }
    report.rows.extend(levels.into_iter().flatten().chain([growth]));
    Ok(())
}

fn costs_of(
    bench: &Bench,
    contender: &Contender,
    report: &mut Report,
) -> anyhow::Result<Vec<Cost>> {
    let mut reactor = Reactor::new()?;
    let proxy = Proxy::with_backend(bench, contender, &mut reactor)?;
    let mut generator = Generator::new(proxy.address, Settings::default());
    generator.open(&mut reactor, Habit::PingPong, BASELINE)?;
    generator.run(&mut reactor, WARM_UP, |_| {})?;
    let meter = proxy.meter();
    let (descriptors, bytes) = (meter.descriptors()? as f64, meter.resident_bytes()?);

    let (mut costs, mut open) = (Vec::new(), BASELINE);
    for (level, name) in LEVELS {
        // Go keeps a pipe for each direction.
        let each = if contender.kind == Kind::Peer(Peer::Go) { 6 } else { 2 };
        let (needed, limit) = (level as u64 * each, bench.descriptor_limit);
        if needed >= limit {
            let proxy = &contender.name;
            report.note(format!("{proxy} cannot hold {name} connections in {limit} descriptors."));
            break;
        }
        generator.open(&mut reactor, Habit::Idle, level - open)?;
        open = level;
        let added = (level - BASELINE) as f64;
        costs.push(Cost {
            descriptors: (meter.descriptors()? as f64 - descriptors) / added,
            bytes: (meter.resident_bytes()? - bytes) / added,
        });
    }
    Ok(costs)
}
