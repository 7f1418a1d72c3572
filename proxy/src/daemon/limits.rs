//! Shares out the process's descriptors, so that clients can never take the probes'.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::Config;
use hawser_dataplane::{PoolSettings, WorkerSizes};

const DESCRIPTORS_MAX: u64 = 1 << 20;
const RESERVED_MAX: u64 = 1024;
/// A ring, a bell, a timer and a spare.
const DESCRIPTORS_PER_WORKER: u64 = 4;

pub(crate) fn pool_settings(config: &Config) -> PoolSettings {
    PoolSettings {
        workers: config.workers,
        pin: config.node.is_none(),
        driver: config.driver.choice(),
        max_connections: connections_possible(config)
            .min(config.max_connections.unwrap_or(u32::MAX)),
        extra_dials: (reserved() / 2 / config.workers as u64) as usize,
        sizes: WorkerSizes { pipes: pipes(config) as usize, ..config.sizes },
    }
}

pub(crate) fn connections_possible(config: &Config) -> u32 {
    let for_workers = config.workers as u64 * (DESCRIPTORS_PER_WORKER + pipes(config) * 2);
    (raise_descriptor_limit().saturating_sub(reserved() + for_workers) / 2).max(1) as u32
}

/// Half for parallel dials, and half for probes, listeners and files.
fn reserved() -> u64 {
    RESERVED_MAX.min(raise_descriptor_limit() / 4)
}

/// For each worker.
fn pipes(config: &Config) -> u64 {
    (raise_descriptor_limit() / 32 / config.workers as u64).min(config.sizes.pipes as u64)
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
