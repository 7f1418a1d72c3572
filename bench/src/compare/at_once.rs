//! Measures the CPU of two contenders that run at the same time.
//!
//! Each has its own network namespace. Both proxies share one core and both loads share the other,
//! so a change in the machine's speed affects them alike and cancels out of their ratio.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{panic, thread};

use anyhow::Context;
use hawser_rig::Host;

use super::choices::{Method, Workload};
use super::contender::Contender;
use super::placement::Placement;
use super::proxy::Proxy;
use super::report::{Report, Row, Target};
use super::scenario::{Measurement, Round, Scenario};
use super::stats::Spread;
use super::testbed::{Testbed, await_closing};
use crate::load::Reactor;

/// How far from 1 the ratio of a binary to itself may be.
const SELF_ERROR_PERCENT_MAX: f64 = 2.0;

/// One contender's namespace and load.
struct Side<'a> {
    host: &'a Host,
    contender: &'a Contender,
    reactor: Reactor,
}

/// Pairs each hawser with every contender after it.
pub(super) fn measure(
    testbed: &Testbed,
    workload: Workload,
    report: &mut Report,
) -> anyhow::Result<()> {
    let scenario = Scenario::of(workload, Method::AtOnce);
    let contenders = testbed.contenders.for_workload(workload, Method::AtOnce);
    let Measurement { title, figure, targets } = &scenario.measurements[0];
    let mut row = Row::new(title, figure.unit(), &contenders, targets);
    for first in (0..contenders.len()).filter(|&index| contenders[index].role.is_hawser()) {
        for second in first + 1..contenders.len() {
            measure_pair(testbed, &scenario, &contenders, [first, second], &mut row)?;
        }
    }
    anyhow::ensure!(row.has_pairs(), "it takes two contenders to run at the same time");
    report.rows.push(row);
    Ok(())
}

/// Measures the first hawser against itself, which shows how small a difference can be trusted.
pub(super) fn check_instrument(testbed: &Testbed, report: &mut Report) -> anyhow::Result<()> {
    let scenario = Scenario::of(Workload::Instrument, Method::AtOnce);
    let hawser = testbed.contenders.for_workload(Workload::Instrument, Method::AtOnce)[0];
    let figure = scenario.measurements[0].figure;
    let mut ratios = Vec::new();
    for [first, second] in run_rounds(testbed, &scenario, [hawser; 2])? {
        let samples = figure.sample(&first).zip(figure.sample(&second));
        ratios.extend(samples.map(|(first, second)| first / second));
    }
    let ratio = Spread::of(&ratios).context("no request was answered")?;
    let title = "A binary against itself, at the same time: error";
    let mut row = Row::new(title, "%", &[hawser], &[Target::AtMost(SELF_ERROR_PERCENT_MAX)]);
    row.add(0, 100.0 * (ratio.median - 1.0).abs());
    row.add_detail(0, "ratio, lower quartile", ratio.low);
    row.add_detail(0, "ratio, upper quartile", ratio.high);
    report.rows.push(row);
    Ok(())
}

fn measure_pair(
    testbed: &Testbed,
    scenario: &Scenario,
    contenders: &[&Contender],
    pair: [usize; 2],
    row: &mut Row,
) -> anyhow::Result<()> {
    let figure = scenario.measurements[0].figure;
    for rounds in run_rounds(testbed, scenario, pair.map(|index| contenders[index]))? {
        let [Some(first), Some(second)] = rounds.each_ref().map(|round| figure.sample(round))
        else {
            continue;
        };
        row.add_pair(pair, [first, second]);
        for (index, round) in pair.into_iter().zip(&rounds) {
            row.add_detail(index, "% busy", round.busy_percent());
            row.add_detail(index, "requests/s", round.stats.requests_per_second());
        }
    }
    Ok(())
}

fn run_rounds(
    testbed: &Testbed,
    scenario: &Scenario,
    contenders: [&Contender; 2],
) -> anyhow::Result<Vec<[Round; 2]>> {
    testbed.ensure_descriptors_for(2 * scenario.connection_count())?;
    let duration = testbed.options.round_time.unwrap_or(scenario.round_time);
    let mut sides = [
        Side { host: &testbed.host, contender: contenders[0], reactor: Reactor::new()? },
        Side { host: &testbed.second_host, contender: contenders[1], reactor: Reactor::new()? },
    ];
    let mut rounds = Vec::new();
    for _ in 0..testbed.options.rounds_or(scenario.rounds) {
        eprint!(".");
        // A process keeps for life whatever luck it has with its memory's layout. New processes in
        // each round turn that bias into noise, which the median removes.
        let proxies = on_both(testbed, &mut sides, [(); 2], |side, ()| {
            let backend = testbed.new_backend(&mut side.reactor)?;
            let placement = Placement::on_loopback(side.host, &[backend]);
            let contender = side.contender;
            side.reactor.serve_while(|| Proxy::start(testbed, contender, &placement))?
        })?;
        let opened = on_both(testbed, &mut sides, proxies.each_ref(), |side, proxy| {
            Ok((proxy, scenario.open(proxy, &mut side.reactor)?))
        })?;
        let [first, second] =
            on_both(testbed, &mut sides, opened, |side, (proxy, mut clients)| {
                Ok((Round::run(proxy, &mut clients, &mut side.reactor, duration)?, clients))
            })?;
        // Neither side closes its connections while the other is still being measured.
        rounds.push(on_both(testbed, &mut sides, [first, second], |side, (round, clients)| {
            drop(clients);
            await_closing(&mut side.reactor)?;
            Ok(round)
        })?);
    }
    Ok(rounds)
}

/// Runs `work` for both sides at the same time, each on the load core and in its own namespace.
/// The side that finishes first goes on answering its proxy's health checks.
fn on_both<'a, Input: Send, Output: Send>(
    testbed: &Testbed,
    [first, second]: &mut [Side<'a>; 2],
    [first_input, second_input]: [Input; 2],
    work: impl Fn(&mut Side<'a>, Input) -> anyhow::Result<Output> + Sync,
) -> anyhow::Result<[Output; 2]> {
    let finished = AtomicUsize::new(0);
    let run = |side: &mut Side<'a>, input| {
        let Side { host, contender, .. } = *side;
        let result = host.enter(|| {
            let result = testbed.move_to_load_core().and_then(|()| work(side, input));
            finished.fetch_add(1, Ordering::Relaxed);
            let are_both_done = |_: &_| finished.load(Ordering::Relaxed) == 2;
            side.reactor.serve_until("the other side", Duration::MAX, are_both_done)?;
            result
        });
        result.with_context(|| format!("through {}", contender.name))
    };
    thread::scope(|scope| {
        let threads =
            [scope.spawn(|| run(first, first_input)), scope.spawn(|| run(second, second_input))];
        let [first, second] =
            threads.map(|thread| thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        Ok([first?, second?])
    })
}
