//! Measures CPU and latency under generated traffic, with one contender running at a time.

use std::time::Duration;

use anyhow::Context;

use super::choices::{Method, Workload, name_of};
use super::perf::{RECORDING_TIME, Recording};
use super::proxy::Proxy;
use super::report::{Report, Row};
use super::scenario::{Measurement, Round, Scenario};
use super::testbed::{Testbed, await_closing, interleave};
use crate::load::Reactor;

pub(super) fn measure(
    testbed: &Testbed,
    workload: Workload,
    report: &mut Report,
) -> anyhow::Result<()> {
    let scenario = Scenario::of(workload, Method::InTurn);
    testbed.ensure_descriptors_for(scenario.connection_count())?;
    let contenders = testbed.contenders.for_workload(workload, Method::InTurn);
    let mut reactor = Reactor::new()?;
    let mut proxies = Vec::new();
    for contender in &contenders {
        let proxy = Proxy::with_backend(testbed, contender, &mut reactor)?;
        proxy.stop_spinning();
        proxies.push(proxy);
    }
    let mut rows = Vec::new();
    for Measurement { title, figure, targets } in &scenario.measurements {
        rows.push(Row::new(title, figure.unit(), &contenders, targets));
    }

    let duration = testbed.options.round_time.unwrap_or(scenario.round_time);
    for index in interleave(testbed.options.rounds_or(scenario.rounds), proxies.len()) {
        let round = run_round(&scenario, &proxies[index], &mut reactor, duration);
        let round = round.with_context(|| format!("through {}", contenders[index].name))?;
        for (row, measurement) in rows.iter_mut().zip(&scenario.measurements) {
            if let Some(sample) = measurement.figure.sample(&round) {
                row.add(index, sample);
            }
            row.add_detail(index, "% busy", round.busy_percent());
            if scenario.has_bulk() {
                row.add_detail(index, "Gbit/s", round.stats.gigabits_per_second());
            } else {
                row.add_detail(index, "requests/s", round.stats.requests_per_second());
            }
        }
    }
    report.rows.extend(rows);

    for proxy in &proxies {
        if !Recording::is_wanted(testbed, proxy) {
            continue;
        }
        // The connections are opened first, so that the profile shows only what was measured.
        let mut generator = scenario.open(proxy, &mut reactor)?;
        let start = || Recording::start(testbed, proxy, &name_of(&workload));
        if let Some(recording) = reactor.serve_while(start)?? {
            Round::run(proxy, &mut generator, &mut reactor, RECORDING_TIME)?;
            report.profiles.push(reactor.serve_while(|| recording.finish())??);
        }
        drop(generator);
        await_closing(&mut reactor)?;
    }
    Ok(())
}

fn run_round(
    scenario: &Scenario,
    proxy: &Proxy,
    reactor: &mut Reactor,
    duration: Duration,
) -> anyhow::Result<Round> {
    proxy.resume_spinning();
    let mut generator = scenario.open(proxy, reactor)?;
    let round = Round::run(proxy, &mut generator, reactor, duration)?;
    drop(generator);
    await_closing(reactor)?;
    proxy.stop_spinning();
    Ok(round)
}
