//! Gets a service its ports, reusing those that this process already has.

use std::net::SocketAddr;
use std::rc::Rc;

use super::error::ListenError;
use super::lock::PortLock;
use super::socket::{Listener, WhenBusy, addresses_on_this_host};
use crate::config::ServiceConfig;

/// One address that a service listens on, or is about to.
#[derive(Clone)]
pub(crate) struct Port {
    pub(crate) service: String,
    /// The address as configured, which may have port 0.
    pub(crate) requested: SocketAddr,
    /// The same address, with the port that the kernel chose.
    pub(crate) address: SocketAddr,
    /// Only a shared port has a lock.
    pub(crate) lock: Option<Rc<PortLock>>,
    /// A shared port has two listeners or none, and any other port has one.
    pub(crate) listeners: Vec<Listener>,
}

impl Port {
    pub(crate) fn new(
        service: String,
        requested: SocketAddr,
        lock: Option<Rc<PortLock>>,
        listeners: Vec<Listener>,
    ) -> Self {
        let address = listeners.first().map_or(requested, |listener| listener.address);
        Self { service, requested, address, lock, listeners }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.lock.is_some()
    }
}

/// Takes each of a service's ports out of `existing` if it is there, and otherwise opens it.
///
/// A new shared port is only locked. It gets its listeners later, from its own task.
pub(crate) fn acquire_ports(
    config: &ServiceConfig,
    existing: &mut Vec<Port>,
    when_busy: WhenBusy,
) -> Result<Vec<Port>, ListenError> {
    let service = &config.health.service;
    let shared = config.sharing.is_shared();
    let mut ports = Vec::new();
    for &listen in &config.listen {
        // `localhost:0` stands for two addresses, and both get the port that the first one got.
        let mut first_port = None;
        for requested in addresses_on_this_host(listen) {
            let port = match take_existing(existing, service, requested) {
                Some(port) if port.is_shared() != shared => {
                    return Err(ListenError::SharingChanged { address: requested });
                }
                Some(port) => Port { service: service.clone(), ..port },
                None if shared => {
                    let lock = Rc::new(PortLock::take(requested)?);
                    Port::new(service.clone(), requested, Some(lock), Vec::new())
                }
                None => {
                    let mut address = requested;
                    address.set_port(first_port.unwrap_or(requested.port()));
                    let listener = Listener::open(address, when_busy)?;
                    Port::new(service.clone(), requested, None, vec![listener])
                }
            };
            first_port.get_or_insert(port.address.port());
            ports.push(port);
        }
    }
    Ok(ports)
}

/// A port may move from one service to another. Port 0 may not, because many services can ask for it.
fn take_existing(existing: &mut Vec<Port>, service: &str, requested: SocketAddr) -> Option<Port> {
    let index = existing.iter().position(|port| {
        port.requested == requested && (requested.port() != 0 || port.service == service)
    })?;
    Some(existing.remove(index))
}
