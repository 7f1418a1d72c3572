//! One idle node, whose link is metered.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::time::{Instant, SystemTime};

use hawser_rig::kube::{ControlPlane, IDLE_WATCH, User};
use hawser_rig::{Driver, Hawser, HawserBuilder, Host, Https, InFlight, WAIT_TIMEOUT, wait_for};
use serde_json::json;
use tempfile::TempDir;

use super::cluster::{Cluster, RKE2_CONTROLLER};
use super::counters::{self, Counts};
use crate::failover::contender::Contender;
use crate::failover::real_kubelet::KubeletHost;

const LISTEN: &str = "127.0.0.1:6443";
/// This changes no routine probe. It keeps a busy machine from making the servers suspect, which
/// would add probes and handshakes.
const PATIENT: [&str; 2] = ["--failover-after", "20s"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// `--kubeconfig --discover` with a kubelet's identity, and one idle watch as the client.
    Kubeconfig,
    /// `--node rke2`, with the same client.
    Rke2Agent,
    /// As `Kubeconfig`, with a real kubelet and kube-proxy. Their own traffic is counted too.
    RealKubelet,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Kubeconfig => "--kubeconfig",
            Self::Rke2Agent => "RKE2 agent",
            Self::RealKubelet => "With a kubelet's own",
        }
    }
}

pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) contender: Contender,
    hawser: Hawser,
    place: Place,
}

enum Place {
    Namespace { host: Host, _watch: Box<InFlight>, _user: Box<User>, _files: TempDir },
    Confined(Box<KubeletHost>),
}

impl Node {
    pub(super) fn start(cluster: &Cluster, kind: Kind, contender: Contender, name: &str) -> Self {
        let plane = &cluster.plane;
        let flags = &[contender.hawser_flags(), &PATIENT].concat();
        let (hawser, place) = if kind == Kind::RealKubelet {
            let node = KubeletHost::start(plane, name);
            (node.start_hawser(plane, flags), Place::Confined(Box::new(node)))
        } else {
            let host = plane.network.host();
            let user = plane.node_user(name);
            let files = TempDir::with_prefix("hawser-node-").expect("make a directory");
            create_lease(plane, &user, name);
            let builder = Hawser::builder(Driver::Uring).in_host(&host).args(flags);
            let builder = builder.arg("--control").arg(files.path().join("control"));
            let hawser = if kind == Kind::Rke2Agent {
                as_rke2_agent(builder, cluster, &user, &files).spawn()
            } else {
                let builder = builder.backends(plane.addresses()).args(["--listen", LISTEN]);
                builder.args(["--discover", "--kubeconfig"]).arg(&user.kubeconfig).start()
            };
            plane.wait_until_all_ready(&hawser);
            let listener: SocketAddr = LISTEN.parse().expect("an address");
            let watch = wait_for("a watch through hawser", WAIT_TIMEOUT, || {
                Https::connect(&host, listener, &user.tls).ok()?.begin(IDLE_WATCH).ok()
            });
            let place = Place::Namespace {
                host,
                _watch: Box::new(watch),
                _user: Box::new(user),
                _files: files,
            };
            (hawser, place)
        };
        let node = Self { kind, contender, hawser, place };
        counters::start(node.nft());
        node
    }

    pub(super) fn ip(&self) -> Ipv4Addr {
        match &self.place {
            Place::Namespace { host, .. } => host.ip(),
            Place::Confined(node) => node.host.ip(),
        }
    }

    pub(super) fn packets_and_bytes(&self) -> Counts {
        counters::read(self.nft())
    }

    pub(super) fn state_changes_since(&self, time: Instant) -> usize {
        self.hawser.events_named("state").iter().filter(|event| event.at > time).count()
    }

    fn nft(&self) -> Command {
        match &self.place {
            Place::Namespace { host, .. } => host.command("nft"),
            Place::Confined(node) => node.host.command("nft"),
        }
    }
}

/// Makes a Lease with the fields that a kubelet gives it, because its size is most of a probe's.
fn create_lease(plane: &ControlPlane, user: &User, name: &str) {
    let owner = json!({
        "apiVersion": "v1", "kind": "Node", "name": name, "uid": "00000000-0000-4000-8000-000000000000",
    });
    let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    let lease = json!({
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now},
    });
    let path =
        "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases?fieldManager=kubelet";
    let mut connection = plane.connect(user, plane.servers[0].address());
    let reply = connection.request("POST", path, Some(&lease)).expect("create a Lease");
    assert!(reply.is_success(), "{reply:?}");
}

/// Writes the files of an agent that has joined, and adds the flags that point to them.
fn as_rke2_agent(
    builder: HawserBuilder,
    cluster: &Cluster,
    kubelet: &User,
    files: &TempDir,
) -> HawserBuilder {
    let root = files.path();
    fs::create_dir_all(root.join("data/agent")).expect("make a directory");
    let write = |name: &str, text: &str| fs::write(root.join(name), text).expect("write a file");
    write("config.yaml", &format!("server: https://{}\n", cluster.supervisors[0].address));
    write("data/agent/server-ca.crt", &cluster.plane.ca.pem());
    let controller = cluster.plane.user(RKE2_CONTROLLER, None);
    for (name, user) in [("kubelet", kubelet), ("rke2-controller", &controller)] {
        write(&format!("data/agent/client-{name}.crt"), &user.identity.cert_pem);
        write(&format!("data/agent/client-{name}.key"), &user.identity.key_pem);
    }
    builder
        .args(["--node", "rke2", "--role", "agent", "--data-dir"])
        .arg(root.join("data"))
        .arg("--node-config")
        .arg(root.join("config.yaml"))
        .arg("--state-dir")
        .arg(root.join("state"))
}
