//! `hawser-bench soak` sends checked traffic through one hawser while backends fail and it is reloaded
//! and upgraded.

mod clients;
mod faults;
mod usage;

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Args;
use fastrand::Rng;
use hawser_e2e::BackgroundLoad;
use hawser_rig::Driver;

use self::clients::Clients;
use self::faults::{Fault, Testbed};
use self::usage::Usage;

/// This many connections to the healthy service stay open for the whole run.
const LONG_LIVED: usize = 200;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Args)]
pub(crate) struct Options {
    /// Memory and descriptors are judged only from 10 minutes up
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Fixes the faults and what the clients do, though not their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Run hawser on epoll instead of io_uring
    #[arg(long)]
    epoll: bool,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..));
    eprintln!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    crate::load::raise_descriptor_limit()?;
    let mut testbed = Testbed::start(if options.epoll { Driver::Epoll } else { Driver::Uring });
    let at_rest = Usage::of(&testbed.hawser)?;

    let long_lived = BackgroundLoad::open(testbed.healthy, LONG_LIVED);
    let clients = Clients::default();
    let samples = thread::scope(|scope| {
        let _stop = clients.start(scope, testbed.healthy, testbed.faulty, &mut rng);
        inject_faults(&mut testbed, &clients, options.duration, &mut rng)
    });
    if samples.is_err() {
        testbed.print_log_tail();
    }
    let samples = samples?;
    clients.check()?;
    let megabytes = long_lived.finish() / 1_000_000;
    let completed = clients.completed.load(Relaxed);
    let cut = clients.cut.load(Relaxed);
    println!("{LONG_LIVED} connections lasted throughout, and passed {megabytes} MB.");
    println!(
        "{completed} more ended as planned, and {cut} were cut by faults. None hung or was corrupt."
    );
    println!("Faults: {}.", testbed.describe_faults());

    usage::wait_for_return_to(at_rest, &testbed.hawser).context("after the last connection")?;
    let is_flat = usage::report(&samples, options.duration);
    ensure!(is_flat, "memory or descriptors grew");
    Ok(())
}

/// Injects faults for `duration`, and returns samples of hawser's usage in the middle two thirds of
/// that time. No upgrade happens in that part, because a new process would hide a leak.
fn inject_faults(
    testbed: &mut Testbed,
    clients: &Clients,
    duration: Duration,
    rng: &mut Rng,
) -> anyhow::Result<Vec<Usage>> {
    let start = Instant::now();
    let mut next_progress = PROGRESS_INTERVAL;
    let mut samples = Vec::new();
    // Even the shortest run has an upgrade.
    testbed.inject(Fault::Upgrade, rng);
    while start.elapsed() < duration {
        let is_middle = (duration / 6..duration * 5 / 6).contains(&start.elapsed());
        let may_upgrade = !is_middle;
        let fault = Fault::random(rng, may_upgrade);
        testbed.inject(fault, rng);
        clients.finish_some_transfers(rng);
        clients.check().with_context(|| format!("during or after {fault:?}"))?;
        let usage = Usage::of(&testbed.hawser)?;
        if is_middle {
            samples.push(usage);
        }
        if start.elapsed() >= next_progress {
            next_progress += PROGRESS_INTERVAL;
            eprintln!("{} min: {usage}", start.elapsed().as_secs() / 60);
        }
    }
    Ok(samples)
}
