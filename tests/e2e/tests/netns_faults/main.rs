//! Network faults between hawser and scripted apiservers, each in a namespace of its own, and
//! running out of descriptors, ports and pipes.

mod boot;
mod failover;
mod false_positives;
mod forgetful_nat;
mod lost_flow;
mod resource_exhaustion;

use std::net::SocketAddr;

use hawser_e2e::{HawserExt, Link, Pki, Role, Server, Session, proxy};
use hawser_rig::{Driver, Hawser, Host, Network};

fn apiserver(pki: &Pki, host: &Host) -> Server {
    let server = host.enter(|| Server::start_at(host.address(6443)));
    pki.secure(server).with_role(Role::Apiserver { watchable: Some("services") })
}

/// A node that runs hawser, and three servers that it has found ready.
struct Cluster {
    hawser: Hawser,
    node: Host,
    hosts: [Host; 3],
    servers: [Server; 3],
    _pki: Pki,
}

impl Cluster {
    fn start(driver: Driver, flags: &str) -> Self {
        Self::start_behind(driver, flags, |_| {})
    }

    fn start_behind(driver: Driver, flags: &str, shape_uplink: impl FnOnce(&Host)) -> Self {
        let network = Network::new();
        let pki = Pki::default();
        let node = network.host();
        let hosts = [network.host(), network.host(), network.host()];
        shape_uplink(&node);
        let servers = hosts.each_ref().map(|host| apiserver(&pki, host));
        let hawser = proxy(driver, &servers, flags).args(pki.flags()).in_host(&node).start();
        hawser.wait_until_ready(&servers);
        Self { hawser, node, hosts, servers, _pki: pki }
    }

    fn session(&self) -> Session {
        self.node.enter(|| Session::open(self.hawser.address()))
    }

    fn link(&self) -> Link {
        self.node.enter(|| Link::open(self.hawser.address()))
    }

    fn backend(&self, address: SocketAddr) -> (&Host, &Server) {
        let mut backends = self.hosts.iter().zip(&self.servers);
        backends.find(|(_, server)| server.address == address).expect("one of our servers")
    }
}
