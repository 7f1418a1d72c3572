//! The state of the whole process at one moment, for `status` and the metrics.

use std::rc::Rc;
use std::time::SystemTime;

use hawser_health::{BackendHealth, MonitorStatus};

use super::switchboard::{Switchboard, View};
use crate::admin::protocol::{BackendStatus, PortStatus, ServiceStatus, Status};

pub(super) struct Snapshot {
    pub(super) board: Rc<Switchboard>,
    pub(super) services: Vec<Service>,
}

pub(super) struct Service {
    pub(super) view: View,
    pub(super) account: MonitorStatus,
    pub(super) ports: Vec<PortStatus>,
}

pub(super) async fn take(board: &Rc<Switchboard>) -> Snapshot {
    let mut services = Vec::new();
    for view in board.views() {
        let Some(account) = view.monitor.status().await else { continue };
        let mut ports = Vec::new();
        for &address in &view.claims {
            let listening = view.listeners.iter().any(|listener| listener.address == address);
            let shared = view.sharing.is_shared();
            let bypassing = if shared { board.bypassing.count(address).await } else { 0 };
            ports.push(PortStatus { address, listening, shared, bypassing });
        }
        services.push(Service { view, account, ports });
    }
    Snapshot { board: Rc::clone(board), services }
}

impl Snapshot {
    pub(super) fn status(&self) -> Status {
        let pool = self.board.pool();
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            driver: pool.driver.to_owned(),
            driver_reason: pool.reason.clone(),
            workers: pool.workers(),
            observing: self.board.observing,
            connections: pool.connections(),
            max_connections: pool.max_connections(),
            notes: self.board.notes.borrow().clone(),
            services: self.services.iter().map(Service::status).collect(),
        }
    }
}

impl Service {
    fn status(&self) -> ServiceStatus {
        let time = |time: SystemTime| {
            humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)).to_string()
        };
        let backend = |backend: &BackendHealth| BackendStatus {
            address: backend.standing.backend.to_string(),
            state: backend.standing.state.name().to_owned(),
            reason: backend.reason.clone(),
            since: time(SystemTime::now() - backend.since.elapsed()),
            latency_seconds: backend
                .evidence
                .iter()
                .find_map(|evidence| evidence.latency)
                .map(|latency| latency.as_secs_f64()),
            connections: self.view.open(backend.standing.backend),
            source: backend.source.to_owned(),
            operator: backend.word,
        };
        ServiceStatus {
            name: self.view.name.to_string(),
            ports: self.ports.clone(),
            discovery_age_seconds: self.account.list_age.map(|age| age.as_secs_f64()),
            certificate_expires: self.account.certificate_expiry.map(time),
            backends: self.account.backends.iter().map(backend).collect(),
        }
    }
}
