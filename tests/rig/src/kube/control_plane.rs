//! Three apiservers, etcd and a node, each on a host of its own.

use std::net::SocketAddr;
use std::time::Duration;

use rustls::pki_types::CertificateDer;

use super::{Apiserver, Etcd, User};
use crate::{
    Ca, Daemon, Driver, Hawser, HawserBuilder, Host, Https, Identity, Network, Validity,
    WAIT_TIMEOUT, wait_until,
};

/// A watch that a node may open and that reports no changes. Without `resourceVersion`, it fails on
/// etcd 3.4.
pub const IDLE_WATCH: &str = "/api/v1/namespaces/default/services?watch=true&resourceVersion=0";

pub struct ControlPlane {
    pub servers: Vec<Apiserver>,
    pub etcd: Etcd,
    /// The host on which proxies and their clients run.
    pub node: Host,
    pub network: Network,
    pub ca: Ca,
    pub admin: User,
    token_signer: Identity,
}

impl ControlPlane {
    /// Starts three apiservers that share one etcd member on a separate host.
    pub fn start() -> Self {
        let network = Network::new();
        let hosts = [network.host(), network.host(), network.host()];
        let etcd = Etcd::start(&[network.host()], Etcd::DEFAULT_ELECTION_TIMEOUT);
        Self::on(network, hosts, etcd)
    }

    /// Starts three hosts with an apiserver and an etcd member each. An apiserver uses only the
    /// member on its own host, which has the same index.
    pub fn stacked(election_timeout: Duration) -> Self {
        let network = Network::new();
        let hosts = [network.host(), network.host(), network.host()];
        let etcd = Etcd::start(&hosts, election_timeout);
        Self::on(network, hosts, etcd)
    }

    /// Makes a control plane with no apiserver. [`ControlPlane::add_server`] adds them.
    pub fn without_servers(network: Network, etcd: Etcd) -> Self {
        Self::on(network, [], etcd)
    }

    fn on<const N: usize>(network: Network, hosts: [Host; N], etcd: Etcd) -> Self {
        let ca = Ca::new("kubernetes-ca");
        let admin = User::new(&ca, ca.client("admin", Some("system:masters"), Validity::current()));
        let token_signer = ca.client("service-accounts", None, Validity::current());
        let mut servers = Vec::new();
        for (host, member) in hosts.into_iter().zip(etcd.members.iter().cycle()) {
            servers.push(Apiserver::spawn(host, &ca, &token_signer, &etcd, member.address(), &[]));
        }
        for server in &servers {
            server.wait_until_ready(&admin.tls);
        }
        Self { servers, etcd, node: network.host(), network, ca, admin, token_signer }
    }

    /// Starts one more apiserver, which finds etcd at this address. Returns its index without
    /// waiting for it.
    pub fn add_server(&mut self, host: Host, etcd: SocketAddr, flags: &[&str]) -> usize {
        let server = Apiserver::spawn(host, &self.ca, &self.token_signer, &self.etcd, etcd, flags);
        self.servers.push(server);
        self.servers.len() - 1
    }

    pub fn wait_for_server(&self, server: usize) {
        self.servers[server].wait_until_ready(&self.admin.tls);
    }

    /// A server can be ready some seconds before it is in the list that discovery reads.
    #[track_caller]
    pub fn wait_until_all_listed(&self) {
        let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
        wait_until("every server to be listed", 3 * WAIT_TIMEOUT, || {
            let reply = self.connect(&self.admin, self.servers[0].address()).get(path);
            let is_listed = |body: &str, server: &Apiserver| {
                body.contains(&format!("\"{}\"", server.address().ip()))
            };
            reply.is_ok_and(|reply| self.servers.iter().all(|it| is_listed(&reply.body, it)))
        });
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.servers.iter().map(Apiserver::address).collect()
    }

    /// Returns the index of the server that has this certificate.
    pub fn server_with(&self, certificate: &CertificateDer<'_>) -> usize {
        let server = self.servers.iter().position(|server| server.identity.der() == certificate);
        server.expect("the certificate of an apiserver")
    }

    /// Returns the index of the server that a new connection from the node to `proxy` reaches.
    pub fn server_behind(&self, proxy: SocketAddr) -> usize {
        self.server_with(self.connect(&self.admin, proxy).server_certificate())
    }

    /// Connects from the node.
    #[track_caller]
    pub fn connect(&self, user: &User, address: SocketAddr) -> Https {
        Https::connect(&self.node, address, &user.tls).expect("connect to an apiserver")
    }

    /// Undoes every fault of one server and waits until it is ready.
    pub fn repair(&mut self, server: usize) {
        self.servers[server].repair();
        self.servers[server].wait_until_ready(&self.admin.tls);
    }

    pub fn user(&self, name: &str, group: Option<&str>) -> User {
        User::new(&self.ca, self.ca.client(name, group, Validity::current()))
    }

    /// Returns the identity of the kubelet of the Node `name`.
    pub fn node_user(&self, name: &str) -> User {
        self.user(&format!("system:node:{name}"), Some("system:nodes"))
    }

    /// Returns a builder for a hawser on the node that has every server as a backend and probes as
    /// `user`.
    pub fn hawser(&self, driver: Driver, user: &User) -> HawserBuilder {
        let hawser = Hawser::builder(driver).in_host(&self.node).backends(self.addresses());
        hawser.arg("--kubeconfig").arg(&user.kubeconfig)
    }

    #[track_caller]
    pub fn wait_until_all_ready(&self, hawser: &Hawser) {
        for address in self.addresses() {
            // A standby backend's readiness is probed only about once a minute.
            hawser.wait_for_state(address, "ready", 3 * WAIT_TIMEOUT);
        }
    }

    /// Starts a kube-controller-manager that runs only the node lifecycle controller, and connects
    /// to `server`.
    pub fn node_controller(&self, server: usize, grace_period: Duration) -> Daemon {
        let server = &self.servers[server];
        let mut manager = server.host.command("kube-controller-manager");
        manager.arg("--kubeconfig").arg(&self.admin.kubeconfig);
        manager.args([
            "--controllers=nodelifecycle",
            "--leader-elect=false",
            "--secure-port=0",
            "--v=2",
        ]);
        manager.arg("--node-monitor-period=1s");
        manager.arg(format!("--node-monitor-grace-period={}s", grace_period.as_secs()));
        Daemon::spawn("kube-controller-manager", manager)
    }
}
