//! Three apiservers that audit every request, each with a stand-in for RKE2's supervisor.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::sync::Arc;

use hawser_e2e::{Role, Server};
use hawser_rig::kube::{ControlPlane, Etcd};
use hawser_rig::{Host, Network, Validity, run};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::counters::Counts;

const CATCH_ALL_POLICY: &str =
    r#"{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]}"#;
const SUPERVISOR_PORT: u16 = 9345;
pub(super) const RKE2_CONTROLLER: &str = "system:rke2-controller";

pub(super) struct Cluster {
    pub(super) supervisors: Vec<Server>,
    pub(super) plane: ControlPlane,
}

impl Cluster {
    pub(super) fn start() -> Self {
        let policy = NamedTempFile::new().expect("make a file");
        fs::write(&policy, CATCH_ALL_POLICY).expect("write the audit policy");
        let policy_flag = format!("--audit-policy-file={}", policy.path().display());
        let network = Network::new();
        let etcd = Etcd::start(&[network.host()], Etcd::DEFAULT_ELECTION_TIMEOUT);
        let datastore = etcd.members[0].address();
        let mut plane = ControlPlane::without_servers(network, etcd);
        let mut supervisors = Vec::new();
        for _ in 0..3 {
            let host = plane.network.host();
            supervisors.push(start_supervisor(&plane, &host));
            plane.add_server(host, datastore, &[&policy_flag, "--audit-log-path=-"]);
        }
        for server in 0..plane.servers.len() {
            plane.wait_for_server(server);
        }
        for arguments in [
            "create clusterrole rke2 --verb=get,list,watch --resource=endpoints,endpointslices.discovery.k8s.io",
            &format!("create clusterrolebinding rke2 --clusterrole=rke2 --user={RKE2_CONTROLLER}"),
        ] {
            let mut kubectl = plane.admin.kubectl(&plane.node, plane.servers[0].address());
            run(kubectl.args(arguments.split(' ')));
        }
        Self { supervisors, plane }
    }

    pub(super) fn log_lengths(&self) -> Vec<usize> {
        self.plane.servers.iter().map(|server| server.daemon.log().len()).collect()
    }

    /// Counts the events of hawser's requests after these offsets in the logs, by source address.
    pub(super) fn audit_events_since(&self, offsets: &[usize]) -> BTreeMap<Ipv4Addr, Counts> {
        let mut sources = BTreeMap::<Ipv4Addr, Counts>::new();
        for (server, &offset) in self.plane.servers.iter().zip(offsets) {
            let log = server.daemon.log();
            for line in
                log[offset..].lines().filter(|line| line.contains(r#""userAgent":"hawser/"#))
            {
                // The first and the last line may be incomplete.
                let Ok(event) = serde_json::from_str::<Value>(line) else { continue };
                let source = event["sourceIPs"][0].as_str().and_then(|ip| ip.parse().ok());
                let counts = sources.entry(source.expect("a source address")).or_default();
                counts.items += 1;
                counts.bytes += line.len() as u64 + 1;
            }
        }
        sources
    }
}

fn start_supervisor(plane: &ControlPlane, host: &Host) -> Server {
    let server = host.enter(|| Server::start_at(host.address(SUPERVISOR_PORT)));
    let identity = plane.ca.server(&[&host.ip().to_string()], Validity::current());
    server.set_tls(Arc::new(identity.server_config(Some(&plane.ca))));
    let ca_bundle = plane.ca.pem();
    server.with_role(Role::Supervisor { program: "rke2", ca_bundle, authorization: String::new() })
}
