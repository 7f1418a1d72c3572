//! Measures how long an upgrade pauses the connections that it hands over.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, bail};
use hawser_rig::{Hawser, Upgradable, WAIT_TIMEOUT};

use super::choices::{Method, Workload};
use super::contender::{Contender, Kind};
use super::placement::HEALTH_PATH;
use super::report::{Report, Row, Target};
use super::testbed::{Testbed, pinned};
use crate::load::{Generator, Reactor, Settings, TrafficPattern};

const CONNECTIONS: usize = 1000;
const UPGRADES: u32 = 20;
/// A message is due every half millisecond, so the highest latency is the length of the pause.
const RATE: u32 = 2000;
/// Traffic runs for this long before each upgrade starts.
const LEAD_IN: Duration = Duration::from_millis(50);
const WINDOW: Duration = Duration::from_millis(250);

pub(super) fn measure(testbed: &Testbed, report: &mut Report) -> anyhow::Result<()> {
    let contenders = testbed.contenders.for_workload(Workload::Upgrade, Method::InTurn);
    let upgrades = testbed.options.rounds_or(UPGRADES);
    let title = format!("Upgrading with 1,000 connections: the longest pause of {upgrades}");
    let mut row = Row::new(title, "ms", &contenders, &[Target::AtMost(100.0)]);
    for (index, contender) in contenders.iter().enumerate() {
        let pauses = pauses(testbed, contender, upgrades)?;
        row.add(index, pauses.iter().copied().fold(0.0, f64::max));
        for pause in pauses {
            row.add_detail(index, "ms, median pause", pause);
        }
    }
    report.rows.push(row);
    Ok(())
}

/// Starts a hawser with one worker that can be upgraded. Its successors share the proxy's core.
pub(super) fn start(
    testbed: &Testbed,
    contender: &Contender,
    backend: SocketAddr,
    reactor: &mut Reactor,
) -> anyhow::Result<Upgradable> {
    let Kind::Hawser(driver) = contender.kind else { bail!("no peer can upgrade") };
    let address = testbed.new_address();
    let builder = Hawser::builder(driver)
        .launcher(pinned(testbed.proxy_core, &testbed.host.command(&contender.program)))
        .args(["--listen", &address.to_string(), "--probe", "http", "--probe-path", HEALTH_PATH])
        .args(&testbed.options.hawser_arg)
        .args(&contender.arguments)
        .backends([backend]);
    reactor.serve_while(|| {
        let hawser = Upgradable::start(builder, "workers = 1");
        hawser.wait_for_state(backend, "ready", WAIT_TIMEOUT);
        hawser
    })
}

/// Returns each upgrade's pause in milliseconds.
fn pauses(testbed: &Testbed, contender: &Contender, upgrades: u32) -> anyhow::Result<Vec<f64>> {
    let mut reactor = Reactor::new()?;
    let backend = testbed.new_backend(&mut reactor)?;
    let hawser = start(testbed, contender, backend, &mut reactor)?;
    let settings = Settings { rate: RATE, ..Settings::default() };
    let mut clients = Generator::new(hawser.address(), settings);
    clients.open(&mut reactor, TrafficPattern::Paced, CONNECTIONS)?;

    let mut pauses = Vec::new();
    for _ in 0..upgrades {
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
