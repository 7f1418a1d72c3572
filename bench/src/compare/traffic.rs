//! CPU and latency under generated traffic.

use std::time::Duration;

use anyhow::Context;

use super::contender::Peer;
use super::options::Workload;
use super::perf::{RECORDING_TIME, Recording};
use super::proxy::Proxy;
use super::report::{Report, Row, Target};
use super::{Bench, await_closing, interleave, name_of};
use crate::load::{Generator, Habit, Reactor, Settings, Tally};

/// For caches, congestion windows and the switch to splicing.
const WARM_UP: Duration = Duration::from_millis(10);
/// Small messages per second beside bulk.
const MIXED_RATE: u32 = 4000;

#[derive(Clone, Copy)]
enum Figure {
    CpuPerRequest,
    CpuPerGigabyte,
    Latency { percentile: f64 },
}

struct Scenario {
    crowd: &'static [(Habit, usize)],
    settings: Settings,
    figures: Vec<(&'static str, Figure, &'static [Target])>,
}

impl Scenario {
    fn of(workload: Workload) -> Self {
        use Figure::{CpuPerGigabyte, CpuPerRequest, Latency};
        use Habit::{Churn, Download, Paced, PingPong, Upload};
        const SMALL: &[Target] = &[Target::OfBest(0.88), Target::Of(Peer::Go, 0.7)];
        const BULK: &[Target] = &[Target::Of(Peer::HaproxySplice, 1.0), Target::OfBest(1.0)];
        const PARITY: &[Target] = &[Target::OfBest(1.0)];
        let (p50, p99) = (Latency { percentile: 50.0 }, Latency { percentile: 99.0 });
        let mut settings = Settings { rate: MIXED_RATE, ..Settings::default() };
        let (crowd, figures): (&[_], Vec<(_, _, &[_])>) = match workload {
            Workload::Small => (
                &[(PingPong, 256)],
                vec![("256 connections: CPU per request", CpuPerRequest, SMALL)],
            ),
            Workload::Churn => (
                &[(Churn, 32)],
                vec![("Connect, request, close: CPU", CpuPerRequest, &[Target::OfBest(0.85)])],
            ),
            Workload::Bulk1 => {
                (&[(Download, 1)], vec![("Bulk, 1 stream: CPU per GB", CpuPerGigabyte, BULK)])
            }
            Workload::Bulk8 => (
                &[(Download, 4), (Upload, 4)],
                vec![("Bulk, 8 streams: CPU per GB", CpuPerGigabyte, BULK)],
            ),
            Workload::Latency => {
                settings.sizes = 128..=128;
                let median = ("One connection: p50", p50, PARITY);
                (&[(PingPong, 1)], vec![median, ("One connection: p99", p99, PARITY)])
            }
            Workload::Mixed => (
                &[(Paced, 16), (Download, 2), (Upload, 2)],
                vec![("Small messages beside 4 bulk streams: p99", p99, PARITY)],
            ),
            _ => unreachable!("{workload:?} is not generated traffic"),
        };
        Self { crowd, settings, figures }
    }

    /// One proxy's turn, on new connections. Returns the CPU that it used.
    fn play(
        &self,
        proxy: &Proxy,
        reactor: &mut Reactor,
        duration: Duration,
    ) -> anyhow::Result<(Tally, Duration)> {
        let mut generator = Generator::new(proxy.address, self.settings.clone());
        for &(habit, count) in self.crowd {
            generator.open(reactor, habit, count)?;
        }
        let meter = proxy.meter();
        generator.run(reactor, WARM_UP, |_| {})?;
        let before = meter.cpu()?;
        let tally = generator.run(reactor, duration, |_| {})?;
        let cpu = meter.cpu()? - before;
        drop(generator);
        await_closing(reactor)?;
        Ok((tally, cpu))
    }
}

pub(super) fn measure(
    bench: &Bench,
    workload: Workload,
    report: &mut Report,
) -> anyhow::Result<()> {
    let (scenario, contenders) = (Scenario::of(workload), bench.field.on(workload));
    let mut reactor = Reactor::new()?;
    let proxies = contenders.iter().map(|one| Proxy::with_backend(bench, one, &mut reactor));
    let proxies = proxies.collect::<anyhow::Result<Vec<_>>>()?;
    let mut rows: Vec<Row> = (scenario.figures.iter())
        .map(|&(title, figure, targets)| Row::new(title, figure.unit(), &contenders, targets))
        .collect();

    // A p99 of paced messages needs more of them.
    let duration = bench.options.round_time * if workload == Workload::Mixed { 2 } else { 1 };
    let has_bulk = scenario.crowd.iter().any(|&(habit, _)| habit == Habit::Download);
    for index in interleave(bench.options.rounds, proxies.len()) {
        let turn = scenario.play(&proxies[index], &mut reactor, duration);
        let (tally, cpu) = turn.with_context(|| format!("through {}", contenders[index].name))?;
        for (row, &(_, figure, _)) in rows.iter_mut().zip(&scenario.figures) {
            if let Some(sample) = figure.sample(&tally, cpu) {
                row.add(index, sample);
            }
            row.add_detail(index, "% busy", 100.0 * cpu.div_duration_f64(tally.elapsed));
            if has_bulk {
                row.add_detail(index, "Gbit/s", tally.gigabits_per_second());
            } else {
                row.add_detail(index, "requests/s", tally.requests_per_second());
            }
        }
    }
    report.rows.extend(rows);

    for proxy in &proxies {
        let start = || Recording::start(bench, proxy, &name_of(&workload));
        if let Some(recording) = reactor.serve_while(start)?? {
            scenario.play(proxy, &mut reactor, RECORDING_TIME)?;
            report.profiles.push(reactor.serve_while(|| recording.finish())??);
        }
    }
    Ok(())
}

impl Figure {
    fn unit(self) -> &'static str {
        match self {
            Self::CpuPerRequest | Self::Latency { .. } => "us",
            Self::CpuPerGigabyte => "ms",
        }
    }

    fn sample(self, tally: &Tally, cpu: Duration) -> Option<f64> {
        match self {
            Self::Latency { percentile } => Some(tally.latency_us(percentile)),
            // There is no proxy.
            _ if cpu.is_zero() => None,
            Self::CpuPerRequest => Some(cpu.as_secs_f64() * 1e6 / tally.requests() as f64),
            Self::CpuPerGigabyte => Some(cpu.as_secs_f64() * 1e3 / (tally.bytes as f64 / 1e9)),
        }
    }
}
