//! The files that RKE2 or k3s wrote when it last started, which show the settings in effect.

use std::path::{Path, PathBuf};

use hawser_health::builtin_lb::StateFile;
use hawser_health::kubeconfig_server;
use hawser_net::Target;

use super::error::NodeError;
use super::files::read_hint;
use super::flags::parse_server_url;
use super::node_port::PortKind;
use super::options::Distribution;
use super::origin::Origin;

/// These files are only hints, so reading them never fails a survey. `None` means that a file is
/// absent.
#[derive(Clone, Debug)]
pub(super) struct RuntimeFiles {
    /// The server in the kubelet's kubeconfig. The error matters only if no setting gives the port.
    pub(super) kubelet_server: Result<Option<Target>, NodeError>,
    pub(super) supervisor_lb: Option<BuiltinLbState>,
    pub(super) api_lb: Option<BuiltinLbState>,
    /// A file that shows that a real apiserver may run on this node. RKE2 or k3s removes it before
    /// it starts without one.
    pub(super) apiserver_marker: Option<PathBuf>,
    /// The same for etcd.
    pub(super) etcd_marker: Option<PathBuf>,
}

/// What a built-in balancer's state file says. A damaged or unreadable one names no server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct BuiltinLbState {
    pub(super) default_server: Option<Target>,
    pub(super) servers: Vec<Target>,
}

impl RuntimeFiles {
    pub(super) fn read(distribution: Distribution, data_dir: &Path) -> Self {
        let state = |kind| read_state(&builtin_lb_state_file(distribution, kind, data_dir));
        let if_exists = |path| Some(data_dir.join(path)).filter(|path| path.exists());
        Self {
            kubelet_server: read_kubeconfig(&data_dir.join("agent/kubelet.kubeconfig")),
            supervisor_lb: state(PortKind::Supervisor),
            api_lb: state(PortKind::Api),
            apiserver_marker: if_exists("agent/pod-manifests/kube-apiserver.yaml"),
            etcd_marker: if_exists(match distribution {
                Distribution::Rke2 => "agent/pod-manifests/etcd.yaml",
                Distribution::K3s => "server/db/etcd/member",
            }),
        }
    }
}

impl BuiltinLbState {
    /// Returns the lowest port among the servers that the balancer discovered.
    pub(super) fn discovered_port(&self) -> Option<u16> {
        let is_discovered = |server: &&Target| Some(*server) != self.default_server.as_ref();
        self.servers.iter().filter(is_discovered).map(Target::port).min()
    }
}

pub(super) fn builtin_lb_name(distribution: Distribution, kind: PortKind) -> String {
    match kind {
        PortKind::Api => format!("{distribution}-api-server-agent-load-balancer"),
        PortKind::Supervisor => format!("{distribution}-agent-load-balancer"),
        PortKind::Etcd => format!("{distribution}-etcd-server-load-balancer"),
    }
}

pub(super) fn builtin_lb_state_file(
    distribution: Distribution,
    kind: PortKind,
    data_dir: &Path,
) -> PathBuf {
    let directory = if kind == PortKind::Etcd { "server/etc" } else { "agent/etc" };
    data_dir.join(directory).join(builtin_lb_name(distribution, kind) + ".json")
}

fn read_state(path: &Path) -> Option<BuiltinLbState> {
    let file = match read_hint(path) {
        Ok(None) => return None,
        Ok(Some(text)) => StateFile::parse(&text),
        Err(_) => None,
    };
    let Some(file) = file else { return Some(BuiltinLbState::default()) };
    Some(BuiltinLbState {
        default_server: file.server_url().and_then(|url| parse_server_url(url).ok()),
        servers: file.servers().unwrap_or_default(),
    })
}

fn read_kubeconfig(path: &Path) -> Result<Option<Target>, NodeError> {
    let Some(text) = read_hint(path)? else { return Ok(None) };
    let url = kubeconfig_server(&text).ok_or_else(|| incomplete(path))?;
    let server = parse_server_url(&url).map_err(|_| incomplete(path))?;
    Ok(Some(server))
}

fn incomplete(path: &Path) -> NodeError {
    NodeError::Incomplete(Origin::File(path.to_owned()))
}
