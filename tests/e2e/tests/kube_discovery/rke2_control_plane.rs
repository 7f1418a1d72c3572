//! A control-plane-only server, whose apiserver finds etcd at 127.0.0.1:2379.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::KUBERNETES_SERVICE;
use hawser_rig::kube::{ControlPlane, Etcd, EtcdMember, Kubelet};
use hawser_rig::{Host, Https, Network, WAIT_TIMEOUT, wait_until};

use crate::rke2_node::{Rke2Node, loopback};
use crate::server_lists::{self, List};

const SERVICE: &str = "rke2-etcd-server-load-balancer";
const PORT: u16 = Etcd::CLIENT_PORT;
/// `/readyz` takes 4 s to notice that etcd is gone, and hawser checks its port every 5 s.
const WATCHED_FOR: Duration = Duration::from_secs(12);

/// Returns the local addresses of the connections to etcd's port on loopback.
fn etcd_connections(host: &Host) -> BTreeSet<SocketAddr> {
    let connections = host.connections().into_iter();
    connections.filter(|&(_, remote)| remote == loopback(PORT)).map(|(local, _)| local).collect()
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn the_apiserver_keeps_etcd_when_the_built_in_balancer_exits() {
    let network = Network::new();
    let mut etcd = Etcd::start(
        &[network.host(), network.host(), network.host()],
        Etcd::DEFAULT_ELECTION_TIMEOUT,
    );
    let voters: List = etcd.members.iter().map(EtcdMember::address).collect();
    etcd.add_learner(&network.host());

    let host = network.host();
    let node = Rke2Node::joining(&host, &etcd.members[0].host, "disable-etcd: true");
    node.generate("server/tls/etcd/server-ca.crt", &etcd.ca.pem());
    node.generate_pair("server/tls/etcd/client", &etcd.client);
    let hawser = node.hawser("server", &[PORT]);
    let builtin = node.builtin_balancer(PORT, &Vec::from_iter(voters.clone()));
    server_lists::wait_until_in_use(&hawser, SERVICE, &voters);
    server_lists::wait_until_saved(&node.state_dir(), SERVICE, PORT, &voters);

    let mut plane = ControlPlane::without_servers(network, etcd);
    let server = plane.add_server(host.clone(), loopback(PORT), &[]);
    plane.wait_for_server(server);
    let address = plane.servers[server].address();
    let kubelet = Kubelet::start(&plane, "node", address);
    let mut admin = plane.connect(&plane.admin, address);
    // A connection that appears in both samples is a long-lived one of the apiserver, and not one
    // of hawser's canaries.
    let earlier = etcd_connections(&host);
    thread::sleep(Duration::from_secs(2));
    let lasting = &earlier & &etcd_connections(&host);
    assert!(!lasting.is_empty());

    let exited = Instant::now();
    builtin.kill();
    while exited.elapsed() < WATCHED_FOR {
        for path in [KUBERNETES_SERVICE, "/readyz/etcd"] {
            let reply = admin.get(path).unwrap();
            assert!(reply.is_success(), "{path}: {reply:?}");
        }
        thread::sleep(Duration::from_millis(100));
    }
    kubelet.assert_undisturbed();
    assert!(lasting.is_subset(&etcd_connections(&host)), "a connection to etcd was cut");
    assert_eq!(builtin.accepted(), 0);

    // With the built-in balancer gone, only hawser can move the apiserver off a member that hangs.
    let connection = Https::connect(&host, loopback(PORT), &plane.etcd.tls).unwrap();
    let in_use = &plane.etcd.members[plane.etcd.member_with(connection.server_certificate())];
    in_use.daemon.freeze();
    hawser.wait_for_event("the member to be left", 2 * WAIT_TIMEOUT, |event| {
        event.is_about("evicted", in_use.address())
    });
    let left = Instant::now();
    wait_until("the Lease to be renewed", 2 * WAIT_TIMEOUT, || {
        kubelet.renewals().count_since(left) > 1
    });
    assert_eq!(server_lists::accepted(&hawser, SERVICE), [voters], "the learner is never listed");
    let ports: BTreeSet<_> = hawser.addresses().iter().map(SocketAddr::port).collect();
    assert_eq!(ports, BTreeSet::from([PORT]), "6443 is the apiserver's");
}
