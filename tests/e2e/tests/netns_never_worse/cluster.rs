//! A cluster of scripted servers, which list each other as real ones do.

use std::net::{IpAddr, SocketAddr};

use hawser_e2e::{EtcdCluster, Pki, Server};
use hawser_rig::{Network, Validity};
use serde_json::json;

use crate::common::server_host::ServerHost;

pub(crate) const API_PORT: u16 = 6443;
pub(crate) const ETCD_PORT: u16 = 2379;
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

pub(crate) fn supervisor_port(program: &str) -> u16 {
    if program == "k3s" { API_PORT } else { 9345 }
}

/// What a node is told when it joins a cluster.
#[derive(Default)]
pub(crate) struct ClusterInfo {
    pub(crate) pki: Pki,
    /// etcd has a CA of its own.
    pub(crate) etcd_pki: Pki,
    pub(crate) apiservers: Vec<IpAddr>,
    pub(crate) etcd_members: Vec<IpAddr>,
}

pub(crate) fn at_port(hosts: &[IpAddr], port: u16) -> Vec<SocketAddr> {
    hosts.iter().map(|&ip| SocketAddr::new(ip, port)).collect()
}

impl ClusterInfo {
    /// Makes `server` give the list of apiservers, both as an apiserver and as a supervisor does.
    pub(crate) fn publish(&self, program: &str, server: &Server) {
        let endpoints = Vec::from_iter(self.apiservers.iter().map(|ip| json!({"addresses": [ip]})));
        let slice = json!({
            "metadata": {"name": "kubernetes", "resourceVersion": "1"},
            "endpoints": endpoints,
            "ports": [{"name": "https", "port": API_PORT}],
        });
        server.stream_path(SLICES, &json!({"type": "ADDED", "object": slice}).to_string());
        let list = json!(at_port(&self.apiservers, API_PORT)).to_string();
        server.set_path(&format!("/v1-{program}/apiservers"), 200, &list);
    }
}

pub(crate) struct Cluster {
    pub(crate) info: ClusterInfo,
    pub(crate) servers: Vec<ServerHost>,
    pub(crate) etcd_id: u64,
    program: &'static str,
}

impl Cluster {
    /// Starts three servers, each with an apiserver, a supervisor and an etcd member.
    pub(crate) fn start(network: &Network, program: &'static str) -> Self {
        let mut info = ClusterInfo::default();
        let start = |_| ServerHost::start(network.host(), &info.pki, program);
        let servers: Vec<_> = (0..3).map(start).collect();
        info.apiservers = servers.iter().map(|server| server.host.ip().into()).collect();
        info.etcd_members = info.apiservers.clone();
        let etcd_id = new_etcd_id();
        let members = at_port(&info.etcd_members, ETCD_PORT);
        for server in &servers {
            info.publish(program, &server.apiserver);
            info.publish(program, &server.supervisor);
            let name = server.host.ip().to_string();
            info.etcd_pki.certify(&server.etcd, &name, Validity::current());
            let members = members.clone();
            server.etcd.set_etcd(EtcdCluster { id: etcd_id, members, has_quorum: true });
        }
        Self { info, servers, etcd_id, program }
    }

    pub(crate) fn ip(&self, server: usize) -> IpAddr {
        self.servers[server].host.ip().into()
    }

    pub(crate) fn supervisor(&mut self, server: usize) -> &mut Server {
        let server = &mut self.servers[server];
        if self.program == "k3s" { &mut server.apiserver } else { &mut server.supervisor }
    }

    /// Ends everything on one host, whose ports then refuse connections.
    pub(crate) fn kill(&mut self, server: usize) {
        let server = &mut self.servers[server];
        server.apiserver.kill();
        server.supervisor.kill();
        server.etcd.kill();
    }
}

/// The ID has no leading zero, so it reads the same whether or not a log pads it.
pub(crate) fn new_etcd_id() -> u64 {
    fastrand::u64(1 << 60..)
}
