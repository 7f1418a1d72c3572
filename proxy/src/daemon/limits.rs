//! Divides the process's file descriptors, so that clients can never use up those of the probes.

use hawser_dataplane::{PoolSettings, WorkerSizes};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::cpu_quota;
use crate::config::{BusyPoll, Config};

/// hawser raises its soft limit no higher than this.
const RAISED_LIMIT_MAX: u64 = 1 << 20;
/// A soft limit that was set higher is used up to this.
const USED_LIMIT_MAX: u64 = 1 << 24;
const RESERVED_MAX: u64 = 1024;
/// A worker has two rings or an epoll instance, a waker, a timer and a spare descriptor.
const DESCRIPTORS_PER_WORKER: u64 = 5;
const DESCRIPTORS_PER_PIPE: u64 = 2;
const DESCRIPTORS_PER_CONNECTION: u64 = 2;
/// There is at most one pipe for this many descriptors of the limit.
const LIMIT_PER_PIPE: u64 = 32;

struct Budget {
    connections: u32,
    pipes_per_worker: u64,
    extra_dials_per_worker: u64,
}

pub(crate) fn pool_settings(config: &Config) -> PoolSettings {
    let budget = Budget::new(raise_descriptor_limit(), config);
    PoolSettings {
        workers: config.workers,
        pin: !config.serves_only_its_node(),
        driver: config.driver.choice(),
        busy_poll: config.busy_poll == BusyPoll::Auto && !cpu_quota::applies(),
        max_connections: budget.connections.min(config.max_connections.unwrap_or(u32::MAX)),
        extra_dials: budget.extra_dials_per_worker as usize,
        sizes: WorkerSizes { pipes: budget.pipes_per_worker as usize, ..config.sizes },
    }
}

/// How many connections the limit on open files allows.
pub(crate) fn connections_possible(config: &Config) -> u32 {
    Budget::new(raise_descriptor_limit(), config).connections
}

impl Budget {
    fn new(limit: u64, config: &Config) -> Self {
        let workers = config.workers as u64;
        // Half of the reserve is for parallel dials, and half for probes, listeners and files.
        let reserved = RESERVED_MAX.min(limit / 4);
        let pipes_per_worker = (limit / LIMIT_PER_PIPE / workers).min(config.sizes.pipes as u64);
        let per_worker = DESCRIPTORS_PER_WORKER + pipes_per_worker * DESCRIPTORS_PER_PIPE;
        let for_connections = limit.saturating_sub(reserved + workers * per_worker);
        Self {
            connections: (for_connections / DESCRIPTORS_PER_CONNECTION).max(1) as u32,
            pipes_per_worker,
            extra_dials_per_worker: reserved / 2 / workers,
        }
    }
}

/// Raises the soft limit towards the hard one, and returns the limit to plan with.
fn raise_descriptor_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(RAISED_LIMIT_MAX).min(RAISED_LIMIT_MAX);
    let Some(current) = current else { return wanted };
    if current >= wanted {
        return current.min(USED_LIMIT_MAX);
    }
    match setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }) {
        Ok(()) => wanted,
        Err(_) => current,
    }
}
