//! The configuration of one service, with its defaults filled in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_health::{CredentialFiles, Discovery, ProbeKind};
use hawser_net::egress::Egress;

use super::connections::ConnectionConfig;
use super::flags::{Reclaim, ServiceFlags, WhenNoneReady};
use super::placement::{self, Placement};
use super::validation::{self, ValidationError};
use super::values::Listen;

pub(super) const DEFAULT_FAILOVER_AFTER: Duration = Duration::from_secs(1);
pub(super) const DEFAULT_PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// RKE2's and k3s's own switches for reaching servers through `HTTPS_PROXY`.
const PROXY_ALLOWED_VARIABLES: [&str; 2] =
    ["RKE2_AGENT_HTTP_PROXY_ALLOWED", "K3S_AGENT_HTTP_PROXY_ALLOWED"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ServiceConfig {
    pub(crate) listen: Vec<Listen>,
    pub(crate) sharing: Sharing,
    pub(crate) reclaim: Reclaim,
    pub(crate) rebalance_over: Option<Duration>,
    pub(crate) placement: Placement,
    pub(crate) connections: ConnectionConfig,
    pub(crate) health: hawser_health::Settings,
    pub(crate) probe_interval: Duration,
    /// Whether the node is an etcd-only server, whose built-in balancer's state file differs.
    pub(crate) is_etcd_only: bool,
    /// Where timed orders outlive a restart.
    pub(crate) orders_file: Option<PathBuf>,
}

/// Whether a service shares its port with a built-in balancer, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Off,
    /// The user gave `--share-port`.
    Explicit,
    /// `--node` inferred the port from the node's files. That can be wrong, so the port is checked
    /// more strictly before and while it is held.
    Inferred,
}

impl Sharing {
    pub(crate) fn is_shared(self) -> bool {
        self != Self::Off
    }
}

impl ServiceConfig {
    /// A service of the node has the built-in balancer's long name. The commands show and accept this
    /// one, unless another service has it.
    pub(crate) fn short_name<'a>(
        &self,
        mut all: impl Iterator<Item = &'a Self>,
    ) -> Option<&'static str> {
        let name = match (self.sharing, self.health.probe) {
            (Sharing::Inferred, ProbeKind::Apiserver) => "api",
            (Sharing::Inferred, ProbeKind::Supervisor) => "supervisor",
            (Sharing::Inferred, ProbeKind::Etcd) => "etcd",
            _ => return None,
        };
        if all.any(|other| other.health.service == name) { None } else { Some(name) }
    }

    /// `health.observe` is a setting of the process, which the caller fills in.
    pub(super) fn from_flags(
        name: &str,
        flags: &ServiceFlags,
        state_dir: Option<&Path>,
    ) -> Result<Self, ValidationError> {
        let credentials = CredentialFiles {
            kubeconfig: flags.kubeconfig.clone(),
            ca: flags.ca.clone(),
            cert: flags.cert.clone(),
            key: flags.key.clone(),
            token: flags.token_file.clone(),
            generated: false,
        };
        let default_probe =
            if credentials.is_empty() { ProbeKind::Tcp } else { ProbeKind::Apiserver };
        let probe = flags.probe.unwrap_or(default_probe);
        validation::check_service(flags, &credentials, probe)?;

        let backends = placement::all_backends(flags);
        let port = flags.listen.first().map_or(0, |listen| listen.port());
        let discovery = if flags.discover {
            let state_file = state_dir.map(|directory| state_file(directory, name, port));
            Some(Discovery { state_file, ..Discovery::default() })
        } else {
            None
        };
        Ok(Self {
            listen: flags.listen.clone(),
            sharing: if flags.share_port { Sharing::Explicit } else { Sharing::Off },
            reclaim: flags.reclaim.unwrap_or(Reclaim::Off),
            rebalance_over: flags.rebalance_over.filter(|time| !time.is_zero()),
            placement: Placement::for_service(flags, &backends, probe)?,
            is_etcd_only: false,
            orders_file: state_dir.map(|directory| orders_file(directory, name, port)),
            connections: ConnectionConfig::from_flags(flags),
            probe_interval: flags.probe_interval.unwrap_or(DEFAULT_PROBE_INTERVAL),
            health: hawser_health::Settings {
                service: name.to_owned(),
                node_name: host_name(),
                backends,
                discovery,
                probe,
                probe_path: flags.probe_path.clone(),
                credentials,
                egress: egress(flags)?,
                failover_after: flags.failover_after.unwrap_or(DEFAULT_FAILOVER_AFTER),
                observe: false,
                refuse_unready: flags.when_none_ready == Some(WhenNoneReady::Refuse),
            },
        })
    }
}

/// A host's `HTTPS_PROXY` is usually meant for the internet, so it is used only on request.
fn egress(flags: &ServiceFlags) -> Result<Option<Egress>, ValidationError> {
    if !flags.egress_proxy && !PROXY_ALLOWED_VARIABLES.into_iter().any(is_variable_true) {
        return Ok(None);
    }
    let egress =
        Egress::from_variables(process_variable).map_err(ValidationError::InvalidEgressProxy)?;
    if flags.egress_proxy && egress.is_none() {
        return Err(ValidationError::NoEgressProxy);
    }
    Ok(egress)
}

/// The file's name includes the port, so that instances on different ports can share a directory.
pub(super) fn state_file(directory: &Path, service: &str, port: u16) -> PathBuf {
    directory.join(format!("{service}-{port}.json"))
}

pub(super) fn orders_file(directory: &Path, service: &str, port: u16) -> PathBuf {
    state_file(directory, service, port).with_extension("orders.json")
}

pub(super) fn process_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn is_variable_true(name: &str) -> bool {
    let value = process_variable(name).unwrap_or_default().to_lowercase();
    matches!(value.as_str(), "1" | "t" | "true")
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
