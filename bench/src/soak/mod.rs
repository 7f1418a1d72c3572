//! `hawser-bench soak`: checked traffic through one hawser while backends fail and it is reloaded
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
use hawser_e2e::Crowd;
use hawser_rig::Driver;

use self::clients::Clients;
use self::faults::{Fault, Site};
use self::usage::Usage;

const CROWD: usize = 200;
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
    let mut site = Site::start(if options.epoll { Driver::Epoll } else { Driver::Uring });
    let at_rest = Usage::of(&site.hawser)?;

    let (crowd, clients) = (Crowd::open(site.steady, CROWD), Clients::default());
    let samples = thread::scope(|scope| {
        let _stop = clients.start(scope, site.steady, site.shaken, &mut rng);
        shake(&mut site, &clients, options.duration, &mut rng)
    });
    let samples = samples.inspect_err(|_| site.print_log_tail())?;
    clients.check()?;
    let carried = crowd.finish();
    let (whole, cut) = (clients.whole.load(Relaxed), clients.cut.load(Relaxed));
    println!("{CROWD} connections lasted throughout, and passed {} MB.", carried / 1_000_000);
    println!(
        "{whole} more ended as planned, and {cut} were cut by faults. None hung or was corrupt."
    );
    println!("Faults: {}.", site.describe_faults());

    usage::wait_for_return_to(at_rest, &site.hawser).context("after the last connection")?;
    let is_flat = usage::report(&samples, options.duration);
    ensure!(is_flat, "memory or descriptors grew");
    Ok(())
}

/// Returns the usage of the process that served the middle two thirds of the run. Upgrades are kept
/// out of those, because each would hide a leak.
fn shake(
    site: &mut Site,
    clients: &Clients,
    duration: Duration,
    rng: &mut Rng,
) -> anyhow::Result<Vec<Usage>> {
    let (start, mut next_progress, mut samples) = (Instant::now(), PROGRESS_INTERVAL, Vec::new());
    // Even the shortest run has an upgrade.
    site.inflict(Fault::Upgrade, rng);
    while start.elapsed() < duration {
        let is_middle = (duration / 6..duration * 5 / 6).contains(&start.elapsed());
        let fault = Fault::random(rng, !is_middle);
        site.inflict(fault, rng);
        clients.wind_up_some(rng);
        clients.check().with_context(|| format!("during or after {fault:?}"))?;
        let usage = Usage::of(&site.hawser)?;
        samples.extend(is_middle.then_some(usage));
        if start.elapsed() >= next_progress {
            next_progress += PROGRESS_INTERVAL;
            eprintln!("{} min: {usage}", start.elapsed().as_secs() / 60);
        }
    }
    Ok(samples)
}
