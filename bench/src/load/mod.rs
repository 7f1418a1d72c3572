//! `hawser-bench load` runs a load generator and its backend.

mod backend;
mod client;
mod generator;
mod link;
mod reactor;
mod stats;
#[cfg(test)]
mod tests;
mod wire;

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum, value_parser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Map, Value};

pub(crate) use self::client::TrafficPattern;
pub(crate) use self::generator::{Disconnect, Generator, Settings};
pub(crate) use self::reactor::Reactor;
pub(crate) use self::stats::RunStats;
use crate::table;

const MESSAGE_BYTES: RangeInclusive<u32> = wire::HEADER_BYTES as u32..=1 << 30;

#[derive(Args)]
pub(crate) struct Options {
    /// The proxy to load. Without it, only the backend runs, until it is stopped
    #[arg(value_name = "HOST:PORT", value_parser = address, required_unless_present = "serve")]
    target: Option<SocketAddr>,
    /// Run the backend here, in the same thread. It also answers any HTTP GET with 200
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    serve: Option<SocketAddr>,
    /// What the connections do
    #[arg(long, short, default_value = "ping-pong")]
    workload: Workload,
    /// How many are open at once
    #[arg(long, short, default_value_t = 16, value_parser = value_parser!(u32).range(1..))]
    connections: u32,
    /// Bytes in a message and in its reply: a number, or a range to draw from
    #[arg(long, value_name = "N|MIN-MAX", default_value = "128-1024", value_parser = sizes)]
    size: RangeInclusive<u32>,
    /// Pace ping-pong at this many messages a second in all, each timed from when it was due
    #[arg(long, value_parser = value_parser!(u32).range(1..=10_000_000))]
    rate: Option<u32>,
    /// Further connections that carry bulk, half of them in each direction
    #[arg(long, value_name = "N", default_value_t = 0)]
    bulk: usize,
    /// Further connections that ask for 64 MiB and read none of it until the end
    #[arg(long, value_name = "N", default_value_t = 0)]
    stalled: usize,
    /// How long to send for
    #[arg(long, short, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How long to wait for an outstanding byte before calling it lost
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    patience: Duration,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Workload {
    /// A message, its reply, and the next message
    PingPong,
    /// Bulk to the backend
    Upload,
    /// Bulk from the backend
    Download,
    /// Bulk, with half of the connections in each direction
    Bulk,
    /// Connect, one message, close
    Churn,
    /// One message at the start and one at the end
    Idle,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let connection_mix = options.connection_mix()?;
    raise_descriptor_limit()?;
    let mut reactor = Reactor::new()?;
    if let Some(address) = options.serve {
        let port = reactor.listen(address)?;
        eprintln!("the backend listens on {}", reactor.backend.ports[port].address);
    }
    let Some(target) = options.target else { return serve_for_ever(&mut reactor) };

    let settings = Settings {
        sizes: options.size.clone(),
        rate: options.rate.unwrap_or(1),
        timeout: options.patience,
    };
    let mut generator = Generator::new(target, settings);
    for &(pattern, count) in &connection_mix {
        generator.open(&mut reactor, pattern, count)?;
    }
    let stats = generator.run(&mut reactor, options.duration, |stats| {
        let requests = stats.requests();
        let gigabytes = stats.bytes as f64 / 1e9;
        eprintln!("{:4} s: {requests} requests, {gigabytes:.3} GB", stats.elapsed.as_secs());
    })?;
    let figures = figures(&stats, connection_mix.iter().map(|&(_, count)| count).sum());
    if options.json {
        let fields = figures.into_iter().map(|(name, value)| (name.to_owned(), value));
        println!("{:#}", Value::Object(fields.collect::<Map<_, _>>()));
    } else {
        print!("{}", figures_table(&figures));
    }
    Ok(())
}

/// Raises the soft limit to the hard limit, and returns it. Child processes inherit it.
pub(crate) fn raise_descriptor_limit() -> anyhow::Result<u64> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    Ok(maximum.unwrap_or(u64::MAX))
}

impl Options {
    /// Returns how many connections follow each traffic pattern.
    fn connection_mix(&self) -> anyhow::Result<Vec<(TrafficPattern, usize)>> {
        let is_paced = self.rate.is_some();
        ensure!(!is_paced || self.workload == Workload::PingPong, "--rate only paces ping-pong");
        let mut bulk = self.bulk;
        let mut count = self.connections as usize;
        let pattern = match self.workload {
            Workload::PingPong if is_paced => TrafficPattern::Paced,
            Workload::PingPong => TrafficPattern::PingPong,
            Workload::Upload => TrafficPattern::Upload,
            Workload::Download => TrafficPattern::Download,
            Workload::Bulk => {
                bulk += count;
                count = 0;
                TrafficPattern::Download
            }
            Workload::Churn => TrafficPattern::Churn,
            Workload::Idle => TrafficPattern::Idle,
        };
        Ok(vec![
            (pattern, count),
            (TrafficPattern::Download, bulk.div_ceil(2)),
            (TrafficPattern::Upload, bulk / 2),
            (TrafficPattern::Stalled, self.stalled),
        ])
    }
}

fn serve_for_ever(reactor: &mut Reactor) -> anyhow::Result<()> {
    loop {
        reactor.turn(&mut Vec::new())?;
        if let Some(error) = reactor.backend.last_error.take() {
            eprintln!("reset a connection: {error}");
        }
    }
}

fn figures(stats: &RunStats, connections: usize) -> Vec<(&'static str, Value)> {
    let mut figures = vec![
        ("connections", connections.into()),
        ("seconds", stats.elapsed.as_secs_f64().into()),
        ("checked_bytes", stats.bytes.into()),
        ("gigabits_per_second", stats.gigabits_per_second().into()),
    ];
    if stats.requests() > 0 {
        figures.push(("requests", stats.requests().into()));
        figures.push(("requests_per_second", stats.requests_per_second().into()));
        let percentiles = [
            ("p50_us", 50.0),
            ("p90_us", 90.0),
            ("p99_us", 99.0),
            ("p99.9_us", 99.9),
            ("max_us", 100.0),
        ];
        figures.extend(percentiles.map(|(name, rank)| (name, stats.latency_us(rank).into())));
    }
    figures
}

fn figures_table(figures: &[(&str, Value)]) -> String {
    let mut rows = vec![vec!["Figure".to_owned(), "Value".to_owned()]];
    for (name, value) in figures {
        let text = match value.as_f64() {
            Some(number) if value.is_f64() => table::number(number),
            _ => value.to_string(),
        };
        rows.push(vec![name.replace('_', " "), text]);
    }
    table::markdown(&rows)
}

fn address(text: &str) -> anyhow::Result<SocketAddr> {
    text.to_socket_addrs()?.next().context("the name has no address")
}

fn sizes(text: &str) -> anyhow::Result<RangeInclusive<u32>> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let least: u32 = least.parse()?;
    let most: u32 = most.parse()?;
    ensure!(least <= most, "the smaller size comes first");
    let fits = MESSAGE_BYTES.contains(&least) && MESSAGE_BYTES.contains(&most);
    ensure!(fits, "a message has from {} bytes to 1 GiB", MESSAGE_BYTES.start());
    Ok(least..=most)
}
