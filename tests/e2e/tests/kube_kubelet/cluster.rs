//! Two servers for the agents, and a third through which the test and the node controller look on.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hawser_e2e::{Role, Server};
use hawser_rig::kube::{Containerd, ControlPlane, Etcd, LeaseAudit};
use hawser_rig::{Daemon, Host, Network, Validity, WAIT_TIMEOUT, run, wait_until};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

/// The default of Kubernetes is 50 s. This shorter period still exceeds the 26 s that hawser may
/// give a slow server, plus the 7 s for which a kubelet may then back off.
pub(crate) const GRACE_PERIOD: Duration = Duration::from_secs(40);

/// The index of the apiserver that is missing from the `kubernetes` Endpoints. No agent uses it, so
/// it is healthy whichever server hawser chooses and the test then breaks.
const OBSERVER: usize = 2;
pub(crate) const SUPERVISOR_PORT: u16 = 9345;

pub(crate) struct Cluster {
    node_controller: Daemon,
    supervisors: Vec<Server>,
    pub(crate) plane: ControlPlane,
    _audit_policy: NamedTempFile,
}

impl Cluster {
    pub(crate) fn start() -> Self {
        let audit_policy = NamedTempFile::new().unwrap();
        fs::write(&audit_policy, LeaseAudit::POLICY).unwrap();
        let policy_flag = format!("--audit-policy-file={}", audit_policy.path().display());
        let flags =
            [&policy_flag, "--audit-log-path=-", "--kubelet-preferred-address-types=InternalIP"];

        let network = Network::new();
        let etcd = Etcd::start(&[network.host()], Etcd::DEFAULT_ELECTION_TIMEOUT);
        let etcd_address = etcd.members[0].address();
        let mut plane = ControlPlane::without_servers(network, etcd);
        let mut supervisors = Vec::new();
        for _ in 0..OBSERVER {
            let host = plane.network.host();
            supervisors.push(start_supervisor(&plane, &host));
            plane.add_server(host, etcd_address, &flags);
        }
        plane.add_server(plane.network.host(), etcd_address, &["--endpoint-reconciler-type=none"]);
        for server in 0..=OBSERVER {
            plane.wait_for_server(server);
        }

        let node_controller = plane.node_controller(OBSERVER, GRACE_PERIOD);
        let cluster = Self { node_controller, supervisors, plane, _audit_policy: audit_policy };
        cluster.kubectl("create serviceaccount default");
        cluster.kubectl("create clusterrole rke2 --verb=get,list,watch --resource=endpoints");
        cluster.kubectl(
            "create clusterrolebinding rke2 --clusterrole=rke2 --user=system:rke2-controller",
        );
        cluster
    }

    /// Returns the addresses of the apiservers that the agents use.
    pub(crate) fn apiservers(&self) -> Vec<SocketAddr> {
        self.plane.addresses()[..OBSERVER].to_vec()
    }

    pub(crate) fn supervisors(&self) -> Vec<SocketAddr> {
        self.supervisors.iter().map(|supervisor| supervisor.address).collect()
    }

    pub(crate) fn audit<'a>(&'a self, node: &'a str) -> LeaseAudit<'a> {
        LeaseAudit::begin(node, self.plane.servers[..OBSERVER].iter().map(|server| &server.daemon))
    }

    /// Waits until the Node is Ready and the node controller watches it.
    pub(crate) fn wait_until_ready(&self, node: &str) {
        wait_until(&format!("{node} to be Ready"), 3 * WAIT_TIMEOUT, || {
            self.ready_since(node).is_some()
        });
        self.node_controller.wait_until_ready(|| {
            let log = self.node_controller.log();
            log.lines().any(|line| line.contains("observed a new Node") && line.contains(node))
        });
    }

    /// Returns the time at which the Node last turned Ready, or `None` if it is not Ready.
    pub(crate) fn ready_since(&self, node: &str) -> Option<String> {
        let node = self.get(&format!("/api/v1/nodes/{node}"))?;
        let conditions = node["status"]["conditions"].as_array()?;
        let ready = conditions.iter().find(|c| c["type"] == "Ready" && c["status"] == "True")?;
        Some(ready["lastTransitionTime"].as_str().expect("a time").to_owned())
    }

    pub(crate) fn create_pod(&self, name: &str, node: &str) {
        let spec = json!({
            "nodeName": node,
            "hostNetwork": true,
            "automountServiceAccountToken": false,
            "containers": [{"name": name, "image": Containerd::IMAGE, "imagePullPolicy": "Never"}],
        });
        self.create("pods", &json!({"metadata": {"name": name}, "spec": spec}));
    }

    pub(crate) fn wait_until_running(&self, pod: &str) {
        wait_until("the pod to run", 2 * WAIT_TIMEOUT, || {
            let pod = self.get(&format!("/api/v1/namespaces/default/pods/{pod}"));
            pod.expect("the pod")["status"]["phase"] == "Running"
        });
    }

    pub(crate) fn create_service(&self, name: &str) {
        let spec = json!({"ports": [{"port": 80}]});
        self.create("services", &json!({"metadata": {"name": name}, "spec": spec}));
    }

    fn create(&self, resource: &str, object: &Value) {
        let path = format!("/api/v1/namespaces/default/{resource}");
        let mut connection = self.plane.connect(&self.plane.admin, self.observer());
        let reply = connection.request("POST", &path, Some(object)).unwrap();
        assert!(reply.is_success(), "{reply:?}");
    }

    /// Returns `None` if there is no such object.
    fn get(&self, path: &str) -> Option<Value> {
        let reply = self.plane.connect(&self.plane.admin, self.observer()).get(path).unwrap();
        if reply.status == 404 { None } else { Some(reply.json()) }
    }

    fn kubectl(&self, arguments: &str) {
        run(self.plane.admin.kubectl(&self.plane.node, self.observer()).args(arguments.split(' ')));
    }

    fn observer(&self) -> SocketAddr {
        self.plane.servers[OBSERVER].address()
    }
}

fn start_supervisor(plane: &ControlPlane, host: &Host) -> Server {
    let server = host.enter(|| Server::start_at(host.address(SUPERVISOR_PORT)));
    let identity = plane.ca.server(&[&host.ip().to_string(), "127.0.0.1"], Validity::current());
    server.set_tls(Arc::new(identity.server_config(Some(&plane.ca))));
    server.with_role(Role::Supervisor {
        program: "rke2",
        ca_bundle: plane.ca.pem(),
        authorization: "Basic bm9kZTp0b2tlbg==".to_owned(),
    })
}
