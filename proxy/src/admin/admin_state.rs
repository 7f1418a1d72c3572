//! Carries out `drain`, `evict` and `enable`, which set or clear a backend's admin state.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use hawser_health::AdminState;
use hawser_net::text::{count, printable};
use hawser_net::{Address, Eligibility};

use super::protocol::{SetAdminState, TimedOrderRequest};
use crate::failure::{Diagnostic, FailureKind};
use crate::service::{ServiceDirectory, ServiceInfo};

#[derive(Debug, thiserror::Error)]
pub(super) enum AdminStateError {
    #[error("that would leave {service} with no usable backend")]
    LastUsableBackend { service: String },
    #[error("there is no backend {}", printable(backend))]
    NoSuchBackend { backend: String },
    #[error("there is no backend {} in a service {}", printable(backend), printable(service))]
    NoSuchBackendInService { backend: String, service: String },
    #[error("a timed order must drain or evict, for a time above 0 and up to 365 days")]
    InvalidTimedOrder,
}

impl Diagnostic for AdminStateError {
    fn kind(&self) -> FailureKind {
        FailureKind::Runtime
    }

    fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::LastUsableBackend { .. } => "add --force to do it anyway",
            Self::NoSuchBackend { .. } | Self::NoSuchBackendInService { .. } => {
                "`hawser status` lists them"
            }
            Self::InvalidTimedOrder => return None,
        };
        Some(remedy.to_owned())
    }
}

/// Changes every backend that the request names, or none. Returns one line for each. An order with
/// a `length` expires.
pub(super) async fn set(
    services: &ServiceDirectory,
    request: &SetAdminState,
    length: Option<Duration>,
) -> Result<Vec<String>, AdminStateError> {
    if let Some(length) = length
        && (request.state.is_none() || !TimedOrderRequest::is_valid_length(length))
    {
        return Err(AdminStateError::InvalidTimedOrder);
    }
    let mut selected = select(services, request).await?;
    let mut lines = Vec::new();
    for (service, backend) in &selected {
        let connections = count(service.connections_to(*backend), "connection");
        let mut period = String::new();
        if let (Some(state), Some(length)) = (request.state, length) {
            service.orders.set_timed(*backend, state, length).await;
            period = format!(" for {}", humantime::format_duration(length));
        } else {
            service.orders.set_lasting(*backend, request.state).await;
        }
        let result = match request.state {
            Some(AdminState::Drained) => format!("is drained{period}, and keeps its {connections}"),
            Some(AdminState::Evicted) => format!("is evicted{period}, with {connections} reset"),
            None => "is enabled".to_owned(),
        };
        lines.push(format!("{}: {backend} {result}", service.shown_name()));
    }

    // Every order is in force before the first wait for a disk.
    selected.dedup_by(|(service, _), (previous, _)| Rc::ptr_eq(&service.orders, &previous.orders));
    for (service, _) in &selected {
        if let Err(failure) = service.orders.save().await {
            lines.push(format!("{}: {}", service.shown_name(), failure.line()));
        }
    }
    Ok(lines)
}

/// Finds the backends that the request names, and checks that all of them may be changed.
async fn select(
    services: &ServiceDirectory,
    request: &SetAdminState,
) -> Result<Vec<(ServiceInfo, Address)>, AdminStateError> {
    let mut selected = Vec::new();
    for service in services.active() {
        if names_service(request, &service) {
            for backend in select_in_service(&service, request).await? {
                selected.push((service.clone(), backend));
            }
        }
    }
    // A retired service gets no new connections, so only an eviction has any effect on it.
    if request.state == Some(AdminState::Evicted) {
        for service in services.retired() {
            for backend in service.backends_with_connections() {
                if names_service(request, &service) && names_backend(request, backend) {
                    selected.push((service.clone(), backend));
                }
            }
        }
    }
    if selected.is_empty() {
        let backend = request.backend.clone();
        return Err(match request.service.clone() {
            Some(service) => AdminStateError::NoSuchBackendInService { backend, service },
            None => AdminStateError::NoSuchBackend { backend },
        });
    }
    Ok(selected)
}

async fn select_in_service(
    service: &ServiceInfo,
    request: &SetAdminState,
) -> Result<BTreeSet<Address>, AdminStateError> {
    let mut selected = BTreeSet::new();
    let Some(status) = service.monitor.status().await else { return Ok(selected) };
    let lasting = service.monitor.admin_states().await.unwrap_or_default();

    let mut takes_one_out = false;
    let mut leaves_a_usable_one = false;
    for backend in &status.backends {
        let address = backend.standing.backend;
        if names_backend(request, address) {
            selected.insert(address);
            takes_one_out |= request.state.is_some() && !lasting.contains_key(&address);
        } else {
            leaves_a_usable_one |= backend.standing.eligibility() == Eligibility::Usable;
        }
    }
    if takes_one_out && !leaves_a_usable_one && !request.force {
        return Err(AdminStateError::LastUsableBackend {
            service: service.shown_name().to_owned(),
        });
    }

    // A backend keeps its admin state after it has left the list, and can still be enabled.
    let admin_states = service.orders.admin_states().await;
    selected.extend(admin_states.into_keys().filter(|&address| names_backend(request, address)));
    Ok(selected)
}

fn names_service(request: &SetAdminState, service: &ServiceInfo) -> bool {
    request
        .service
        .as_ref()
        .is_none_or(|name| *name == service.name || name == service.shown_name())
}

fn names_backend(request: &SetAdminState, backend: Address) -> bool {
    let host = request.backend.trim_matches(['[', ']']);
    backend.to_string() == request.backend || backend.host() == host
}
