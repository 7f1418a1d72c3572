//! Measures how long an upgrade pauses the connections that it hands over.

use std::thread;
use std::time::Duration;

use anyhow::anyhow;
use hawser_rig::{Driver, Hawser, Upgradable, WAIT_TIMEOUT};

use super::choices::Workload;
use super::contender::{Contender, Kind};
use super::placement::HEALTH_PATH;
use super::report::{Report, Row, Target};
use super::testbed::{Testbed, pinned};
use crate::load::{Generator, Reactor, Settings, TrafficPattern};

const CONNECTIONS: usize = 1000;
const UPGRADES: usize = 20;
/// A message is due every half millisecond, so the highest latency is the length of the pause.
const RATE: u32 = 2000;
/// Traffic runs for this long before each upgrade starts.
const LEAD_IN: Duration = Duration::from_millis(50);
const WINDOW: Duration = Duration::from_millis(500);

pub(super) fn measure(testbed: &Testbed, report: &mut Report) -> anyhow::Result<()> {
    let contenders = testbed.contenders.for_workload(Workload::Upgrade);
    let title = "Upgrading with 1,000 connections: the longest pause of 20";
    let mut row = Row::new(title, "ms", &contenders, &[Target::AtMost(100.0)]);
    for (index, contender) in contenders.iter().enumerate() {
        let Kind::Hawser(driver) = contender.kind else { unreachable!("no peer can upgrade") };
        let pauses = pauses(testbed, contender, driver)?;
        row.add(index, pauses.iter().copied().fold(0.0, f64::max));
        for pause in pauses {
            row.add_detail(index, "ms, median pause", pause);
        }
    }
    report.rows.push(row);
    Ok(())
}

/// Returns each upgrade's pause in milliseconds. The old and the new process share the proxy's core.
fn pauses(testbed: &Testbed, contender: &Contender, driver: Driver) -> anyhow::Result<Vec<f64>> {
    let mut reactor = Reactor::new()?;
    let address = testbed.new_address();
    let backend = testbed.new_backend(&mut reactor)?;
    let builder = Hawser::builder(driver)
        .launcher(pinned(testbed.proxy_core, &testbed.host.command(&contender.program)))
        .args(["--listen", &address.to_string(), "--probe", "http", "--probe-path", HEALTH_PATH])
        .args(&testbed.options.hawser_arg)
        .backends([backend]);
    let hawser = reactor.serve_while(|| {
        let hawser = Upgradable::start(builder, "workers = 1");
        hawser.wait_for_state(backend, "ready", WAIT_TIMEOUT);
        hawser
    })?;
    let mut clients = Generator::new(address, Settings { rate: RATE, ..Settings::default() });
    clients.open(&mut reactor, TrafficPattern::Paced, CONNECTIONS)?;

    let mut pauses = Vec::new();
    for _ in 0..UPGRADES {
        eprint!(".");
        pauses.push(time_one_upgrade(&hawser, &mut clients, &mut reactor)?);
    }
    Ok(pauses)
}

/// Returns the highest latency during the upgrade, in milliseconds.
fn time_one_upgrade(
    hawser: &Upgradable,
    clients: &mut Generator,
    reactor: &mut Reactor,
) -> anyhow::Result<f64> {
    thread::scope(|scope| {
        let upgrade = scope.spawn(|| {
            thread::sleep(LEAD_IN);
            hawser.upgrade();
        });
        let mut longest_us = 0.0_f64;
        while !upgrade.is_finished() {
            let stats = clients.run(reactor, WINDOW, |_| {})?;
            longest_us = longest_us.max(stats.latency_us(100.0));
        }
        upgrade.join().map_err(|_| anyhow!("the upgrade failed"))?;
        Ok(longest_us / 1e3)
    })
}
