//! Measures how short connections divide over hawser's workers, and whether more workers make an
//! accept dearer. The workers all share the proxy's core.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::Context;

use super::choices::{Method, Workload};
use super::contender::Contender;
use super::placement::Placement;
use super::proxy::Proxy;
use super::report::{Report, Row, Target};
use super::scenario::{Figure, Round};
use super::testbed::{Testbed, await_closing, interleave};
use crate::load::{Generator, Reactor, Settings, TrafficPattern};

const ROUNDS: u32 = 9;
const ROUND_TIME: Duration = Duration::from_millis(150);
const CHURNING_CLIENTS: usize = 32;
const PASSED_PERCENT_MAX: f64 = 10.0;
/// How much more a connection may cost with many workers and still count as the same.
const GROWTH_MAX: f64 = 1.25;

pub(super) fn measure(testbed: &Testbed, report: &mut Report) -> anyhow::Result<()> {
    let contenders = testbed.contenders.for_workload(Workload::Accepts, Method::InTurn);
    let row = |title, unit, limit| Row::new(title, unit, &contenders, &[Target::AtMost(limit)]);
    let mut passed = row("8 workers, churn: passed to another worker", "%", PASSED_PERCENT_MAX);
    let mut growth = row("CPU per connection, 64 workers over 8", "ratio", GROWTH_MAX);
    let rounds = testbed.options.rounds_or(ROUNDS);
    let duration = testbed.options.round_time.unwrap_or(ROUND_TIME);
    for (index, contender) in contenders.iter().enumerate() {
        let mut reactor = Reactor::new()?;
        let proxies = [
            start(testbed, contender, 8, &mut reactor)?,
            start(testbed, contender, 64, &mut reactor)?,
        ];
        churn(&proxies[0], CHURNING_CLIENTS, &mut reactor, duration * rounds)?;
        // A release that lacks the metric gets no sample.
        if let Some(percent) = reactor.serve_while(|| passed_percent(&proxies[0]))?? {
            passed.add(index, percent);
        }

        // With one client at a time, each connection takes as many wake-ups however many workers
        // there are, so only the work of accepting can differ.
        let mut costs = [Vec::new(), Vec::new()];
        for size in interleave(rounds, proxies.len()) {
            let round = churn(&proxies[size], 1, &mut reactor, duration)?;
            costs[size].extend(Figure::CpuPerRequest.sample(&round));
        }
        for (&few, &many) in costs[0].iter().zip(&costs[1]) {
            growth.add(index, many / few);
            growth.add_detail(index, "us with 8", few);
            growth.add_detail(index, "us with 64", many);
        }
    }
    report.rows.extend([passed, growth]);
    Ok(())
}

fn start<'a>(
    testbed: &Testbed,
    contender: &'a Contender,
    workers: usize,
    reactor: &mut Reactor,
) -> anyhow::Result<Proxy<'a>> {
    let backend = testbed.new_backend(reactor)?;
    let placement = Placement { workers, ..Placement::on_loopback(&testbed.host, &[backend]) };
    reactor.serve_while(|| Proxy::start(testbed, contender, &placement))?
}

fn churn(
    proxy: &Proxy,
    clients: usize,
    reactor: &mut Reactor,
    duration: Duration,
) -> anyhow::Result<Round> {
    let mut generator = Generator::new(proxy.address, Settings::default());
    generator.open(reactor, TrafficPattern::Churn, clients)?;
    let round = Round::run(proxy, &mut generator, reactor, duration)?;
    drop(generator);
    await_closing(reactor)?;
    Ok(round)
}

fn passed_percent(proxy: &Proxy) -> anyhow::Result<Option<f64>> {
    let events = proxy.hawser().context("not a hawser")?.events_named("metrics");
    let mut stream = TcpStream::connect(events.first().context("no metrics")?.text("address"))?;
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: hawser\r\n\r\n")?;
    let mut metrics = String::new();
    stream.read_to_string(&mut metrics)?;
    let sum = |name: &str| {
        let series = metrics.lines().filter(|line| line.starts_with(name));
        let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|sum, value| sum + value)
    };
    let counts = sum("hawser_local_connections_total").zip(sum("hawser_connections_total"));
    Ok(counts.map(|(local, all)| 100.0 * (1.0 - local / all)))
}
