//! The servers that a node joins.

use std::net::SocketAddr;

use hawser_e2e::{Pki, Role, Server};
use hawser_rig::Host;

pub(crate) const TOKEN: &str = "K10aa::server:join-secret";

/// One host's apiserver, supervisor and etcd, on their usual ports.
pub(crate) struct ServerHost {
    pub(crate) host: Host,
    /// On k3s this is the supervisor too.
    pub(crate) apiserver: Server,
    pub(crate) supervisor: Server,
    /// This stand-in speaks etcd's protocol only after [`Server::set_etcd`].
    pub(crate) etcd: Server,
}

impl ServerHost {
    pub(crate) fn start(host: Host, pki: &Pki, program: &'static str) -> Self {
        let start = |port| pki.secure(host.enter(|| Server::start_at(host.address(port))));
        let apiserver = start(6443).with_role(Role::Apiserver { watchable: Some("services") });
        if program == "k3s" {
            apiserver.set_path("/ping", 200, "pong");
            apiserver.set_path("/v1-k3s/readyz", 200, "ok");
        }
        let ca_bundle = pki.ca.pem();
        let authorization = String::new();
        let supervisor =
            start(9345).with_role(Role::Supervisor { program, ca_bundle, authorization });
        Self { etcd: start(2379), host, apiserver, supervisor }
    }

    pub(crate) fn address(&self, port: u16) -> SocketAddr {
        self.host.address(port)
    }
}
