//! From what the user said to a complete and consistent configuration.

mod checks;
mod flags;
mod node;
mod values;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_health::egress::Egress;
use hawser_health::{CredentialFiles, Discovery, ProbeKind, Settings};

use self::flags::{Balance, NodeFlags, WhenNoneReady};
pub(crate) use self::flags::{Probe, RunFlags, ServiceFlags};
pub(crate) use self::node::NodeConfig;
pub(crate) use self::values::Listen;
use crate::dataplane::{DriverChoice, Sizes};
use crate::failure::Failure;
use crate::log::LogFormat;
use crate::node::NodeOptions;

const FAILOVER_AFTER: Duration = Duration::from_secs(1);
/// A node's cores are its pods'.
const NODE_WORKERS_MAX: usize = 2;
const NODE_STATE_DIR: &str = "/var/lib/hawser";

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) services: Vec<ServiceConfig>,
    /// The services come from the node's files, and change with them.
    pub(crate) node: Option<NodeConfig>,
    pub(crate) workers: usize,
    pub(crate) driver: DriverChoice,
    pub(crate) sizes: Sizes,
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ServiceConfig {
    pub(crate) listen: Vec<Listen>,
    pub(crate) sharing: Sharing,
    /// Least connections rather than affinity.
    pub(crate) spread: bool,
    pub(crate) health: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    No,
    Asked,
    /// Worked out from a node's files, and so held with more care.
    Inferred,
}

impl Config {
    pub(crate) fn from_flags(
        RunFlags { service, node, process }: RunFlags,
    ) -> Result<Self, Failure> {
        let node =
            node_config(node, &service, process.state_dir.as_deref()).map_err(Failure::Usage)?;
        let service = node
            .is_none()
            .then(|| ServiceConfig::from_flags("default", service, process.state_dir.as_deref()));
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let usual = Sizes::default();
        Ok(Self {
            services: service.transpose().map_err(Failure::Usage)?.into_iter().collect(),
            workers: process.workers.unwrap_or(if node.is_some() {
                cores.min(NODE_WORKERS_MAX)
            } else {
                cores
            }),
            node,
            driver: process.io.unwrap_or_default(),
            sizes: Sizes {
                ring_entries: process.test_ring_entries.map_or(usual.ring_entries, u32::from),
                buffers: process.test_buffers.unwrap_or(usual.buffers),
                pipes: process.test_pipes.map_or(usual.pipes, usize::from),
            },
            log_format: process.log_format.unwrap_or_default(),
        })
    }
}

fn node_config(
    flags: NodeFlags,
    service: &ServiceFlags,
    state_dir: Option<&Path>,
) -> Result<Option<NodeConfig>, String> {
    let NodeFlags { node, role, data_dir, node_config: config } = flags;
    let Some(node) = node else {
        let given = [
            ("--role", role.is_some()),
            ("--data-dir", data_dir.is_some()),
            ("--node-config", config.is_some()),
        ];
        let stray = given.iter().find(|(_, is_given)| *is_given);
        return stray.map_or(Ok(None), |(flag, _)| {
            Err(format!("{flag} describes an RKE2 or k3s node; add --node"))
        });
    };
    checks::node(service)?;
    Ok(Some(NodeConfig {
        options: NodeOptions {
            distribution: node.distribution(),
            role,
            data_dir,
            config,
            backends: service.backend.clone(),
        },
        state_dir: state_dir.unwrap_or(Path::new(NODE_STATE_DIR)).to_owned(),
        failover_after: service.failover_after.unwrap_or(FAILOVER_AFTER),
        spread: service.balance == Some(Balance::LeastConnections),
        egress_proxy: service.egress_proxy,
    }))
}

impl ServiceConfig {
    fn from_flags(
        name: &str,
        flags: ServiceFlags,
        state_dir: Option<&Path>,
    ) -> Result<Self, String> {
        let credentials = CredentialFiles {
            kubeconfig: flags.kubeconfig.clone(),
            ca: flags.ca.clone(),
            cert: flags.cert.clone(),
            key: flags.key.clone(),
            token: flags.token_file.clone(),
            generated: false,
        };
        let usual_probe =
            if credentials.is_empty() { ProbeKind::Tcp } else { ProbeKind::Apiserver };
        let probe = flags.probe.map_or(usual_probe, ProbeKind::from);
        checks::service(&flags, &credentials, probe)?;
        let port = flags
            .listen
            .iter()
            .flat_map(|listen| listen.addresses())
            .next()
            .map_or(0, |address| address.port());
        let state_file = state_dir.map(|directory| state_file(directory, name, port));
        Ok(Self {
            listen: flags.listen,
            sharing: if flags.share_port { Sharing::Asked } else { Sharing::No },
            spread: flags
                .balance
                .map_or(!probe.is_kubernetes(), |balance| balance == Balance::LeastConnections),
            health: Settings {
                service: name.to_owned(),
                node_name: host_name(),
                backends: flags.backend,
                discovery: flags.discover.then(|| Discovery { state_file, ..Discovery::default() }),
                probe,
                probe_path: flags.probe_path,
                credentials,
                egress: egress(flags.egress_proxy)?,
                failover_after: flags.failover_after.unwrap_or(FAILOVER_AFTER),
                refuse_unready: flags.when_none_ready == Some(WhenNoneReady::Refuse),
            },
        })
    }
}

/// A host's `HTTPS_PROXY` is meant for the internet, so it counts only when asked for.
fn egress(is_asked: bool) -> Result<Option<Egress>, String> {
    let allows = |name| {
        own_variable(name).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "t" | "true"))
    };
    if !(is_asked
        || allows("RKE2_AGENT_HTTP_PROXY_ALLOWED")
        || allows("K3S_AGENT_HTTP_PROXY_ALLOWED"))
    {
        return Ok(None);
    }
    match Egress::from_variables(own_variable)? {
        None if is_asked => Err("--egress-proxy needs a proxy; set HTTPS_PROXY".to_owned()),
        egress => Ok(egress),
    }
}

/// With the port, so that instances on different ports can share a directory.
fn state_file(directory: &Path, service: &str, port: u16) -> PathBuf {
    directory.join(format!("{service}-{port}.json"))
}

fn own_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
