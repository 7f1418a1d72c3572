//! The settings that RKE2 or k3s will use at its next start.
//!
//! Its command line overrides its configuration files, which override its environment.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use hawser_net::Target;

use super::config_file;
use super::environment::Environment;
use super::error::NodeError;
use super::files::Root;
use super::flags::{Flag, FlagValues};
use super::options::{Distribution, NodeOptions, NodeRole};
use super::origin::SourcedText;
use super::units::Launch;

pub(super) const API_PORT: u16 = 6443;
const RKE2_SUPERVISOR_PORT: u16 = 9345;
const LB_SERVER_PORT: u16 = 6444;

/// A setting that the distribution or role does not have is at its default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct NodeSettings {
    pub(super) distribution: Distribution,
    pub(super) role: NodeRole,
    pub(super) data_dir: PathBuf,
    pub(super) server: Option<Target>,
    pub(super) node_name: Option<String>,
    pub(super) bind_address: Option<IpAddr>,
    pub(super) lb_server_port: u16,
    pub(super) https_port: u16,
    pub(super) supervisor_port: u16,
    pub(super) disable_apiserver: bool,
    pub(super) disable_etcd: bool,
    pub(super) disable_apiserver_lb: bool,
    pub(super) external_datastore: bool,
    pub(super) cluster_reset: bool,
}

impl NodeSettings {
    pub(super) fn read(
        root: &Root,
        distribution: Distribution,
        role: NodeRole,
        options: &NodeOptions,
        launch: &Launch,
        environment: &Environment,
    ) -> Result<Self, NodeError> {
        let arguments = FlagValues::from_arguments(&launch.arguments);
        let working_directory = launch.working_directory.as_deref().unwrap_or(Path::new("/"));
        let variable = |flag: Flag| environment.get(&flag.variable(distribution)?);
        // For this flag alone, the variable overrides the command line.
        let config_setting = variable(Flag::Config).or(arguments.get(Flag::Config).first());
        let mut flags =
            read_config(root, distribution, options, config_setting, working_directory)?;

        for flag in Flag::ALL {
            let values = flags.get_mut(flag);
            if !flag.exists_on(distribution, role) {
                values.clear();
                continue;
            }
            values.extend_from_slice(arguments.get(flag));
            if values.is_empty() {
                values.extend(variable(flag).cloned());
            }
        }

        let mut settings = Self::from_flags(distribution, role, &flags)?;
        settings.data_dir = match &options.data_dir {
            Some(data_dir) => data_dir.clone(),
            None => root.join(working_directory.join(&settings.data_dir)),
        };
        Ok(settings)
    }

    pub(super) fn defaults(distribution: Distribution, role: NodeRole) -> Self {
        Self {
            distribution,
            role,
            data_dir: format!("/var/lib/rancher/{distribution}").into(),
            server: None,
            node_name: None,
            bind_address: None,
            lb_server_port: LB_SERVER_PORT,
            https_port: API_PORT,
            supervisor_port: match distribution {
                Distribution::Rke2 => RKE2_SUPERVISOR_PORT,
                Distribution::K3s => API_PORT,
            },
            disable_apiserver: false,
            disable_etcd: false,
            disable_apiserver_lb: false,
            external_datastore: false,
            cluster_reset: false,
        }
    }

    /// The server against which RKE2 or k3s checks `NO_PROXY`, once for all its API and supervisor
    /// connections. A server's own agent uses the local supervisor.
    pub(super) fn first_server(&self) -> Option<Target> {
        match self.role {
            NodeRole::Agent if self.disable_apiserver_lb => None,
            NodeRole::Agent => self.server.clone(),
            NodeRole::Server => {
                let ip = self.bind_address.unwrap_or(Ipv4Addr::LOCALHOST.into());
                Some(Target::Address((ip, self.supervisor_port).into()))
            }
        }
    }

    fn from_flags(
        distribution: Distribution,
        role: NodeRole,
        flags: &FlagValues,
    ) -> Result<Self, NodeError> {
        let defaults = Self::defaults(distribution, role);
        let https_port = flags.port(Flag::HttpsListenPort)?;
        // A supervisor port of 0 means that the supervisor shares the API's port.
        let supervisor_port = flags.port(Flag::SupervisorPort)?.filter(|&port| port != 0);
        Ok(Self {
            distribution,
            role,
            data_dir: flags.text(Flag::DataDir).map_or(defaults.data_dir, PathBuf::from),
            server: flags.server()?,
            node_name: flags.text(Flag::NodeName).map(str::to_lowercase),
            bind_address: flags.text(Flag::BindAddress).and_then(|text| text.parse().ok()),
            lb_server_port: flags.port(Flag::LbServerPort)?.unwrap_or(defaults.lb_server_port),
            https_port: https_port.unwrap_or(defaults.https_port),
            supervisor_port: supervisor_port.or(https_port).unwrap_or(defaults.supervisor_port),
            disable_apiserver: flags.switch(Flag::DisableApiserver)?,
            disable_etcd: flags.switch(Flag::DisableEtcd)?,
            disable_apiserver_lb: flags.switch(Flag::DisableApiserverLb)?,
            external_datastore: flags.text(Flag::DatastoreEndpoint).is_some(),
            cluster_reset: flags.switch(Flag::ClusterReset)?,
        })
    }
}

/// Reads `config.yaml` and its drop-ins. RKE2 and k3s start without a file that is absent, so only
/// the one of `--node-config` must exist.
fn read_config(
    root: &Root,
    distribution: Distribution,
    options: &NodeOptions,
    config_setting: Option<&SourcedText>,
    working_directory: &Path,
) -> Result<FlagValues, NodeError> {
    if let Some(path) = &options.config {
        return config_file::read(root, path)?.ok_or(NodeError::ConfigMissing(path.clone()));
    }
    let path = match config_setting {
        Some(setting) if setting.text.contains("://") => {
            return Err(NodeError::ConfigAtUrl(setting.origin.clone()));
        }
        Some(setting) => working_directory.join(&setting.text),
        None => format!("/etc/rancher/{distribution}/config.yaml").into(),
    };
    Ok(config_file::read(root, &root.join(path))?.unwrap_or_default())
}
