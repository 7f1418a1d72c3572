//! What upstream wrote when it last started, which shows the settings in effect.

use std::path::{Path, PathBuf};

use hawser_health::{Target, text};
use serde::Deserialize;

use super::files::{Problem, Root};
use super::settings::server_url;
use super::{Distribution, PortKind};

/// A file's problem counts only if the decision needs that file.
#[derive(Clone, Debug)]
pub(super) struct Generated {
    /// Where the kubelet's kubeconfig points.
    pub(super) kubelet_server: Result<Option<Target>, Problem>,
    pub(super) supervisor_state: Result<Option<State>, Problem>,
    pub(super) api_state: Result<Option<State>, Problem>,
    /// Files that a real apiserver or etcd has here, and that upstream clears away before it
    /// starts without one.
    pub(super) apiserver_trace: Option<PathBuf>,
    pub(super) etcd_trace: Option<PathBuf>,
}

/// A built-in balancer's state file, of any version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct State {
    pub(super) default: Option<Target>,
    pub(super) addresses: Vec<Target>,
}

impl Generated {
    pub(super) fn read(root: &Root, distribution: Distribution, data_dir: &Path) -> Self {
        let state = |kind| read_state(root, &state_file(distribution, kind, data_dir));
        let trace = |path| Some(data_dir.join(path)).filter(|path| path.exists());
        Self {
            kubelet_server: read_kubeconfig(root, &data_dir.join("agent/kubelet.kubeconfig")),
            supervisor_state: state(PortKind::Supervisor),
            api_state: state(PortKind::Api),
            apiserver_trace: trace("agent/pod-manifests/kube-apiserver.yaml"),
            etcd_trace: trace(match distribution {
                Distribution::Rke2 => "agent/pod-manifests/etcd.yaml",
                Distribution::K3s => "server/db/etcd/member",
            }),
        }
    }
}

pub(super) fn service_name(distribution: Distribution, balancer: PortKind) -> String {
    match balancer {
        PortKind::Api => format!("{distribution}-api-server-agent-load-balancer"),
        PortKind::Supervisor => format!("{distribution}-agent-load-balancer"),
        PortKind::Etcd => format!("{distribution}-etcd-server-load-balancer"),
    }
}

pub(super) fn state_file(
    distribution: Distribution,
    balancer: PortKind,
    data_dir: &Path,
) -> PathBuf {
    let directory = if balancer == PortKind::Etcd { "server/etc" } else { "agent/etc" };
    data_dir.join(directory).join(service_name(distribution, balancer) + ".json")
}

fn read_state(root: &Root, path: &Path) -> Result<Option<State>, Problem> {
    #[derive(Deserialize)]
    struct File {
        #[serde(rename = "ServerURL")]
        url: Option<String>,
        #[serde(rename = "ServerAddresses")]
        addresses: Option<Vec<String>>,
    }
    let Some(text) = root.read(path)? else { return Ok(None) };
    let file: File = serde_json::from_str(&text).map_err(|_| incomplete(path))?;
    Ok(Some(State {
        default: file.url.and_then(|url| server_url(&url).ok()),
        addresses: file.addresses.iter().flatten().filter_map(|text| text.parse().ok()).collect(),
    }))
}

fn read_kubeconfig(root: &Root, path: &Path) -> Result<Option<Target>, Problem> {
    #[derive(Deserialize)]
    struct File {
        clusters: Vec<Named>,
        // Written after the server's URL, so that one cut short is not believed.
        #[serde(rename = "contexts")]
        _contexts: serde::de::IgnoredAny,
    }
    #[derive(Deserialize)]
    struct Named {
        cluster: Cluster,
    }
    #[derive(Deserialize)]
    struct Cluster {
        server: String,
    }
    let Some(text) = root.read(path)? else { return Ok(None) };
    let file = text::yaml::parse::<File>(&text).ok();
    let server = file.and_then(|file| server_url(&file.clusters.first()?.cluster.server).ok());
    server.map(Some).ok_or_else(|| incomplete(path))
}

fn incomplete(path: &Path) -> Problem {
    let path = path.display();
    Problem(format!("{path}: it is incomplete; RKE2 or k3s writes it again when it starts"))
}
