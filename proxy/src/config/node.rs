//! The settings of `--node`, and the services for the ports that a survey of the node found.

use std::path::PathBuf;
use std::time::Duration;

use hawser_health::{CredentialFiles, Discovery, ProbeKind};
use hawser_net::egress::Egress;

use super::connections::ConnectionConfig;
use super::flags::{Reclaim, RunFlags};
use super::placement::Placement;
use super::service::{
    DEFAULT_FAILOVER_AFTER, DEFAULT_PROBE_INTERVAL, ServiceConfig, Sharing, host_name, orders_file,
    process_variable, state_file,
};
use super::validation::{self, ValidationError};
use super::values::Listen;
use crate::failure::Failure;
use crate::node::{Loopback, NodeOptions, NodePort, PortKind, Survey};

const DEFAULT_STATE_DIR: &str = "/var/lib/hawser";

#[derive(Clone, Debug)]
pub(crate) struct NodeConfig {
    pub(crate) options: NodeOptions,
    pub(super) state_dir: PathBuf,
    pub(crate) probe_interval: Duration,
    pub(crate) failover_after: Duration,
    pub(crate) placement: Placement,
    pub(crate) reclaim: Reclaim,
    pub(crate) rebalance_over: Option<Duration>,
    pub(crate) egress_proxy: bool,
    pub(crate) connections: ConnectionConfig,
    pub(super) observe: bool,
}

/// What a survey of the node calls for.
pub(crate) struct NodeServices {
    /// This is `None` if the survey could not finish. The caller then keeps the services it has.
    pub(crate) services: Option<Vec<ServiceConfig>>,
    pub(crate) notes: Vec<NodeNote>,
}

/// Why a port of the node is not served, or something else that its operator should know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeNote {
    /// The whole sentence, for the log and for `status`.
    pub(crate) text: String,
    /// The cause and the remedy, if the note means that the node is unprotected.
    pub(crate) problem: Option<Failure>,
}

impl NodeNote {
    pub(crate) fn problem(failure: Failure) -> Self {
        Self { text: failure.to_string(), problem: Some(failure) }
    }
}

impl NodeConfig {
    /// Returns `None` without `--node`.
    pub(super) fn from_flags(flags: &RunFlags) -> Result<Option<Self>, ValidationError> {
        let RunFlags { service, node, process, .. } = flags;
        let Some(choice) = node.node else {
            validation::check_without_node(node)?;
            return Ok(None);
        };
        validation::check_with_node(service)?;
        Ok(Some(Self {
            options: NodeOptions {
                distribution: choice.distribution(),
                role: node.role,
                data_dir: node.data_dir.clone(),
                config: node.node_config.clone(),
                backends: service.backend.clone(),
            },
            state_dir: process.state_dir.clone().unwrap_or_else(|| DEFAULT_STATE_DIR.into()),
            probe_interval: service.probe_interval.unwrap_or(DEFAULT_PROBE_INTERVAL),
            failover_after: service.failover_after.unwrap_or(DEFAULT_FAILOVER_AFTER),
            placement: Placement::for_node(service)?,
            reclaim: service.reclaim.unwrap_or(Reclaim::Auto),
            rebalance_over: service.rebalance_over.filter(|time| !time.is_zero()),
            egress_proxy: service.egress_proxy,
            connections: ConnectionConfig::from_flags(service),
            observe: process.observe,
        }))
    }

    pub(crate) fn services(&self, survey: Survey) -> NodeServices {
        let mut notes = Vec::new();
        for note in &survey.notes {
            notes.push(NodeNote { text: note.to_string(), problem: note.problem() });
        }
        let Some(ports) = &survey.ports else { return NodeServices { services: None, notes } };
        let mut services = Vec::new();
        for port in ports {
            match self.egress(port, &survey) {
                Ok(egress) => services.push(self.service(port, &survey, egress)),
                // hawser cannot reach the servers without the proxy, but the built-in balancer may.
                Err(error) => notes.push(NodeNote::problem(
                    Failure::usage(format!(
                        "port {} is left to the built-in balancer: {error}",
                        port.listen.port()
                    ))
                    .with_remedy("correct that variable"),
                )),
            }
        }
        NodeServices { services: Some(services), notes }
    }

    /// The proxy variables of RKE2's or k3s's unit override hawser's own.
    fn egress(&self, port: &NodePort, survey: &Survey) -> Result<Option<Egress>, ValidationError> {
        if port.kind == PortKind::Etcd || (!self.egress_proxy && !survey.proxy_allowed) {
            return Ok(None);
        }
        let variable = |name: &str| {
            survey.proxy_variables.get(name).cloned().or_else(|| process_variable(name))
        };
        let egress =
            Egress::from_variables(variable).map_err(ValidationError::InvalidEgressProxy)?;
        match &survey.first_server {
            Some(server) if !self.egress_proxy => {
                Ok(egress.filter(|egress| egress.applies_to(server)))
            }
            _ => Ok(egress),
        }
    }

    fn service(&self, port: &NodePort, survey: &Survey, egress: Option<Egress>) -> ServiceConfig {
        let discovery = Discovery {
            watch_credentials: port.watch_credentials.as_ref().map(mark_as_generated),
            supervisor_port: Some(port.supervisor_port),
            upstream_file: port.builtin_lb_state_file.clone(),
            state_file: Some(state_file(&self.state_dir, &port.name, port.listen.port())),
            paired: survey.has_port(PortKind::Api) && survey.has_port(PortKind::Supervisor),
        };
        let listen = match port.listen {
            Loopback::Both(number) => Listen::Localhost(number),
            Loopback::Only(address) => Listen::Address(address),
        };
        ServiceConfig {
            listen: vec![listen],
            sharing: Sharing::Inferred,
            reclaim: self.reclaim,
            rebalance_over: self.rebalance_over,
            placement: self.placement.clone(),
            is_etcd_only: survey.is_etcd_only,
            orders_file: Some(orders_file(&self.state_dir, &port.name, port.listen.port())),
            connections: self.connections.clone(),
            probe_interval: self.probe_interval,
            health: hawser_health::Settings {
                service: port.name.clone(),
                node_name: survey.node_name.clone().unwrap_or_else(host_name),
                backends: port.backends.clone(),
                discovery: Some(discovery),
                probe: match port.kind {
                    PortKind::Api => ProbeKind::Apiserver,
                    PortKind::Supervisor => ProbeKind::Supervisor,
                    PortKind::Etcd => ProbeKind::Etcd,
                },
                probe_path: None,
                credentials: mark_as_generated(&port.credentials),
                egress,
                failover_after: self.failover_after,
                refuse_unready: false,
                observe: self.observe,
            },
        }
    }
}

/// RKE2 or k3s writes these files, so it is no error if they do not exist yet.
fn mark_as_generated(files: &CredentialFiles) -> CredentialFiles {
    CredentialFiles { generated: true, ..files.clone() }
}
