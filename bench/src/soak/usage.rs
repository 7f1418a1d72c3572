//! Whether memory and descriptors stay flat.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::ensure;
use hawser_rig::{PATIENCE, Upgradable};

use crate::meter::Meter;

/// Before this, pools and the list of recent events are still filling.
const JUDGED_FROM: Duration = Duration::from_secs(600);
const GROWTH_MAX: f64 = 1.1;
/// Each backend's probes hold one connection more or less, depending on its state.
const PROBE_DESCRIPTORS: f64 = 8.0;

#[derive(Clone, Copy)]
pub(super) struct Usage {
    megabytes: f64,
    descriptors: f64,
}

impl Usage {
    pub(super) fn of(hawser: &Upgradable) -> anyhow::Result<Self> {
        let meter = Meter::of(Some(hawser.pid() as u32));
        Ok(Self {
            megabytes: meter.resident_bytes()? / 1e6,
            descriptors: meter.descriptors()? as f64,
        })
    }

    fn median(samples: &[Self]) -> Self {
        let median = |part: fn(&Self) -> f64| {
            let mut values: Vec<_> = samples.iter().map(part).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        Self { megabytes: median(|it| it.megabytes), descriptors: median(|it| it.descriptors) }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.1} MB, {} descriptors", self.megabytes, self.descriptors)
    }
}

/// Idle pipes stay pooled for some 15 s.
pub(super) fn wait_for_return_to(at_rest: Usage, hawser: &Upgradable) -> anyhow::Result<()> {
    let deadline = Instant::now() + 2 * PATIENCE;
    loop {
        let (open, usage) = (hawser.status()["connections"].clone(), Usage::of(hawser)?);
        if open == 0 && usage.descriptors <= at_rest.descriptors + PROBE_DESCRIPTORS {
            println!("At rest: {at_rest} before, and {usage} after.");
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "{open} connections and {usage}, from {at_rest}");
        thread::sleep(Duration::from_millis(500));
    }
}

/// Prints the median of each quarter of one process's life, and returns whether they are flat.
pub(super) fn report(samples: &[Usage], duration: Duration) -> bool {
    if duration < JUDGED_FROM || samples.len() < 4 {
        println!("The run was too short to judge growth.");
        return true;
    }
    let quarters: Vec<_> = samples.rchunks_exact(samples.len() / 4).map(Usage::median).collect();
    let (first, last) = (quarters[3], quarters[0]);
    for (number, usage) in quarters[..4].iter().rev().enumerate() {
        println!("Quarter {} without upgrades: {usage}.", number + 1);
    }
    last.megabytes <= first.megabytes * GROWTH_MAX
        && last.descriptors <= first.descriptors * GROWTH_MAX
}
