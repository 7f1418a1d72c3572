//! Three confined k3s servers with embedded etcd.

use std::net::SocketAddr;

use hawser_rig::kube::{Etcd, Fault, LeaseAudit};
use hawser_rig::{Confinement, Daemon, Network, WAIT_TIMEOUT, wait_until};
use serde_json::{Value, json};

use crate::admin::Admin;
use crate::host::{configure, start_k3s};

const PORT: u16 = 6443;
const AUDIT_POLICY: &str = "/etc/rancher/k3s/audit.json";

pub(crate) struct Servers {
    servers: Vec<Server>,
    admin: Admin,
}

struct Server {
    k3s: Daemon,
    host: Confinement,
}

impl Servers {
    pub(crate) const COUNT: usize = 3;

    /// Starts the first server.
    pub(crate) fn start(network: &Network) -> Self {
        let first = Server::start(network, 0, None);
        print!("{}", first.host.shell("k3s --version"));
        let admin = Admin::new(&first.host, network.host());
        first.wait_until_ready(&admin);
        Self { servers: vec![first], admin }
    }

    /// Starts the other servers one after another, because etcd takes one new member at a time.
    pub(crate) fn add_the_others(&mut self, network: &Network) {
        for index in 1..Self::COUNT {
            let server = Server::start(network, index, Some(self.join_url()));
            server.wait_until_ready(&self.admin);
            self.servers.push(server);
        }
    }

    pub(crate) fn join_url(&self) -> String {
        format!("https://{}", self.servers[0].host.address(PORT))
    }

    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.servers.iter().map(|server| server.host.address(PORT)).collect()
    }

    pub(crate) fn audit<'a>(&'a self, node: &'a str) -> LeaseAudit<'a> {
        LeaseAudit::begin(node, self.servers.iter().map(|server| &server.k3s))
    }

    /// Returns the time at which the Node last turned Ready, or `None` if it is not Ready or no
    /// server answers.
    pub(crate) fn ready_since(&self, node: &str) -> Option<String> {
        let path = format!("/api/v1/nodes/{node}");
        let node = self.addresses().into_iter().find_map(|server| self.admin.get(server, &path))?;
        let node: Value = serde_json::from_str(&node).unwrap();
        let conditions = node["status"]["conditions"].as_array()?;
        let ready = conditions.iter().find(|c| c["type"] == "Ready" && c["status"] == "True")?;
        Some(ready["lastTransitionTime"].as_str().expect("a time").to_owned())
    }

    pub(crate) fn inject(&self, server: usize, fault: Fault) {
        let Server { k3s, host } = &self.servers[server];
        match fault {
            Fault::Crash => k3s.kill(),
            Fault::Freeze => Confinement::freeze(k3s),
            Fault::PowerOff => host.power_off(),
            // The apiserver uses only its own member, so that member is cut off from the others.
            Fault::LostEtcd => {
                let port = Etcd::PEER_PORT;
                host.shell(&format!(
                    "nft 'add table inet faults
                     add chain inet faults peers {{ type filter hook input priority 0; }}
                     add rule inet faults peers tcp dport {port} drop
                     add rule inet faults peers tcp sport {port} drop'"
                ));
            }
        }
    }

    /// Undoes any fault. It first kills k3s, whose controllers would otherwise act on stale data or
    /// exit later over a lost leader election.
    pub(crate) fn reboot(&mut self, server: usize) {
        let server = &mut self.servers[server];
        server.k3s.kill();
        wait_until("k3s to stop listening", WAIT_TIMEOUT, || {
            server.host.shell("ss --no-header --listening --tcp").is_empty()
        });
        server.host.shell("nft flush ruleset");
        server.host.power_on();
        server.k3s = start_k3s(&server.host, "server");
        server.wait_until_ready(&self.admin);
    }
}

impl Server {
    /// Starts a new cluster unless `join_url` names one. Returns once k3s has its certificates.
    fn start(network: &Network, index: usize, join_url: Option<String>) -> Self {
        let programs = Confinement::programs(&["k3s", "nft"]);
        let host = Confinement::new(network, &format!("server-{index}"), &programs);
        let mut config = common_config();
        match join_url {
            Some(url) => config["server"] = url.into(),
            None => config["cluster-init"] = true.into(),
        }
        configure(&host, config);
        host.write(AUDIT_POLICY, LeaseAudit::POLICY);
        let k3s = start_k3s(&host, "server");
        k3s.wait_until_ready(|| k3s.log().contains("is up and running"));
        Self { k3s, host }
    }

    fn wait_until_ready(&self, admin: &Admin) {
        let paths = ["/readyz", "/api/v1/namespaces/default/services/kubernetes"];
        self.k3s.wait_until_ready(|| {
            paths.iter().all(|path| admin.get(self.host.address(PORT), path).is_some())
        });
    }
}

/// Turns off all that needs an image, a pod network or iptables. Releases from 1.22 to 1.36 have
/// each of these keys.
fn common_config() -> Value {
    json!({
        "disable-agent": true,
        "disable": ["coredns", "local-storage", "metrics-server", "servicelb", "traefik"],
        "disable-cloud-controller": true,
        "disable-helm-controller": true,
        "disable-kube-proxy": true,
        "disable-network-policy": true,
        "disable-scheduler": true,
        "flannel-backend": "none",
        // Without an election, a node controller is at work whichever server fails.
        "kube-controller-manager-arg": ["controllers=nodelifecycle", "leader-elect=false"],
        "kube-apiserver-arg": [format!("audit-policy-file={AUDIT_POLICY}"), "audit-log-path=-"],
    })
}
