//! Collects the state of the whole process, for `status`, `/readyz` and the metrics.

use std::rc::Rc;

use hawser_dataplane::WorkerPool;
use hawser_health::MonitorStatus;
use tokio::sync::watch;

use super::protocol::PortStatus;
use crate::listener::BypassCache;
use crate::service::{ServiceDirectory, ServiceInfo};

pub(crate) struct SnapshotSource {
    services: ServiceDirectory,
    pool: Rc<WorkerPool>,
    node_notes: watch::Receiver<Vec<String>>,
    observing: bool,
    bypassing: BypassCache,
}

pub(super) struct Snapshot {
    pub(super) pool: Rc<WorkerPool>,
    pub(super) observing: bool,
    /// Why `--node` leaves ports alone.
    pub(super) node_notes: Vec<String>,
    pub(super) services: Vec<ServiceSnapshot>,
}

pub(super) struct ServiceSnapshot {
    pub(super) info: ServiceInfo,
    pub(super) health: MonitorStatus,
    pub(super) ports: Vec<PortStatus>,
}

impl SnapshotSource {
    pub(crate) fn new(
        services: ServiceDirectory,
        pool: Rc<WorkerPool>,
        node_notes: watch::Receiver<Vec<String>>,
        observing: bool,
    ) -> Self {
        Self { services, pool, node_notes, observing, bypassing: BypassCache::default() }
    }

    pub(super) fn pool(&self) -> &WorkerPool {
        &self.pool
    }

    pub(super) async fn take(&self) -> Snapshot {
        let mut services = Vec::new();
        for info in self.services.active() {
            let Some(health) = info.monitor.status().await else { continue };
            let ports = self.ports(&info).await;
            services.push(ServiceSnapshot { info, health, ports });
        }
        Snapshot {
            pool: Rc::clone(&self.pool),
            observing: self.observing,
            node_notes: self.node_notes.borrow().clone(),
            services,
        }
    }

    async fn ports(&self, service: &ServiceInfo) -> Vec<PortStatus> {
        let shared = service.sharing.is_shared();
        let mut ports = Vec::new();
        for port in &service.ports {
            let address = port.address;
            let bypassing = if shared { self.bypassing.count(address).await } else { 0 };
            ports.push(PortStatus { address, listening: port.listening, shared, bypassing });
        }
        ports
    }
}
