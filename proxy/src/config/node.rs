//! Turns what a survey of an RKE2 or k3s node found into services.

use std::path::PathBuf;
use std::time::Duration;

use hawser_health::egress::Egress;
use hawser_health::{CredentialFiles, Discovery, ProbeKind, Settings};

use super::{Listen, ServiceConfig, Sharing, host_name, own_variable, state_file};
use crate::node::{NodeOptions, NodePort, PortKind, Survey};

#[derive(Clone, Debug)]
pub(crate) struct NodeConfig {
    pub(crate) options: NodeOptions,
    pub(super) state_dir: PathBuf,
    pub(crate) failover_after: Duration,
    pub(crate) least_connections: bool,
    pub(crate) egress_proxy: bool,
    pub(super) observe: bool,
}

impl NodeConfig {
    /// The services, and why ports are left alone. No services at all if the survey could not tell,
    /// in which case nothing should change.
    pub(crate) fn services(&self, mut survey: Survey) -> (Option<Vec<ServiceConfig>>, Vec<String>) {
        // Without the proxy that the node needs, the built-in balancer does better than we can.
        let services = self.try_services(&survey).unwrap_or_else(|problem| {
            survey
                .notes
                .push(format!("{problem}; until then every port is left to the built-in balancer"));
            Some(Vec::new())
        });
        (services, survey.notes)
    }

    fn try_services(&self, survey: &Survey) -> Result<Option<Vec<ServiceConfig>>, String> {
        let Some(ports) = &survey.ports else { return Ok(None) };
        let variable =
            |name: &str| survey.proxy_variables.get(name).cloned().or_else(|| own_variable(name));
        let is_proxied = self.egress_proxy || survey.proxy_allowed;
        let egress = if is_proxied { Egress::from_variables(variable)? } else { None };
        let has = |kind| ports.iter().any(|port| port.kind == kind);
        let paired = has(PortKind::Api) && has(PortKind::Supervisor);
        let node_name = survey.node_name.clone().unwrap_or_else(host_name);
        Ok(Some(
            ports
                .iter()
                .map(|port| self.service(port, &node_name, paired, egress.clone()))
                .collect(),
        ))
    }

    fn service(
        &self,
        port: &NodePort,
        node_name: &str,
        paired: bool,
        egress: Option<Egress>,
    ) -> ServiceConfig {
        let generated =
            |files: &CredentialFiles| CredentialFiles { generated: true, ..files.clone() };
        let discovery = Discovery {
            watch_credentials: port.watch_credentials.as_ref().map(generated),
            supervisor_port: Some(port.supervisor_port),
            upstream_file: port.upstream_file.clone(),
            state_file: Some(state_file(&self.state_dir, &port.name, port.listen.port())),
            paired,
        };
        ServiceConfig {
            listen: vec![Listen::Address(port.listen)],
            sharing: Sharing::Inferred,
            least_connections: self.least_connections,
            health: Settings {
                service: port.name.clone(),
                node_name: node_name.to_owned(),
                backends: port.configured.clone(),
                discovery: Some(discovery),
                probe: match port.kind {
                    PortKind::Api => ProbeKind::Apiserver,
                    PortKind::Supervisor => ProbeKind::Supervisor,
                    PortKind::Etcd => ProbeKind::Etcd,
                },
                probe_path: None,
                credentials: generated(&port.credentials),
                egress,
                failover_after: self.failover_after,
                refuse_unready: false,
                observe: self.observe,
            },
        }
    }
}
