//! Measures CPU and latency under generated traffic.

use std::time::Duration;

use anyhow::Context;

use super::choices::{Peer, Workload, name_of};
use super::perf::{RECORDING_TIME, Recording};
use super::proxy::Proxy;
use super::report::{Report, Row, Target};
use super::testbed::{Testbed, await_closing, interleave};
use crate::load::{Generator, Reactor, RunStats, Settings, TrafficPattern};

/// Unmeasured traffic runs for this long, so that caches fill, congestion windows open and proxies
/// switch to splicing.
const WARM_UP: Duration = Duration::from_millis(10);
/// The number of small messages per second in the mixed workload.
const MIXED_RATE: u32 = 4000;

const SMALL_TARGETS: &[Target] = &[Target::RatioToBest(0.88), Target::RatioTo(Peer::Go, 0.7)];
const CHURN_TARGETS: &[Target] = &[Target::RatioToBest(0.85)];
const BULK_TARGETS: &[Target] =
    &[Target::RatioTo(Peer::HaproxySplice, 1.0), Target::RatioToBest(1.0)];
const LATENCY_TARGETS: &[Target] = &[Target::RatioToBest(1.0)];

#[derive(Clone, Copy)]
enum Figure {
    CpuPerRequest,
    CpuPerGigabyte,
    Latency { percentile: f64 },
}

/// Describes one row of the report.
struct Measurement {
    title: &'static str,
    figure: Figure,
    targets: &'static [Target],
}

struct Scenario {
    /// How many connections follow each traffic pattern.
    connections: &'static [(TrafficPattern, usize)],
    settings: Settings,
    measurements: Vec<Measurement>,
}

impl Scenario {
    fn of(workload: Workload) -> Self {
        use Figure::{CpuPerGigabyte, CpuPerRequest, Latency};
        use TrafficPattern::{Churn, Download, Paced, PingPong, Upload};
        let p50 = Latency { percentile: 50.0 };
        let p99 = Latency { percentile: 99.0 };
        match workload {
            Workload::Small => Self::new(&[(PingPong, 256)]).with_row(
                "256 connections: CPU per request",
                CpuPerRequest,
                SMALL_TARGETS,
            ),
            Workload::Churn => Self::new(&[(Churn, 32)]).with_row(
                "Connect, request, close: CPU",
                CpuPerRequest,
                CHURN_TARGETS,
            ),
            Workload::Bulk1 => Self::new(&[(Download, 1)]).with_row(
                "Bulk, 1 stream: CPU per GB",
                CpuPerGigabyte,
                BULK_TARGETS,
            ),
            Workload::Bulk8 => Self::new(&[(Download, 4), (Upload, 4)]).with_row(
                "Bulk, 8 streams: CPU per GB",
                CpuPerGigabyte,
                BULK_TARGETS,
            ),
            Workload::Latency => {
                let mut scenario = Self::new(&[(PingPong, 1)])
                    .with_row("One connection: p50", p50, LATENCY_TARGETS)
                    .with_row("One connection: p99", p99, LATENCY_TARGETS);
                scenario.settings.sizes = 128..=128;
                scenario
            }
            Workload::Mixed => Self::new(&[(Paced, 16), (Download, 2), (Upload, 2)]).with_row(
                "Small messages beside 4 bulk streams: p99",
                p99,
                LATENCY_TARGETS,
            ),
            _ => unreachable!("{workload:?} is not generated traffic"),
        }
    }

    fn new(connections: &'static [(TrafficPattern, usize)]) -> Self {
        let settings = Settings { rate: MIXED_RATE, ..Settings::default() };
        Self { connections, settings, measurements: Vec::new() }
    }

    fn with_row(mut self, title: &'static str, figure: Figure, targets: &'static [Target]) -> Self {
        self.measurements.push(Measurement { title, figure, targets });
        self
    }

    /// Sends traffic through `proxy` on new connections. Also returns the CPU that the proxy used.
    fn run(
        &self,
        proxy: &Proxy,
        reactor: &mut Reactor,
        duration: Duration,
    ) -> anyhow::Result<(RunStats, Duration)> {
        let mut generator = Generator::new(proxy.address, self.settings.clone());
        for &(pattern, count) in self.connections {
            generator.open(reactor, pattern, count)?;
        }
        let meter = proxy.meter();
        generator.run(reactor, WARM_UP, |_| {})?;
        let before = meter.cpu()?;
        let stats = generator.run(reactor, duration, |_| {})?;
        let cpu = meter.cpu()? - before;
        drop(generator);
        await_closing(reactor)?;
        Ok((stats, cpu))
    }
}

pub(super) fn measure(
    testbed: &Testbed,
    workload: Workload,
    report: &mut Report,
) -> anyhow::Result<()> {
    let scenario = Scenario::of(workload);
    let contenders = testbed.contenders.for_workload(workload);
    let mut reactor = Reactor::new()?;
    let mut proxies = Vec::new();
    for contender in &contenders {
        proxies.push(Proxy::with_backend(testbed, contender, &mut reactor)?);
    }
    let mut rows = Vec::new();
    for Measurement { title, figure, targets } in &scenario.measurements {
        rows.push(Row::new(*title, figure.unit(), &contenders, targets));
    }

    let mut duration = testbed.options.round_time;
    if workload == Workload::Mixed {
        // Paced messages are few, so a 99th percentile of them needs a longer round.
        duration *= 2;
    }
    let has_bulk =
        scenario.connections.iter().any(|&(pattern, _)| pattern == TrafficPattern::Download);
    for index in interleave(testbed.options.rounds, proxies.len()) {
        let outcome = scenario.run(&proxies[index], &mut reactor, duration);
        let (stats, cpu) =
            outcome.with_context(|| format!("through {}", contenders[index].name))?;
        for (row, measurement) in rows.iter_mut().zip(&scenario.measurements) {
            if let Some(sample) = measurement.figure.sample(&stats, cpu) {
                row.add(index, sample);
            }
            row.add_detail(index, "% busy", 100.0 * cpu.div_duration_f64(stats.elapsed));
            if has_bulk {
                row.add_detail(index, "Gbit/s", stats.gigabits_per_second());
            } else {
                row.add_detail(index, "requests/s", stats.requests_per_second());
            }
        }
    }
    report.rows.extend(rows);

    for proxy in &proxies {
        let start = || Recording::start(testbed, proxy, &name_of(&workload));
        if let Some(recording) = reactor.serve_while(start)?? {
            scenario.run(proxy, &mut reactor, RECORDING_TIME)?;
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

    fn sample(self, stats: &RunStats, cpu: Duration) -> Option<f64> {
        match self {
            Self::Latency { percentile } => Some(stats.latency_us(percentile)),
            // A direct connection has no proxy whose CPU could be measured.
            _ if cpu.is_zero() => None,
            Self::CpuPerRequest => Some(cpu.as_secs_f64() * 1e6 / stats.requests() as f64),
            Self::CpuPerGigabyte => Some(cpu.as_secs_f64() * 1e3 / (stats.bytes as f64 / 1e9)),
        }
    }
}
