//! Measures what the health thread spends on each backend, from a few backends to thousands.

mod servers;

use std::collections::HashMap;
use std::net::TcpStream;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::ensure;
use clap::Args;
use hawser_rig::{Driver, Hawser};
use tempfile::NamedTempFile;

use self::servers::Servers;
use crate::meter::{Meter, describe_machine};
use crate::table::{markdown, number};

const CHANGE_TIMEOUT: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// The probes of backends that have just come into use need this long to spread out.
const WARM_UP: Duration = Duration::from_secs(6);
/// How much more a backend may cost among many than among the fewest.
const GROWTH_MAX: f64 = 1.25;

#[derive(Args)]
pub(crate) struct Options {
    /// The numbers of backends to compare, smallest first
    #[arg(long, value_delimiter = ',', default_value = "25,250,1000,2500")]
    backends: Vec<usize>,
    /// A greater number is divided among several services
    #[arg(long, default_value = "1024")]
    per_service: std::num::NonZeroUsize,
    /// How long the steady state is measured
    #[arg(long, default_value = "15s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

/// The CPU times are in microseconds for each backend.
struct Costs {
    start: f64,
    steady_each_second: f64,
    failure_and_recovery: f64,
    false_suspects: usize,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    crate::load::raise_descriptor_limit()?;
    let heading = [
        "Backends",
        "Steady: % of a core",
        "Steady: us a second each",
        "All start: us each",
        "All fail and recover: us each",
        "False suspects",
    ];
    let mut rows = vec![heading.map(str::to_owned).to_vec()];
    let mut all_costs = Vec::new();
    for &count in &options.backends {
        let costs = measure(options, count)?;
        let cells = [
            count as f64,
            costs.steady_each_second * count as f64 / 1e4,
            costs.steady_each_second,
            costs.start,
            costs.failure_and_recovery,
            costs.false_suspects as f64,
        ];
        rows.push(cells.map(number).to_vec());
        all_costs.push(costs);
    }
    println!("{}\n\n{}", describe_machine(), markdown(&rows));

    let steady = || all_costs.iter().map(|costs| costs.steady_each_second);
    let growth = steady().fold(0.0, f64::max) / steady().next().unwrap_or(1.0);
    println!("Steady cost for a backend, greatest over first: {growth:.2} (at most {GROWTH_MAX})");
    ensure!(growth <= GROWTH_MAX, "the cost for a backend grows with their number");
    ensure!(all_costs.iter().all(|costs| costs.false_suspects == 0), "a sound backend was suspect");
    Ok(())
}

fn measure(options: &Options, count: usize) -> anyhow::Result<Costs> {
    let servers = Servers::start(count)?;
    let groups: Vec<_> = servers.addresses.chunks(options.per_service.get()).collect();
    let mut text = String::new();
    for (index, group) in groups.iter().enumerate() {
        let backends: Vec<_> = group.iter().map(ToString::to_string).collect();
        text += &format!(
            "[services.s{index}]\nlisten = \"127.0.0.1:0\"\nbackend = {backends:?}\n\
             probe = \"http\"\nbalance = \"least-connections\"\n"
        );
    }
    let config = NamedTempFile::new()?;
    fs::write(&config, text)?;
    let builder = Hawser::builder(Driver::Epoll).args(["--workers", "1", "--config"]);
    let hawser = builder.arg(config.path()).spawn();
    wait_until_all_are(&hawser, count, "ready")?;
    let meter = Meter::of(Some(hawser.id()));
    let cpu = || -> anyhow::Result<f64> {
        let worker = meter.cpu_of_thread("worker-0")?;
        Ok((meter.cpu()? - worker).as_secs_f64() * 1e6 / count as f64)
    };
    let start = cpu()?;

    // A backend with a connection is in use, and is probed at the full rate.
    let mut clients = Vec::new();
    for listening in hawser.events_named("listening") {
        let index: usize = listening.text("service").trim_start_matches('s').parse()?;
        for _ in groups[index] {
            clients.push(TcpStream::connect(listening.text("address"))?);
        }
    }
    thread::sleep(WARM_UP);
    let before = cpu()?;
    thread::sleep(options.duration);
    let after_steady = cpu()?;
    let states = hawser.events_named("state");
    let false_suspects = states.iter().filter(|event| event.text("state") == "suspect").count();

    servers.set_failing(true);
    wait_until_all_are(&hawser, count, "not-ready")?;
    servers.set_failing(false);
    wait_until_all_are(&hawser, count, "ready")?;
    Ok(Costs {
        start,
        steady_each_second: (after_steady - before) / options.duration.as_secs_f64(),
        failure_and_recovery: cpu()? - after_steady,
        false_suspects,
    })
}

fn wait_until_all_are(hawser: &Hawser, count: usize, wanted: &str) -> anyhow::Result<()> {
    let deadline = Instant::now() + CHANGE_TIMEOUT;
    loop {
        let events = hawser.events_named("state");
        let states: HashMap<_, _> =
            events.iter().map(|event| (event.text("backend"), event.text("state"))).collect();
        let reached = states.values().filter(|&&state| state == wanted).count();
        if reached == count {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "only {reached} of {count} backends became {wanted}");
        thread::sleep(CHECK_INTERVAL);
    }
}
