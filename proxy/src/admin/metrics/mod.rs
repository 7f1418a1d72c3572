//! Turns a snapshot into Prometheus series. They are made anew for each scrape, so none is
//! left over from a backend that has gone. Dashboards depend on the names and labels, which never change.

mod builtin_lb;
mod dial_durations;
mod families;

use std::collections::BTreeSet;
use std::time::SystemTime;

use hawser_dataplane::{ResetCause, WorkerPool};
use hawser_health::BackendHealth;
use hawser_health::judge::State;

use self::families::Families;
use super::protocol::Unprotected;
use super::snapshot::{ServiceSnapshot, Snapshot};
use crate::config::Sharing;
use crate::log;
use crate::service::{MoveReason, ServiceInfo};

pub(super) fn encode(snapshot: &Snapshot) -> String {
    let mut families = Families::default();
    add_process(&mut families, &snapshot.pool);
    for reason in Unprotected::REASONS {
        families.gauge(
            "hawser_unprotected",
            "1 if clients that hawser should serve are not served by it, for this reason.",
            &[("reason", reason)],
            u32::from(snapshot.unprotected.iter().any(|entry| entry.reason == reason)),
        );
    }
    for service in &snapshot.services {
        add_service(&mut families, service);
        add_ports(&mut families, service);
        add_failed_servers(&mut families, service);
        for backend in &service.health.backends {
            add_backend(&mut families, &service.info, backend);
        }
        if service.info.sharing == Sharing::Inferred {
            builtin_lb::add(&mut families, service);
        }
    }
    families.into_text()
}

fn add_process(families: &mut Families, pool: &WorkerPool) {
    families.gauge(
        "hawser_build_info",
        "The version and the driver in use.",
        &[("version", env!("CARGO_PKG_VERSION")), ("driver", pool.driver)],
        1,
    );
    families.gauge("hawser_connections", "Open client connections.", &[], pool.connections());
    families.gauge(
        "hawser_connections_limit",
        "Clients beyond this many are refused.",
        &[],
        pool.max_connections(),
    );
    families.counter(
        "hawser_access_log_dropped_total",
        "Lines that the access log lacks, because its queue was full or a write failed.",
        &[],
        log::access::dropped_lines(),
    );
    families.counter(
        "hawser_log_dropped_total",
        "Lines that the log lacks, because standard error did not take them in time.",
        &[],
        log::dropped_lines(),
    );
    families.counter(
        "hawser_refused_connections_total",
        "Clients that were reset at the connection limit, or for want of a descriptor.",
        &[],
        pool.counters().map(|counters| counters.refused.get()).sum(),
    );
    let reports = pool.reports();
    for (kind, dropped) in [("hint", reports.dropped_symptoms()), ("log", reports.dropped_others())]
    {
        families.counter(
            "hawser_reports_dropped_total",
            "Reports from the workers that found their queue full.",
            &[("kind", kind)],
            dropped,
        );
    }
    for (index, counters) in pool.counters().enumerate() {
        let index = index.to_string();
        let worker = ("worker", index.as_str());
        families.counter(
            "hawser_connections_total",
            "Client connections taken on.",
            &[worker],
            counters.connections.get(),
        );
        families.counter(
            "hawser_local_connections_total",
            "Client connections taken on by the worker that accepted them.",
            &[worker],
            counters.local_connections.get(),
        );
        let paths = [("copy", &counters.copied_bytes), ("splice", &counters.spliced_bytes)];
        for (path, bytes) in paths {
            families.counter(
                "hawser_relayed_bytes_total",
                "Bytes relayed in both directions, by path.",
                &[worker, ("path", path)],
                bytes.get(),
            );
        }
    }
}

fn add_service(families: &mut Families, ServiceSnapshot { info, health, .. }: &ServiceSnapshot) {
    let service = ("service", info.name.as_str());
    for (cause, label) in ResetCause::ALL {
        families.counter(
            "hawser_resets_total",
            "Connections that ended with a reset, by cause.",
            &[service, ("cause", label)],
            info.counters.iter().map(|worker| worker.resets[cause as usize].get()).sum(),
        );
    }
    for (reason, label) in MoveReason::ALL {
        families.counter(
            "hawser_moves_total",
            "Healthy connections that were reset so that their clients return to a better place.",
            &[service, ("reason", label)],
            info.moves.total(reason),
        );
    }
    families.counter(
        "hawser_evictions_total",
        "Times that a backend's connections were reset for a failure or by an operator.",
        &[service],
        info.evictions,
    );
    dial_durations::add(families, "hawser_dial_duration_seconds", service, info);
    if let Some(age) = health.list_age {
        families.gauge(
            "hawser_discovery_age_seconds",
            "Time since a server last gave or confirmed the list.",
            &[service],
            age.as_secs_f64(),
        );
    }
    if let Some(expiry) = health.certificate_expiry {
        families.gauge(
            "hawser_certificate_expiry_timestamp_seconds",
            "When the probes' client certificate expires.",
            &[service],
            expiry.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
        );
    }
}

fn add_ports(families: &mut Families, service: &ServiceSnapshot) {
    for port in &service.ports {
        let address = port.address.to_string();
        let labels = [("service", service.info.name.as_str()), ("address", &address)];
        families.gauge(
            "hawser_listening",
            "Whether hawser is on the port.",
            &labels,
            u32::from(port.listening),
        );
        if port.shared {
            families.gauge(
                "hawser_bypassing_connections",
                "Connections that another listener on a shared port has.",
                &labels,
                port.bypassing,
            );
        }
    }
}

fn add_failed_servers(families: &mut Families, service: &ServiceSnapshot) {
    let failed = &service.info.failed_servers;
    let known = service.health.backends.iter().map(|backend| backend.standing.backend);
    let addresses: BTreeSet<_> = known.chain(failed.keys().copied()).collect();
    for address in addresses {
        families.gauge(
            "hawser_backend_failed",
            "1 if the server is down or not ready, or was when it left the list within the last hour.",
            &[("service", &service.info.name), ("backend", &address.to_string())],
            u32::from(failed.contains_key(&address)),
        );
    }
}

fn add_backend(families: &mut Families, info: &ServiceInfo, health: &BackendHealth) {
    let standing = health.standing;
    let address = standing.backend.to_string();
    let service = ("service", info.name.as_str());
    let backend = ("backend", address.as_str());
    for state in State::ALL {
        families.gauge(
            "hawser_backend_state",
            "1 for the backend's state, 0 for the others.",
            &[service, backend, ("state", state.name())],
            u32::from(standing.state == state),
        );
    }
    families.gauge(
        "hawser_backend_withheld",
        "Whether an operator has drained or evicted the backend.",
        &[service, backend],
        u32::from(health.word.is_some()),
    );
    families.gauge(
        "hawser_backend_connections",
        "Connections to the backend.",
        &[service, backend],
        info.connections_to(standing.backend),
    );
    let totals = info.totals_of(standing.backend);
    families.counter(
        "hawser_backend_connections_total",
        "Client connections that reached the backend.",
        &[service, backend],
        totals.connections,
    );
    for (sender, bytes) in ["client", "backend"].into_iter().zip(totals.bytes) {
        families.counter(
            "hawser_backend_bytes_total",
            "Bytes relayed on the backend's connections, by their sender.",
            &[service, backend, ("from", sender)],
            bytes,
        );
    }
    families.counter(
        "hawser_backend_evictions_total",
        "Times that the backend's connections were reset.",
        &[service, backend],
        (standing.evictions + info.moves.fallback_evictions(standing.backend)).into(),
    );
    for evidence in &health.evidence {
        if let Some(latency) = evidence.latency {
            families.gauge(
                "hawser_probe_latency_seconds",
                "How long the last answer to a probe took.",
                &[service, backend, ("test", &evidence.test.to_string())],
                latency.as_secs_f64(),
            );
        }
    }
}
