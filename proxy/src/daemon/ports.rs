//! Gets a service its ports: those that are already ours where it can, and new ones otherwise.

use std::net::SocketAddr;
use std::rc::Rc;

use super::listeners::{self, Listener};
use super::sharing::Lock;
use crate::config::ServiceConfig;
use crate::failure::Failure;

#[derive(Clone)]
pub(super) struct Port {
    pub(super) service: String,
    /// As configured, so perhaps with port 0.
    pub(super) requested: SocketAddr,
    /// If it is shared.
    pub(super) lock: Option<Rc<Lock>>,
    /// A shared port has none until it joins.
    pub(super) listeners: Vec<Listener>,
}

impl Port {
    pub(super) fn address(&self) -> SocketAddr {
        self.listeners.first().map_or(self.requested, |listener| listener.address)
    }
}

/// `patient`: a killed predecessor's listeners may take a moment to go.
pub(super) fn acquire(
    config: &ServiceConfig,
    ours: &mut Vec<Port>,
    patient: bool,
) -> Result<Vec<Port>, Failure> {
    let (service, shared) = (&config.health.service, config.sharing.is_shared());
    let mut ports: Vec<Port> = Vec::new();
    for &listen in &config.listen {
        let first = ports.len();
        for requested in listeners::present(listen) {
            let is_it = |port: &Port| {
                port.requested == requested && (requested.port() != 0 || port.service == *service)
            };
            let (lock, listeners) = match ours.iter().position(is_it).map(|at| ours.remove(at)) {
                Some(port) if port.lock.is_some() != shared => {
                    return Err(Failure::usage(format!(
                        "share-port cannot change for {requested} while hawser listens there; restart it"
                    )));
                }
                Some(port) => (port.lock, port.listeners),
                None if shared => (Some(Rc::new(Lock::take(requested)?)), Vec::new()),
                None => {
                    // Both families get the same port, also when the kernel chooses it.
                    let mut address = requested;
                    address.set_port(ports.get(first).map_or(requested, Port::address).port());
                    (None, vec![listeners::open(address, patient)?])
                }
            };
            ports.push(Port { service: service.clone(), requested, lock, listeners });
        }
    }
    Ok(ports)
}
