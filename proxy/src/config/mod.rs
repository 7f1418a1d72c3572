//! From what the user said to a complete and consistent configuration.

mod checks;
mod file;
mod flags;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod layers;
mod node;
mod values;

use std::net::SocketAddr;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_health::egress::Egress;
use hawser_health::{CredentialFiles, Discovery, ProbeKind, Settings};

use self::flags::{Balance, NodeFlags, ProcessFlags, WhenNoneReady};
pub(crate) use self::flags::{Io, RunFlags, ServiceFlags};
pub(crate) use self::layers::Overrides;
pub(crate) use self::node::NodeConfig;
pub(crate) use self::values::Listen;
use crate::cli::usage;
use crate::failure::Failure;
use crate::log::LogFormat;
use crate::node::NodeOptions;
use hawser_dataplane::WorkerSizes;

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
    pub(crate) driver: Io,
    pub(crate) max_connections: Option<u32>,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) control: Option<PathBuf>,
    pub(crate) metrics: Option<SocketAddr>,
    pub(crate) observe: bool,
    pub(crate) sizes: WorkerSizes,
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ServiceConfig {
    pub(crate) listen: Vec<Listen>,
    pub(crate) sharing: Sharing,
    /// Least connections rather than affinity.
    pub(crate) least_connections: bool,
    pub(crate) health: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    No,
    Asked,
    /// Worked out from a node's files, and so held with more care.
    Inferred,
}

impl Sharing {
    pub(crate) fn is_shared(self) -> bool {
        self != Self::No
    }
}

impl Config {
    /// `given` is what flags and variables said, which beats the file that they name.
    pub(crate) fn load(given: &Overrides) -> Result<Self, Failure> {
        let path = given.parse().map_err(usage::explain)?.config;
        let file = path
            .as_deref()
            .map(file::read)
            .transpose()
            .map_err(Failure::usage)?
            .unwrap_or_default();
        let top = given.over(&file.top);
        let flags = top.parse().map_err(usage::explain)?;
        let Some(first) = file.services.first() else { return Self::from_flags(flags) };

        let is_alone = file.services.len() == 1 && flags.node.node.is_none();
        if !is_alone && top.has("listen") {
            return Err(Failure::usage(format!(
                "{}: listen cannot be the same for every service; give each its own",
                first.origin
            )));
        }
        let mut config = Self::without_services(&flags).map_err(Failure::usage)?;
        for service in &file.services {
            // With --node, the keys at the top are about the node's services.
            let layer = if config.node.is_some() {
                service.layer.clone()
            } else {
                given.over(&service.layer.over(&file.top))
            };
            let flags = layer.parse().map_err(usage::explain)?.service;
            let in_file = |problem: String| {
                Failure::usage(format!(
                    "{}: in service {}, {problem}",
                    service.origin, service.name
                ))
            };
            config
                .services
                .push(ServiceConfig::from_flags(&service.name, flags, &config).map_err(in_file)?);
        }
        checks::together(&config.services).map_err(Failure::usage)?;
        Ok(config)
    }

    pub(crate) fn from_flags(flags: RunFlags) -> Result<Self, Failure> {
        let mut config = Self::without_services(&flags).map_err(Failure::usage)?;
        if config.node.is_none() {
            config.services.push(
                ServiceConfig::from_flags("default", flags.service, &config)
                    .map_err(Failure::usage)?,
            );
        }
        Ok(config)
    }

    fn without_services(
        RunFlags { service, node, process, .. }: &RunFlags,
    ) -> Result<Self, String> {
        let node = node_config(node, service, process)?;
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let usual = WorkerSizes::default();
        Ok(Self {
            services: Vec::new(),
            workers: process.workers.unwrap_or(if node.is_some() {
                cores.min(NODE_WORKERS_MAX)
            } else {
                cores
            }),
            state_dir: node
                .as_ref()
                .map(|node| node.state_dir.clone())
                .or(process.state_dir.clone()),
            node,
            driver: process.io.unwrap_or_default(),
            max_connections: process.max_connections,
            control: process.control.clone(),
            metrics: process.metrics,
            observe: process.observe,
            sizes: WorkerSizes {
                ring_entries: process.test_ring_entries.map_or(usual.ring_entries, u32::from),
                buffers: process.test_buffers.unwrap_or(usual.buffers),
                pipes: process.test_pipes.map_or(usual.pipes, usize::from),
            },
            log_format: process.log_format.unwrap_or_default(),
        })
    }

    /// Undoes the changes that a running process cannot make, and returns their keys.
    pub(crate) fn keep_process_settings(&mut self, running: &Self) -> Vec<&'static str> {
        fn keep<T: Clone + PartialEq>(
            key: &'static str,
            new: &mut T,
            old: &T,
        ) -> Option<&'static str> {
            (std::mem::replace(new, old.clone()) != *old).then_some(key)
        }
        self.services.iter_mut().for_each(|service| service.health.observe = running.observe);
        self.node.iter_mut().for_each(|node| node.observe = running.observe);
        let keys = [
            keep("workers", &mut self.workers, &running.workers),
            keep("io", &mut self.driver, &running.driver),
            keep("max-connections", &mut self.max_connections, &running.max_connections),
            keep("control", &mut self.control, &running.control),
            keep("metrics", &mut self.metrics, &running.metrics),
            keep("observe", &mut self.observe, &running.observe),
            keep("log-format", &mut self.log_format, &running.log_format),
        ];
        keys.into_iter().flatten().collect()
    }

    /// What tells this instance from others on the host.
    pub(crate) fn label(&self) -> String {
        let first = self
            .services
            .iter()
            .flat_map(|service| &service.listen)
            .next()
            .filter(|_| self.node.is_none());
        let label = first.map_or_else(|| "node".to_owned(), Listen::to_string);
        if self.observe { format!("observe/{label}") } else { label }
    }
}

fn node_config(
    flags: &NodeFlags,
    service: &ServiceFlags,
    process: &ProcessFlags,
) -> Result<Option<NodeConfig>, String> {
    let NodeFlags { node, role, data_dir, node_config: config } = flags.clone();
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
        state_dir: process.state_dir.clone().unwrap_or_else(|| NODE_STATE_DIR.into()),
        observe: process.observe,
        failover_after: service.failover_after.unwrap_or(FAILOVER_AFTER),
        least_connections: service.balance == Some(Balance::LeastConnections),
        egress_proxy: service.egress_proxy,
    }))
}

impl ServiceConfig {
    fn from_flags(name: &str, flags: ServiceFlags, process: &Config) -> Result<Self, String> {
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
        let probe = flags.probe.unwrap_or(usual_probe);
        checks::service(&flags, &credentials, probe)?;
        let port = flags
            .listen
            .iter()
            .flat_map(|listen| listen.addresses())
            .next()
            .map_or(0, |address| address.port());
        let state_file =
            process.state_dir.as_deref().map(|directory| state_file(directory, name, port));
        Ok(Self {
            listen: flags.listen,
            sharing: if flags.share_port { Sharing::Asked } else { Sharing::No },
            least_connections: flags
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
                observe: process.observe,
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
