//! Checks that hawser's memory and descriptors do not grow.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::ensure;
use hawser_rig::{Upgradable, WAIT_TIMEOUT};

use crate::meter::Meter;

/// Growth is not judged in a shorter run, because pools and the list of recent events are still
/// filling.
const JUDGED_FROM: Duration = Duration::from_secs(600);
const GROWTH_MAX: f64 = 1.1;
/// The count may differ by this much, because the number of probe connections to a backend depends
/// on its state.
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

/// Waits until no connection is open and the descriptors are back to their number `at_rest`. That
/// takes a while, because idle pipes stay in a pool for about 15 s.
pub(super) fn wait_for_return_to(at_rest: Usage, hawser: &Upgradable) -> anyhow::Result<()> {
    let deadline = Instant::now() + 2 * WAIT_TIMEOUT;
    loop {
        let open = hawser.status()["connections"].clone();
        let usage = Usage::of(hawser)?;
        if open == 0 && usage.descriptors <= at_rest.descriptors + PROBE_DESCRIPTORS {
            println!("At rest: {at_rest} before, and {usage} after.");
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "{open} connections and {usage}, from {at_rest}");
        thread::sleep(Duration::from_millis(500));
    }
}

/// Prints the median of each quarter of the samples, and returns whether the last is within
/// [`GROWTH_MAX`] of the first.
pub(super) fn report(samples: &[Usage], duration: Duration) -> bool {
    if duration < JUDGED_FROM || samples.len() < 4 {
        println!("The run was too short to judge growth.");
        return true;
    }
    // Samples that do not fill a quarter are dropped from the start.
    let mut quarters: Vec<_> =
        samples.rchunks_exact(samples.len() / 4).take(4).map(Usage::median).collect();
    quarters.reverse();
    let first = quarters[0];
    let last = quarters[3];
    for (number, usage) in quarters.iter().enumerate() {
        println!("Quarter {} without upgrades: {usage}.", number + 1);
    }
    last.megabytes <= first.megabytes * GROWTH_MAX
        && last.descriptors <= first.descriptors * GROWTH_MAX
}
