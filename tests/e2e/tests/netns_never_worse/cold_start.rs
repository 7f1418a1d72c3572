//! A split cluster starts cold: three etcd-only servers and a control-plane-only one, whose `server`
//! is the first etcd node, as Rancher sets it.
//!
//! Here the nodes are each other's servers, so twins cannot share them. The whole cluster is run
//! with hawser and without, and in both runs every request must succeed at its first attempt.

use std::net::{IpAddr, SocketAddr};

use hawser_e2e::{EtcdCluster, Probes, Server};
use hawser_rig::{Network, WAIT_TIMEOUT, wait_until};

use crate::client::{Attempt, Client, LOOPBACKS};
use crate::cluster::{API_PORT, ClusterInfo, ETCD_PORT, at_port, new_etcd_id, supervisor_port};
use crate::common::server_host::ServerHost;
use crate::node::{Node, Role, SUPERVISOR_LB_PORT};
use crate::parallel::each;

/// Nodes 0 to 2 are the etcd nodes.
const CONTROL_PLANE: usize = 3;
const QUORUM: usize = 2;

struct SplitCluster {
    program: &'static str,
    has_hawser: bool,
    info: ClusterInfo,
    etcd_id: u64,
    nodes: Vec<Node>,
    /// The etcd members that run, each with the index of its node.
    members: Vec<(usize, Server)>,
    control_plane: Option<ServerHost>,
}

impl SplitCluster {
    /// Makes a cluster that has run before and is now stopped.
    fn stopped(program: &'static str, has_hawser: bool) -> Self {
        let network = Network::new();
        let roles = [Role::EtcdOnly, Role::EtcdOnly, Role::EtcdOnly, Role::ControlPlaneOnly];
        let mut nodes = Vec::from(roles.map(|role| Node::new(network.host(), (program, role))));
        let ips: Vec<IpAddr> = nodes.iter().map(|node| node.host.ip().into()).collect();
        let info = ClusterInfo {
            apiservers: vec![ips[CONTROL_PLANE]],
            etcd_members: ips[..CONTROL_PLANE].to_vec(),
            ..ClusterInfo::default()
        };
        let first = ips[0].to_string();
        for (index, node) in nodes.iter_mut().enumerate() {
            node.install((index > 0).then_some(&first));
            node.start_service(&info);
            if node.is_bootstrapping {
                node.finish_bootstrap(&info);
                node.discover(&info.apiservers);
            }
            node.stop_service();
        }
        let etcd_id = new_etcd_id();
        Self { program, has_hawser, info, etcd_id, nodes, members: Vec::new(), control_plane: None }
    }

    fn boot(&mut self, index: usize) {
        if self.has_hawser {
            self.nodes[index].start_hawser();
        }
        if index == CONTROL_PLANE {
            self.start_control_plane();
        } else {
            self.bootstrap_etcd_node(index);
            self.start_member(index);
        }
        if self.control_plane.is_some() && !self.members.is_empty() {
            self.assert_control_plane_reaches_etcd();
        }
        if self.control_plane.is_some() && self.members.len() >= QUORUM {
            self.set_control_plane_probes(Probes::Answer);
            for &(index, _) in &self.members {
                self.nodes[index].discover(&self.info.apiservers);
                self.assert_reaches_control_plane(index);
            }
        }
    }

    /// The other servers may be waiting for this node's etcd, which needs the certificates first.
    fn bootstrap_etcd_node(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        node.start_service(&self.info);
        let own = SocketAddr::new(LOOPBACKS[0], supervisor_port(self.program));
        for attempt in requests(node, SUPERVISOR_LB_PORT) {
            assert_eq!(attempt.server, Some(own), "node {index}'s certificates: {attempt:?}");
        }
        node.finish_bootstrap(&self.info);
    }

    fn start_member(&mut self, index: usize) {
        let host = &self.nodes[index].host;
        let member = host.enter(|| Server::start_at(host.address(ETCD_PORT)));
        self.members.push((index, self.info.etcd_pki.secure(member)));
        for (_, member) in &self.members {
            member.set_etcd(EtcdCluster {
                id: self.etcd_id,
                members: at_port(&self.info.etcd_members, ETCD_PORT),
                has_quorum: self.members.len() >= QUORUM,
            });
        }
    }

    /// Its supervisor listens at once, and answers 503 until etcd has a quorum.
    fn start_control_plane(&mut self) {
        let node = &mut self.nodes[CONTROL_PLANE];
        let ServerHost { host, apiserver, supervisor, mut etcd } =
            ServerHost::start(node.host.clone(), &self.info.pki, self.program);
        etcd.kill();
        self.info.publish(self.program, &apiserver);
        self.info.publish(self.program, &supervisor);
        node.start_service(&self.info);
        self.control_plane = Some(ServerHost { host, apiserver, supervisor, etcd });
        self.set_control_plane_probes(Probes::Fail(503));
    }

    fn set_control_plane_probes(&self, probes: Probes) {
        let servers = self.control_plane.as_ref().expect("the control plane runs");
        servers.apiserver.set_probes(probes);
        servers.supervisor.set_probes(probes);
    }

    fn assert_control_plane_reaches_etcd(&self) {
        for attempt in requests(&self.nodes[CONTROL_PLANE], ETCD_PORT) {
            let is_it = |(_, member): &(usize, Server)| attempt.server == Some(member.address);
            assert!(self.members.iter().any(is_it), "the apiserver's etcd: {attempt:?}");
        }
    }

    /// The host that `server` names has no apiserver, so it must not get these requests.
    fn assert_reaches_control_plane(&self, index: usize) {
        let node = &self.nodes[index];
        for port in node.ports() {
            let to = if port == API_PORT { API_PORT } else { supervisor_port(self.program) };
            let expected = self.nodes[CONTROL_PLANE].host.address(to);
            for attempt in requests(node, port) {
                assert_eq!(attempt.server, Some(expected), "node {index}, {port}: {attempt:?}");
            }
        }
    }

    fn wait_until_hawser_has_its_ports(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            for port in node.ports().into_iter().filter(|&port| node.should_protect(port)) {
                wait_until(&format!("hawser to take {port} on node {index}"), WAIT_TIMEOUT, || {
                    let attempts = requests(node, port);
                    assert!(attempts.iter().all(|it| it.error.is_none()), "{attempts:?}");
                    attempts.iter().all(|attempt| !attempt.is_through_builtin)
                });
            }
        }
    }
}

/// Makes one request through each loopback address.
fn requests(node: &Node, port: u16) -> [Attempt; 2] {
    LOOPBACKS.map(|ip| Client::new(SocketAddr::new(ip, port), false).request(node, WAIT_TIMEOUT))
}

fn start_cold(program: &'static str, order: [usize; 4], has_hawser: bool) {
    let mut cluster = SplitCluster::stopped(program, has_hawser);
    for index in order {
        cluster.boot(index);
    }
    if has_hawser {
        cluster.wait_until_hawser_has_its_ports();
    }
    cluster.assert_control_plane_reaches_etcd();
    // By now hawser can find a ready supervisor elsewhere, and a restart must still not use it.
    for index in 0..CONTROL_PLANE {
        cluster.assert_reaches_control_plane(index);
        cluster.nodes[index].stop_service();
        cluster.bootstrap_etcd_node(index);
    }
}

/// The second and third etcd nodes are alike, so only the orders with the second first are needed.
fn orders() -> Vec<[usize; 4]> {
    let mut orders = Vec::new();
    for first_etcd_at in 0..3 {
        for control_plane_at in 0..4 {
            let mut order = vec![1, 2];
            order.insert(first_etcd_at, 0);
            order.insert(control_plane_at, CONTROL_PLANE);
            orders.push(order.try_into().unwrap());
        }
    }
    orders
}

fn start_in_every_order(program: &'static str) {
    // More clusters at once would take the CPU from other tests.
    for orders in orders().chunks(4) {
        each(orders, |&order| {
            start_cold(program, order, false);
            start_cold(program, order, true);
        });
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn every_rke2_etcd_node_gets_its_certificates_from_its_own_supervisor() {
    start_in_every_order("rke2");
}

#[test]
#[ignore = "needs root, ip and nft"]
fn every_k3s_etcd_node_gets_its_certificates_from_its_own_supervisor() {
    start_in_every_order("k3s");
}
