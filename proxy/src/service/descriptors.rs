//! How many file descriptors a service keeps open for itself, whether or not it has clients.

use hawser_health::ProbeKind;

use crate::config::ServiceConfig;

/// A lookup asks for both address families at once, and may wait for three name servers.
const PER_NAME: usize = 6;
/// A shared port has two listeners and a lock.
const PER_PORT: usize = 3;

/// `backends` is the number of addresses that the service probes.
pub(crate) fn descriptors_needed(config: &ServiceConfig, backends: usize) -> u64 {
    let per_backend = match config.health.probe {
        ProbeKind::None => 0,
        // The supervisor on each member's host may be pinged too.
        ProbeKind::Etcd => 3,
        // Each test keeps a connection.
        _ => 2,
    };
    let names = config.health.backends.iter().filter(|target| target.name().is_some()).count();
    (backends * per_backend + names * PER_NAME + config.listen.len() * PER_PORT) as u64
}
