//! Where a proxy runs, which backends it has, and how it checks their health.

use std::net::SocketAddr;
use std::path::Path;

use hawser_rig::Host;
use hawser_rig::kube::User;

pub(super) const HEALTH_PATH: &str = "/healthz";

#[derive(Clone, Copy)]
pub(super) enum HealthCheck<'a> {
    Http,
    Apiserver { user: &'a User, ca: &'a Path },
}

pub(super) struct Placement<'a> {
    pub(super) host: &'a Host,
    /// Relays that do not balance use only the first.
    pub(super) backends: Vec<SocketAddr>,
    pub(super) health_check: HealthCheck<'a>,
    /// The number of worker threads. Only hawser uses it.
    pub(super) workers: usize,
}

impl<'a> Placement<'a> {
    pub(super) fn on_loopback(host: &'a Host, backends: &[SocketAddr]) -> Self {
        Self { host, backends: backends.to_vec(), health_check: HealthCheck::Http, workers: 1 }
    }
}
