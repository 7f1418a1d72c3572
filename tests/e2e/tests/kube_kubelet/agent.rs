//! A confined RKE2 agent: a real kubelet and kube-proxy on the stand-in of the built-in balancer.

use std::net::SocketAddr;
use std::path::Path;

use hawser_e2e::BuiltinBalancer;
use hawser_rig::kube::{Containerd, RealNode};
use hawser_rig::{Confinement, Driver, Hawser, WAIT_TIMEOUT, hawser_binary, wait_until};

use crate::cluster::{Cluster, SUPERVISOR_PORT};

pub(crate) const BUILTIN_BALANCER: &str = "builtin";
pub(crate) const HAWSER: &str = "hawser";

const API_PORT: u16 = 6443;
const SUPERVISOR_BALANCER_PORT: u16 = 6444;
const AGENT_DIR: &str = "/var/lib/rancher/rke2/agent";

pub(crate) struct Agent {
    _node: RealNode,
    api_balancer: BuiltinBalancer,
    _supervisor_balancer: BuiltinBalancer,
    pub(crate) host: Confinement,
}

impl Agent {
    pub(crate) fn start(cluster: &Cluster, name: &str) -> Self {
        let mut programs = Confinement::programs(&Containerd::PROGRAMS);
        programs.extend(Confinement::programs(&RealNode::PROGRAMS));
        programs.extend(Confinement::programs(&["kubectl"]));
        programs.push((BUILTIN_BALANCER, env!("CARGO_BIN_EXE_builtin_balancer").into()));
        programs.push((HAWSER, hawser_binary().to_owned()));
        let host = Confinement::new(&cluster.plane.network, name, &programs);
        host.shell(&format!("mkdir -p {AGENT_DIR}/etc"));
        let api_balancer =
            start_balancer(&host, "api-server-agent", API_PORT, &cluster.apiservers());
        let supervisor_balancer =
            start_balancer(&host, "agent", SUPERVISOR_BALANCER_PORT, &cluster.supervisors());
        let node = RealNode::start(&cluster.plane, &host);
        Self { _node: node, api_balancer, _supervisor_balancer: supervisor_balancer, host }
    }

    pub(crate) fn name(&self) -> &str {
        self.host.name()
    }

    /// Writes the files that a joined RKE2 agent has, at their usual paths.
    pub(crate) fn write_rke2_files(&self, cluster: &Cluster) {
        let host = &self.host;
        let plane = &cluster.plane;
        let config = format!("server: https://{}\n", cluster.supervisors()[0]);
        host.write("/etc/rancher/rke2/config.yaml", &config);
        host.write(&format!("{AGENT_DIR}/server-ca.crt"), &plane.ca.pem());
        let kubelet = plane.node_user(self.name());
        let controller = plane.user("system:rke2-controller", None);
        for (name, user) in [("kubelet", &kubelet), ("rke2-controller", &controller)] {
            host.write(&format!("{AGENT_DIR}/client-{name}.crt"), &user.identity.cert_pem);
            host.write(&format!("{AGENT_DIR}/client-{name}.key"), &user.identity.key_pem);
        }
        RealNode::write_kubeconfig(host, &format!("{AGENT_DIR}/kubelet.kubeconfig"), &kubelet);
    }

    pub(crate) fn start_hawser(&self) -> Hawser {
        let builder = Hawser::builder(Driver::Uring).launcher(self.host.command(HAWSER));
        builder.args(["--node", "rke2", "--role", "agent"]).spawn()
    }

    /// Makes the built-in balancer use this server, by taking the other off its list for a while.
    pub(crate) fn move_to_server(&self, cluster: &Cluster, server: usize) {
        let servers = cluster.apiservers();
        self.api_balancer.set_servers(&[servers[server]]);
        let audit = cluster.audit(self.name());
        wait_until("the kubelet to use the chosen server", 2 * WAIT_TIMEOUT, || {
            audit.renewed_by(server)
        });
        self.wait_until_carried_by(BUILTIN_BALANCER);
        self.api_balancer.set_servers(&servers);
    }

    /// Waits until the kubelet and kube-proxy are both connected, and only through `balancer`.
    #[track_caller]
    pub(crate) fn wait_until_carried_by(&self, balancer: &str) {
        for client in ["kubelet", "kube-proxy"] {
            // A client whose watches keep failing backs off for up to a minute.
            wait_until(&format!("{client} to use only {balancer}"), 3 * WAIT_TIMEOUT, || {
                self.is_carried_by(client, balancer)
            });
        }
    }

    /// Returns whether the program `client` is connected to the API, and only through `balancer`.
    pub(crate) fn is_carried_by(&self, client: &str, balancer: &str) -> bool {
        let mut connections = self.host.loopback_connections(API_PORT);
        connections.retain(|connection| connection.client == client);
        !connections.is_empty() && connections.iter().all(|c| c.acceptor == balancer)
    }

    /// Returns whether kube-proxy has made rules for this Service.
    pub(crate) fn has_rules_for(&self, service: &str) -> bool {
        self.host.shell("nft list table ip kube-proxy").contains(&format!("default/{service}"))
    }
}

/// The first of `servers` is also the default server.
fn start_balancer(
    host: &Confinement,
    name: &str,
    port: u16,
    servers: &[SocketAddr],
) -> BuiltinBalancer {
    BuiltinBalancer::builder(host.command(BUILTIN_BALANCER), port)
        .default_server(servers[0])
        .servers(servers)
        .state_file(&Path::new(AGENT_DIR).join(format!("etc/rke2-{name}-load-balancer.json")))
        .check_tunnels(SUPERVISOR_PORT)
        .start()
}
