//! How long an upgrade holds up the connections that it carries.

use std::thread;
use std::time::Duration;

use anyhow::anyhow;
use hawser_rig::{Driver, Hawser, PATIENCE, Upgradable};

use super::contender::Kind;
use super::options::Workload;
use super::proxy::HEALTH_PATH;
use super::report::{Report, Row, Target};
use super::{Bench, Contender, pinned};
use crate::load::{Generator, Habit, Reactor, Settings};

const CONNECTIONS: usize = 1000;
const UPGRADES: usize = 20;
/// A message is due every half millisecond, so the slowest one's wait is the pause.
const RATE: u32 = 2000;
const LEAD_IN: Duration = Duration::from_millis(50);
const WINDOW: Duration = Duration::from_millis(500);

pub(super) fn measure(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let contenders = bench.field.on(Workload::Upgrade);
    let title = "Upgrading with 1,000 connections: the longest pause of 20";
    let mut row = Row::new(title, "ms", &contenders, &[Target::AtMost(100.0)]);
    for (index, contender) in contenders.iter().enumerate() {
        let Kind::Hawser(driver) = contender.kind else { unreachable!("no peer can upgrade") };
        let pauses = pauses(bench, contender, driver)?;
        row.add(index, pauses.iter().copied().fold(0.0, f64::max));
        pauses.into_iter().for_each(|pause| row.add_detail(index, "ms, median pause", pause));
    }
    report.rows.push(row);
    Ok(())
}

/// In milliseconds. The old process and the new one share the proxy's core.
fn pauses(bench: &Bench, contender: &Contender, driver: Driver) -> anyhow::Result<Vec<f64>> {
    let mut reactor = Reactor::new()?;
    let (address, backend) = (bench.new_address(), bench.new_backend(&mut reactor)?);
    let builder = Hawser::builder(driver)
        .launcher(pinned(bench.proxy_core, &bench.host.command(&contender.program)))
        .args(["--listen", &address.to_string(), "--probe", "http", "--probe-path", HEALTH_PATH])
        .args(&bench.options.hawser_arg)
        .backends([backend]);
    let hawser = reactor.serve_while(|| {
        let hawser = Upgradable::start(builder, "workers = 1");
        hawser.wait_for_state(backend, "ready", PATIENCE);
        hawser
    })?;
    let mut clients = Generator::new(address, Settings { rate: RATE, ..Settings::default() });
    clients.open(&mut reactor, Habit::Paced, CONNECTIONS)?;

    let pause = |_| {
        eprint!(".");
        thread::scope(|scope| {
            let upgrading = scope.spawn(|| {
                thread::sleep(LEAD_IN);
                hawser.upgrade();
            });
            let mut longest = 0.0_f64;
            while !upgrading.is_finished() {
                longest = longest.max(clients.run(&mut reactor, WINDOW, |_| {})?.latency_us(100.0));
            }
            upgrading.join().map_err(|_| anyhow!("the upgrade failed"))?;
            Ok(longest / 1e3)
        })
    };
    (0..UPGRADES).map(pause).collect()
}
