//! Shares out the process's descriptors, so that clients can never take the probes'.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::Config;
use crate::dataplane::{PoolSettings, Sizes};

const DESCRIPTORS_MAX: u64 = 1 << 20;
/// For probes, parallel dials, listeners and files.
const RESERVED_MAX: u64 = 1024;
/// A ring, a bell and a timer.
const DESCRIPTORS_PER_WORKER: u64 = 3;

pub(super) fn pool_settings(config: &Config) -> PoolSettings {
    let (descriptors, workers) = (raise_descriptor_limit(), config.workers as u64);
    let pipes = (descriptors / 32 / workers).min(config.sizes.pipes as u64);
    let reserved =
        RESERVED_MAX.min(descriptors / 4) + workers * (DESCRIPTORS_PER_WORKER + pipes * 2);
    PoolSettings {
        workers: config.workers,
        pin: config.node.is_none(),
        driver: config.driver,
        max_connections: (descriptors.saturating_sub(reserved) / 2).max(1) as u32,
        sizes: Sizes { pipes: pipes as usize, ..config.sizes },
    }
}

/// Returns the limit that is then in force.
fn raise_descriptor_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(DESCRIPTORS_MAX).min(DESCRIPTORS_MAX);
    match current {
        Some(current) if current >= wanted => current.min(DESCRIPTORS_MAX * 16),
        Some(current)
            if setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_err() =>
        {
            current
        }
        _ => wanted,
    }
}
