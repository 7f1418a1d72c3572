//! Collects the state of the whole process, for `status`, `/readyz` and the metrics.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;

use hawser_dataplane::WorkerPool;
use hawser_health::{AdminState, MonitorStatus};
use hawser_net::Address;
use tokio::sync::watch;

use super::protocol::{PortStatus, Unprotected};
use super::warnings::Warnings;
use crate::config::NodeNote;
use crate::failure::Failure;
use crate::service::{PortProblem, PortReport, ReclaimState, ServiceDirectory, ServiceInfo};

pub(crate) struct SnapshotSource {
    services: ServiceDirectory,
    pool: Rc<WorkerPool>,
    node_notes: watch::Receiver<Vec<NodeNote>>,
    warnings: Rc<Warnings>,
    observing: bool,
}

pub(super) struct Snapshot {
    pub(super) pool: Rc<WorkerPool>,
    pub(super) observing: bool,
    /// Why `--node` leaves ports alone.
    pub(super) node_notes: Vec<String>,
    pub(super) warnings: Vec<String>,
    pub(super) unprotected: Vec<Unprotected>,
    pub(super) services: Vec<ServiceSnapshot>,
}

pub(super) struct ServiceSnapshot {
    pub(super) info: ServiceInfo,
    pub(super) health: MonitorStatus,
    pub(super) ports: Vec<PortStatus>,
    pub(super) admin_states: BTreeMap<Address, AdminState>,
}

impl SnapshotSource {
    pub(crate) fn new(
        services: ServiceDirectory,
        pool: Rc<WorkerPool>,
        node_notes: watch::Receiver<Vec<NodeNote>>,
        warnings: Rc<Warnings>,
        observing: bool,
    ) -> Self {
        Self { services, pool, node_notes, warnings, observing }
    }

    pub(super) fn pool(&self) -> &WorkerPool {
        &self.pool
    }

    pub(super) async fn take(&self) -> Snapshot {
        let notes = self.node_notes.borrow().clone();
        let mut unprotected = Vec::new();
        // An observer is not meant to protect anything.
        if !self.observing {
            for problem in notes.iter().filter_map(|note| note.problem.as_ref()) {
                unprotected.push(describe(Unprotected::NODE, problem));
            }
        }

        let mut services = Vec::new();
        for info in self.services.active() {
            let Some(mut health) = info.monitor.status().await else { continue };
            sort_as_routed(&mut health, &info);
            let mut ports = Vec::new();
            for port in &info.ports {
                let report = port.link.as_ref().map(|link| link.report()).unwrap_or_default();
                ports.push(port_status(&info, port.address, port.listening, &report));
                if let Some(problem) = &report.problem {
                    unprotected.push(describe_port(&info, port.address, problem));
                }
            }
            let admin_states = info.orders.admin_states().await;
            services.push(ServiceSnapshot { info, health, ports, admin_states });
        }
        Snapshot {
            pool: Rc::clone(&self.pool),
            observing: self.observing,
            node_notes: notes.into_iter().map(|note| note.text).collect(),
            warnings: self.warnings.all(),
            unprotected,
            services,
        }
    }
}

/// The judge's order lacks the exception by which a suspect primary stays ahead of the backups.
fn sort_as_routed(health: &mut MonitorStatus, service: &ServiceInfo) {
    let places: BTreeMap<Address, usize> = service.backends_best_first().zip(0..).collect();
    health.backends.sort_by_key(|backend| {
        places.get(&backend.standing.backend).copied().unwrap_or(usize::MAX)
    });
}

fn port_status(
    service: &ServiceInfo,
    address: SocketAddr,
    listening: bool,
    report: &PortReport,
) -> PortStatus {
    let (reclaim, reclaim_reason) = match &report.reclaim {
        None => (None, None),
        Some(ReclaimState::Auto) => (Some("auto"), None),
        Some(ReclaimState::Off) => (Some("off"), None),
        Some(ReclaimState::Stopped) => (Some("stopped"), None),
        Some(ReclaimState::Unavailable(error)) => {
            (Some("unavailable"), Some(Failure::from(error.clone()).to_string()))
        }
    };
    PortStatus {
        address,
        listening,
        shared: service.sharing.is_shared(),
        bypassing: report.bypassing,
        reclaim: reclaim.map(str::to_owned),
        reclaim_reason,
    }
}

fn describe_port(service: &ServiceInfo, address: SocketAddr, problem: &PortProblem) -> Unprotected {
    let reason = match problem {
        PortProblem::NotHeld(_) => Unprotected::PORT_NOT_HELD,
        PortProblem::NotJoined(_) => Unprotected::NOT_JOINED,
        PortProblem::Bypassed(_) => Unprotected::BYPASSED,
    };
    Unprotected {
        service: Some(service.name.clone()),
        address: Some(address),
        ..describe(reason, problem.failure())
    }
}

fn describe(reason: &str, failure: &Failure) -> Unprotected {
    Unprotected {
        reason: reason.to_owned(),
        service: None,
        address: None,
        cause: failure.cause().to_owned(),
        remedy: failure.remedy().map(str::to_owned),
    }
}
