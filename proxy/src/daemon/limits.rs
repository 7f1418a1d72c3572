//! Divides the process's file descriptors, so that clients can never use up those of the probes.

use std::rc::Rc;

use hawser_dataplane::{PoolSettings, WorkerPool, WorkerSizes};
use hawser_net::text::count;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use super::cpu_quota;
use crate::config::{BusyPoll, Config};
use crate::service::{ServiceDirectory, descriptors_needed};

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
/// However much the services need, they leave one connection for this many descriptors of the limit.
const LIMIT_PER_ASSURED_CONNECTION: u64 = 16;

struct Budget {
    limit: u64,
    /// What the services and their connections have to share.
    shared: u64,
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
        max_connections: budget
            .connections(configured_need(config))
            .min(config.max_connections.unwrap_or(u32::MAX)),
        extra_dials: budget.extra_dials_per_worker as usize,
        sizes: WorkerSizes { pipes: budget.pipes_per_worker as usize, ..config.sizes },
    }
}

/// How many connections the limit on open files allows.
pub(crate) fn connections_possible(config: &Config) -> u32 {
    Budget::new(raise_descriptor_limit(), config).connections(configured_need(config))
}

/// What the services need before any name is resolved or any server is discovered.
fn configured_need(config: &Config) -> u64 {
    let services = config.services.iter();
    services.map(|service| descriptors_needed(service, service.health.backends.len())).sum()
}

/// Returns the task that changes the connection limit whenever the services' needs change.
pub(super) fn follow_services(
    config: &Config,
    services: ServiceDirectory,
    pool: Rc<WorkerPool>,
) -> impl Future<Output = ()> + use<> {
    let budget = Budget::new(raise_descriptor_limit(), config);
    let configured_max = config.max_connections.unwrap_or(u32::MAX);
    let mut needs = services.descriptors();
    async move {
        let mut was_short = false;
        loop {
            let needed = needs.borrow_and_update().values().sum();
            let connections = budget.connections(needed).min(configured_max);
            pool.set_max_connections(connections);
            let is_short = !budget.has_room_for(needed, connections);
            if is_short && !was_short {
                log_shortage(needed, budget.limit);
            }
            was_short = is_short;
            if needs.changed().await.is_err() {
                return;
            }
        }
    }
}

fn log_shortage(needed: u64, limit: u64) {
    let reason = format!(
        "probes and listeners need {}, and the limit on open files is {limit}",
        count(needed, "descriptor")
    );
    warn!(
        event = "few_descriptors",
        reason, "clients or probes may fail: {reason}; raise that limit"
    );
}

impl Budget {
    fn new(limit: u64, config: &Config) -> Self {
        let workers = config.workers as u64;
        // Half of the reserve is for parallel dials, and half for files, control clients and the
        // probes that open a further connection.
        let reserved = RESERVED_MAX.min(limit / 4);
        let pipes_per_worker = (limit / LIMIT_PER_PIPE / workers).min(config.sizes.pipes as u64);
        let per_worker = DESCRIPTORS_PER_WORKER + pipes_per_worker * DESCRIPTORS_PER_PIPE;
        Self {
            limit,
            shared: limit.saturating_sub(reserved + workers * per_worker),
            pipes_per_worker,
            extra_dials_per_worker: reserved / 2 / workers,
        }
    }

    /// How many connections fit beside services that need `needed` descriptors for themselves.
    fn connections(&self, needed: u64) -> u32 {
        let fitting = self.shared.saturating_sub(needed) / DESCRIPTORS_PER_CONNECTION;
        let assured = (self.limit / LIMIT_PER_ASSURED_CONNECTION)
            .min(self.shared / DESCRIPTORS_PER_CONNECTION);
        fitting.max(assured).max(1) as u32
    }

    fn has_room_for(&self, needed: u64, connections: u32) -> bool {
        needed + u64::from(connections) * DESCRIPTORS_PER_CONNECTION <= self.shared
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
