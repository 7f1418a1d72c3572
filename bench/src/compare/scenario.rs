//! The generated traffic of each workload, the figures that are taken from it, and their targets.

use std::time::Duration;

use super::choices::{Method, Peer, Workload};
use super::proxy::Proxy;
use super::report::Target::{self, AtMost, RatioTo, RatioToBest};
use crate::load::{Generator, Reactor, RunStats, Settings, TrafficPattern};

const SMALL_IN_TURN: &[Target] =
    &[RatioToBest(0.82), RatioTo(Peer::HawserEpoll, 0.9), RatioTo(Peer::Go, 0.7)];
const SMALL_AT_ONCE: &[Target] = &[RatioToBest(0.72), RatioTo(Peer::HawserEpoll, 0.9)];
const BULK_1: &[Target] = &[RatioTo(Peer::HaproxySplice, 0.92), RatioToBest(1.0)];
const BULK_8: &[Target] = &[RatioTo(Peer::HaproxySplice, 0.88), RatioToBest(1.0)];
const LATENCY: &[Target] = &[RatioToBest(0.6), RatioTo(Peer::HaproxyBusy, 1.0)];
const NO_WORSE: &[Target] = &[RatioToBest(1.0)];

/// Rounds at the same time are few and long, because drift affects both contenders alike.
const ROUNDS_AT_ONCE: u32 = 6;
const ROUND_TIME_AT_ONCE: Duration = Duration::from_millis(800);
/// Each of those rounds has new processes, which have yet to touch their buffers.
const WARM_UP_AT_ONCE: Duration = Duration::from_millis(100);
/// The time that stalled readers get to fill every buffer, before other traffic starts.
const STALL_TIME: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub(super) enum Figure {
    CpuPerRequest,
    CpuPerGigabyte,
    Latency { percentile: f64 },
}

/// Describes one row of the report.
pub(super) struct Measurement {
    pub(super) title: String,
    pub(super) figure: Figure,
    pub(super) targets: &'static [Target],
}

pub(super) struct Scenario {
    /// How many connections follow each traffic pattern.
    connections: Vec<(TrafficPattern, usize)>,
    settings: Settings,
    pub(super) measurements: Vec<Measurement>,
    pub(super) rounds: u32,
    pub(super) round_time: Duration,
    /// Unmeasured traffic runs for this long, so that caches fill, congestion windows open and
    /// proxies switch to splicing.
    warm_up: Duration,
}

/// What one contender did in one round.
pub(super) struct Round {
    pub(super) stats: RunStats,
    pub(super) cpu: Duration,
}

impl Scenario {
    pub(super) fn of(workload: Workload, method: Method) -> Self {
        use Figure::{CpuPerGigabyte, CpuPerRequest, Latency};
        use TrafficPattern::{Abandoned, Churn, Download, Paced, PingPong, Transfer, Upload};
        let p50 = Latency { percentile: 50.0 };
        let p99 = Latency { percentile: 99.0 };
        let small = if method == Method::AtOnce { SMALL_AT_ONCE } else { SMALL_IN_TURN };
        let mut scenario = match workload {
            Workload::Small | Workload::Instrument => Self::new(&[(PingPong, 256)]).row(
                "256 connections: CPU per request",
                CpuPerRequest,
                small,
            ),
            Workload::Busy1000 => Self::busy(1000, "1,000", NO_WORSE).timing(9, 300, 50),
            Workload::Busy5000 => Self::busy(5000, "5,000", &[RatioToBest(0.95)]),
            Workload::Busy9000 => Self::busy(9000, "9,000", &[RatioToBest(0.95)]),
            Workload::Churn => Self::new(&[(Churn, 32)]).row(
                "Connect, request, close: CPU",
                CpuPerRequest,
                &[RatioToBest(0.9)],
            ),
            Workload::Paced => Self::new(&[(Paced, 16)]).rate(10_000).timing(15, 300, 50).row(
                "Paced at 10,000 requests a second: CPU per request",
                CpuPerRequest,
                NO_WORSE,
            ),
            Workload::Bulk1 => Self::new(&[(Download, 1)]).row(
                "Bulk, 1 stream: CPU per GB",
                CpuPerGigabyte,
                BULK_1,
            ),
            Workload::Bulk8 => Self::new(&[(Download, 4), (Upload, 4)]).row(
                "Bulk, 8 streams: CPU per GB",
                CpuPerGigabyte,
                BULK_8,
            ),
            Workload::Tail => Self::new(&[(Transfer, 1)])
                .timing(7, 400, 20)
                .row("The wait for a transfer's tail: p50", p50, &[AtMost(1000.0)])
                .row("The wait for a transfer's tail: p99", p99, &[AtMost(1000.0)]),
            Workload::Latency => {
                let mut scenario = Self::new(&[(PingPong, 1)])
                    .timing(21, 120, 30)
                    .row("One connection: p50", p50, LATENCY)
                    .row("One connection: p99", p99, LATENCY);
                scenario.settings.sizes = 128..=128;
                scenario
            }
            // Paced messages are few, so a 99th percentile of them needs a longer round.
            Workload::Mixed => Self::new(&[(Paced, 16), (Download, 2), (Upload, 2)])
                .rate(4000)
                .timing(9, 240, 10)
                .row("Small messages beside 4 bulk streams: p99", p99, NO_WORSE),
            Workload::Stalled => Self::new(&[(Abandoned, 16), (PingPong, 64)])
                .timing(7, 150, 10)
                .row("64 connections beside 16 stalled readers: CPU", CpuPerRequest, NO_WORSE),
            _ => unreachable!("{workload:?} is not generated traffic"),
        };
        if method == Method::AtOnce {
            scenario.rounds = ROUNDS_AT_ONCE;
            scenario.round_time = ROUND_TIME_AT_ONCE;
            scenario.warm_up = WARM_UP_AT_ONCE;
            for measurement in &mut scenario.measurements {
                measurement.title += ", at the same time";
            }
        }
        scenario
    }

    pub(super) fn connection_count(&self) -> usize {
        self.connections.iter().map(|&(_, count)| count).sum()
    }

    pub(super) fn has_bulk(&self) -> bool {
        self.connections.iter().any(|&(pattern, _)| pattern == TrafficPattern::Download)
    }

    /// Opens new connections through `proxy`, and warms them up.
    pub(super) fn open(&self, proxy: &Proxy, reactor: &mut Reactor) -> anyhow::Result<Generator> {
        let mut generator = Generator::new(proxy.address, self.settings.clone());
        for &(pattern, count) in &self.connections {
            generator.open(reactor, pattern, count)?;
            if pattern == TrafficPattern::Abandoned {
                generator.run(reactor, STALL_TIME, |_| {})?;
            }
        }
        generator.run(reactor, self.warm_up, |_| {})?;
        Ok(generator)
    }

    fn new(connections: &[(TrafficPattern, usize)]) -> Self {
        Self {
            connections: connections.to_vec(),
            settings: Settings::default(),
            measurements: Vec::new(),
            rounds: 25,
            round_time: Duration::from_millis(120),
            warm_up: Duration::from_millis(10),
        }
    }

    /// A round is long enough for every connection to make several requests.
    fn busy(count: usize, spelled: &str, targets: &'static [Target]) -> Self {
        let title = format!("{spelled} busy connections: CPU per request");
        let scenario = Self::new(&[(TrafficPattern::PingPong, count)]).timing(5, 700, 100);
        scenario.row(&title, Figure::CpuPerRequest, targets)
    }

    fn timing(mut self, rounds: u32, round_ms: u64, warm_up_ms: u64) -> Self {
        self.rounds = rounds;
        self.round_time = Duration::from_millis(round_ms);
        self.warm_up = Duration::from_millis(warm_up_ms);
        self
    }

    fn rate(mut self, per_second: u32) -> Self {
        self.settings.rate = per_second;
        self
    }

    fn row(mut self, title: &str, figure: Figure, targets: &'static [Target]) -> Self {
        self.measurements.push(Measurement { title: title.to_owned(), figure, targets });
        self
    }
}

impl Round {
    pub(super) fn run(
        proxy: &Proxy,
        generator: &mut Generator,
        reactor: &mut Reactor,
        duration: Duration,
    ) -> anyhow::Result<Self> {
        let meter = proxy.meter();
        let before = meter.cpu()?;
        let stats = generator.run(reactor, duration, |_| {})?;
        Ok(Self { stats, cpu: meter.cpu()? - before })
    }

    pub(super) fn busy_percent(&self) -> f64 {
        100.0 * self.cpu.div_duration_f64(self.stats.elapsed)
    }
}

impl Figure {
    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::CpuPerRequest | Self::Latency { .. } => "us",
            Self::CpuPerGigabyte => "ms",
        }
    }

    pub(super) fn sample(self, Round { stats, cpu }: &Round) -> Option<f64> {
        match self {
            Self::Latency { .. } | Self::CpuPerRequest if stats.requests() == 0 => None,
            Self::Latency { percentile } => Some(stats.latency_us(percentile)),
            // A direct connection has no proxy whose CPU could be measured.
            _ if cpu.is_zero() => None,
            Self::CpuPerRequest => Some(cpu.as_secs_f64() * 1e6 / stats.requests() as f64),
            Self::CpuPerGigabyte => Some(cpu.as_secs_f64() * 1e3 / (stats.bytes as f64 / 1e9)),
        }
    }
}
