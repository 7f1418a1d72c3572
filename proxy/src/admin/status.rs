//! Turns a snapshot into the reply to `status`.

use std::time::SystemTime;

use hawser_health::BackendHealth;
use hawser_health::judge::Test;
use hawser_net::Address;

use super::protocol::{BackendStatus, FailedServerStatus, OrderStatus, ServiceStatus, Status};
use super::snapshot::{ServiceSnapshot, Snapshot};
use crate::service::ServerFailure;

pub(super) fn of(snapshot: &Snapshot) -> Status {
    let pool = &snapshot.pool;
    Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        pid: std::process::id(),
        driver: pool.driver.to_owned(),
        driver_reason: pool.reason.clone(),
        workers: pool.workers(),
        observing: snapshot.observing,
        connections: pool.connections(),
        max_connections: pool.max_connections(),
        notes: snapshot.node_notes.clone(),
        warnings: snapshot.warnings.clone(),
        unprotected: snapshot.unprotected.clone(),
        services: snapshot.services.iter().map(service_status).collect(),
    }
}

fn service_status(service: &ServiceSnapshot) -> ServiceStatus {
    let health = &service.health;
    ServiceStatus {
        name: service.info.name.clone(),
        short_name: service.info.short_name.map(str::to_owned),
        ports: service.ports.clone(),
        balance: Some(service.info.balance.to_string()),
        discovery_age_seconds: health.list_age.map(|age| age.as_secs_f64()),
        certificate_expires: health.certificate_expiry.map(rfc3339),
        backends: health.backends.iter().map(|backend| backend_status(service, backend)).collect(),
        orders: orders(service),
        failed: service.info.failed_servers.iter().map(failed_server_status).collect(),
    }
}

fn failed_server_status((address, failure): (&Address, &ServerFailure)) -> FailedServerStatus {
    FailedServerStatus {
        address: address.to_string(),
        state: failure.state.name().to_owned(),
        since: rfc3339(SystemTime::now() - failure.since.elapsed()),
    }
}

fn orders(service: &ServiceSnapshot) -> Vec<OrderStatus> {
    let mut orders = Vec::new();
    for (&backend, &state) in &service.admin_states {
        let remaining = service.info.orders.remaining(backend);
        orders.push(OrderStatus {
            backend: backend.to_string(),
            state,
            remaining_seconds: remaining.map(|remaining| remaining.as_secs_f64()),
            expires: remaining.map(|remaining| rfc3339(SystemTime::now() + remaining)),
            listed: service.health.backends.iter().any(|known| known.standing.backend == backend),
        });
    }
    orders
}

fn backend_status(service: &ServiceSnapshot, backend: &BackendHealth) -> BackendStatus {
    let address = backend.standing.backend;
    let latency = backend.evidence.iter().find_map(|evidence| evidence.latency);
    let totals = service.info.totals_of(address);
    let distance = service.info.distance(address);
    let preference = service.info.preference(address);
    BackendStatus {
        address: address.to_string(),
        state: backend.standing.state.name().to_owned(),
        reason: backend.reason.clone(),
        since: rfc3339(SystemTime::now() - backend.since.elapsed()),
        latency_seconds: latency.map(|latency| latency.as_secs_f64()),
        heartbeat_seconds: latency_of(backend, Test::Heartbeat),
        readiness_seconds: latency_of(backend, Test::Readiness),
        gets_new_connections: service.info.first_choices.contains(&address),
        connections: service.info.connections_to(address),
        connections_total: totals.connections,
        bytes_from_client_total: totals.bytes[0],
        bytes_from_backend_total: totals.bytes[1],
        source: backend.source.to_owned(),
        backup: preference.is_backup,
        weight: Some(preference.weight),
        round_trip_seconds: distance.map(|distance| distance.round_trip.as_secs_f64()),
        near: distance.map(|distance| distance.tier == 0),
        admin_state: backend.word,
    }
}

fn latency_of(backend: &BackendHealth, test: Test) -> Option<f64> {
    let evidence = backend.evidence.iter().find(|evidence| evidence.test == test)?;
    Some(evidence.latency?.as_secs_f64())
}

fn rfc3339(time: SystemTime) -> String {
    // The formatter panics on a time before 1970.
    humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
