//! Measures what upgrading and evicting cost for each connection, at two sizes.

use std::time::Duration;

use anyhow::{Context, ensure};
use hawser_rig::{Upgradable, run};

use super::choices::{Method, Workload};
use super::contender::Contender;
use super::report::{Report, Row, Target};
use super::testbed::{Testbed, await_closing, interleave};
use super::upgrade;
use crate::load::{Generator, Reactor, Settings, TrafficPattern};
use crate::meter::Meter;

const FEW: usize = 900;
const MANY: usize = 9000;
/// How much more each connection may cost among many and still count as the same.
const GROWTH_MAX: f64 = 1.25;
/// A worker that uses no CPU for this long has finished.
const QUIET_TIME: Duration = Duration::from_millis(20);
const QUIET_CHECKS_MAX: usize = 500;

/// The microseconds for each connection.
struct Costs {
    upgrade: f64,
    eviction: f64,
}

pub(super) fn measure(testbed: &Testbed, report: &mut Report) -> anyhow::Result<()> {
    testbed.ensure_descriptors_for(MANY)?;
    let contenders = testbed.contenders.for_workload(Workload::Growth, Method::InTurn);
    let row = |title| Row::new(title, "ratio", &contenders, &[Target::AtMost(GROWTH_MAX)]);
    let mut upgrades = row("Upgrading: time per connection, 9,000 over 900");
    let mut evictions = row("Evicting: CPU per connection, 9,000 over 900");
    for index in interleave(testbed.options.eviction_rounds(), contenders.len()) {
        let few = costs(testbed, contenders[index], FEW)?;
        let many = costs(testbed, contenders[index], MANY)?;
        for (row, few, many) in [
            (&mut upgrades, few.upgrade, many.upgrade),
            (&mut evictions, few.eviction, many.eviction),
        ] {
            row.add(index, many / few);
            row.add_detail(index, "us each, of 900", few);
            row.add_detail(index, "us each, of 9,000", many);
        }
    }
    report.rows.extend([upgrades, evictions]);
    Ok(())
}

fn costs(testbed: &Testbed, contender: &Contender, count: usize) -> anyhow::Result<Costs> {
    let mut reactor = Reactor::new()?;
    let backend = testbed.new_backend(&mut reactor)?;
    let hawser = upgrade::start(testbed, contender, backend, &mut reactor)?;
    let mut clients = Generator::new(hawser.address(), Settings::default());
    clients.open(&mut reactor, TrafficPattern::Idle, count)?;

    // The old process times its pause. The new worker then does nothing but take on the connections.
    let (upgraded, import_cpu) =
        reactor.serve_while(|| (hawser.upgrade(), worker_cpu_once_quiet(&hawser)))?;
    let carried = upgraded.number("connections");
    ensure!(carried == count as u64, "{carried} of {count} connections were handed over");
    let paused_ms = upgraded.fields["paused_ms"].as_f64().context("no pause was logged")?;
    let upgrade_us = paused_ms * 1e3 + import_cpu?.as_secs_f64() * 1e6;
    // This checks that every connection still works.
    clients.run(&mut reactor, Duration::ZERO, |_| {})?;

    let before = reactor.serve_while(|| worker_cpu_once_quiet(&hawser))??;
    let mut evict = hawser.control(["evict", "--force", &backend.to_string()]);
    clients.await_disconnects(&mut reactor, count, |_| {
        run(&mut evict);
        Ok(())
    })?;
    await_closing(&mut reactor)?;
    let eviction_cpu = reactor.serve_while(|| worker_cpu_once_quiet(&hawser))?? - before;
    Ok(Costs {
        upgrade: upgrade_us / count as f64,
        eviction: eviction_cpu.as_secs_f64() * 1e6 / count as f64,
    })
}

fn worker_cpu_once_quiet(hawser: &Upgradable) -> anyhow::Result<Duration> {
    let meter = Meter::of(Some(hawser.pid().try_into()?));
    let mut cpu = meter.cpu_of_thread("worker-0")?;
    for _ in 0..QUIET_CHECKS_MAX {
        std::thread::sleep(QUIET_TIME);
        let earlier = std::mem::replace(&mut cpu, meter.cpu_of_thread("worker-0")?);
        if cpu == earlier {
            return Ok(cpu);
        }
    }
    anyhow::bail!("the worker never went to sleep")
}
