//! The three metrics of the built-in balancer of RKE2 and k3s, under its names and with its
//! values, so that existing dashboards keep working.

use hawser_health::BackendHealth;
use hawser_health::judge::State;
use hawser_net::{Address, Eligibility};

use super::dial_durations;
use super::families::Families;
use crate::admin::snapshot::ServiceSnapshot;

/// The values of `*_loadbalancer_server_health`.
#[derive(Clone, Copy)]
enum ServerHealth {
    Failed = 1,
    Standby = 2,
    Unchecked = 3,
    Recovering = 4,
    Healthy = 5,
    Active = 7,
}

pub(super) fn add(families: &mut Families, service: &ServiceSnapshot) {
    // The name of a node's service begins with `rke2-` or `k3s-`.
    let program = service.info.name.split('-').next().unwrap_or_default();
    let name = ("name", service.info.name.as_str());
    let active = active_backend(service);
    for backend in &service.health.backends {
        if backend.source == "removed" {
            continue;
        }
        let address = backend.standing.backend;
        let labels = [name, ("server", &address.to_string())];
        families.gauge(
            &format!("{program}_loadbalancer_server_health"),
            "1 failed, 2 standby, 3 unchecked, 4 recovering, 5 healthy, 7 active.",
            &labels,
            server_health(backend, active) as u32,
        );
        families.gauge(
            &format!("{program}_loadbalancer_server_connections"),
            "Connections to the server.",
            &labels,
            service.info.connections_to(address),
        );
    }
    let metric = format!("{program}_loadbalancer_dial_duration_seconds");
    dial_durations::add(families, &metric, name, &service.info);
}

/// The ready backend with the most connections. Among equals it is the one that ranks best.
fn active_backend(service: &ServiceSnapshot) -> Option<Address> {
    let standings = service.health.backends.iter().map(|backend| backend.standing);
    let ready = standings.filter(|standing| {
        standing.eligibility() == Eligibility::Usable && standing.state == State::Ready
    });
    // `max_by_key` returns the last of several equals, and the best backend comes first.
    ready.map(|standing| standing.backend).rev().max_by_key(|&it| service.info.connections_to(it))
}

fn server_health(backend: &BackendHealth, active: Option<Address>) -> ServerHealth {
    if Some(backend.standing.backend) == active {
        return ServerHealth::Active;
    }
    if backend.source == "fallback" {
        return ServerHealth::Standby;
    }
    match backend.standing.state {
        State::Ready => ServerHealth::Healthy,
        State::Recovering => ServerHealth::Recovering,
        State::Unknown => ServerHealth::Unchecked,
        State::Leaving | State::Suspect | State::NotReady | State::Down => ServerHealth::Failed,
    }
}
