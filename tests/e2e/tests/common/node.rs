//! A stand-in for an RKE2 or k3s node: its files, and a hawser that sees them at their usual paths.

use std::array;
use std::collections::BTreeSet;
use std::net::{Ipv6Addr, SocketAddr};
use std::ops::Deref;
use std::thread;
use std::time::Duration;

use hawser_e2e::{Pki, Session};
use hawser_rig::{Driver, Event, Hawser, Host, Network, WAIT_TIMEOUT, run, wait_until};
use serde_json::json;

use crate::common::node_files::NodeFiles;
use crate::common::server_host::{ServerHost, TOKEN};

/// Long enough for hawser to have read the node's files again.
const TWO_POLLS: Duration = Duration::from_secs(5);

/// One of hawser's IPv4 listen addresses, and the server port that it relays to. hawser listens on
/// the same port of `[::1]` too.
pub(crate) type Route = (&'static str, u16);

pub(crate) const RKE2_AGENT: &[Route] = &[("127.0.0.1:6443", 6443), ("127.0.0.1:6444", 9345)];
pub(crate) const K3S_AGENT: &[Route] = &[("127.0.0.1:6444", 6443)];
pub(crate) const ETCD: &[Route] = &[("127.0.0.1:2379", 2379)];

/// Derefs to its [`NodeFiles`].
pub(crate) struct Node {
    pub(crate) host: Host,
    pub(crate) servers: [ServerHost; 2],
    pub(crate) pki: Pki,
    files: NodeFiles,
}

impl Node {
    /// Makes a node with the distribution installed, no unit enabled, and no configuration.
    pub(crate) fn new(program: &'static str) -> Self {
        let network = Network::new();
        let pki = Pki::default();
        let servers: [_; 2] = array::from_fn(|_| ServerHost::start(network.host(), &pki, program));
        Self { host: network.host(), servers, pki, files: NodeFiles::new(program) }
    }

    /// Returns the first server's URL, as the `server` setting gives it.
    pub(crate) fn server_url(&self) -> String {
        let port = if self.program == "k3s" { 6443 } else { 9345 };
        format!("https://{}", self.servers[0].address(port))
    }

    /// Writes `config.yaml`: the token, then `lines`, in which `JOIN` stands for the `server` line.
    pub(crate) fn configure(&self, lines: &str) {
        let lines = lines.replace("JOIN", &format!("server: {}", self.server_url()));
        let path = format!("/etc/rancher/{}/config.yaml", self.program);
        self.write(&path, &format!("token: {TOKEN}\n{lines}\n"));
    }

    /// Writes the files that RKE2 or k3s leaves after a start: certificates, a kubeconfig for
    /// `kubelet_server`, and the built-in balancer's state files.
    pub(crate) fn write_files_of_earlier_run(&self, kubelet_server: &str) {
        self.write_certificates();
        self.write_kubeconfig(kubelet_server);
        if self.program == "rke2" {
            self.write_state("agent/etc/rke2-api-server-agent", 6443);
            self.write_state("agent/etc/rke2-agent", 9345);
        } else {
            self.write_state("agent/etc/k3s-agent", 6443);
        }
        self.write_state(&format!("server/etc/{}-etcd-server", self.program), 2379);
    }

    pub(crate) fn write_certificates(&self) {
        self.write_certificates_of(&self.pki, &self.pki);
    }

    fn write_state(&self, name: &str, port: u16) {
        let addresses = self.servers.each_ref().map(|server| server.address(port).to_string());
        let state =
            json!({"ServerURL": format!("https://{}", addresses[0]), "ServerAddresses": addresses});
        self.write_data(&format!("{name}-load-balancer.json"), &format!("{state:#}"));
    }

    /// Starts `hawser run --node`, followed by `flags`.
    pub(crate) fn start(&self, flags: &str) -> Hawser {
        let launcher = self.launcher(&self.host, &[]);
        let builder = Hawser::builder(Driver::Uring).launcher(launcher);
        let builder = builder.args(["--state-dir", "/var/lib/hawser", "--node"]);
        let hawser = builder.args(flags.split_whitespace()).spawn();
        hawser.wait_for_event("hawser to start", WAIT_TIMEOUT, |event| event.is("started"));
        hawser
    }

    #[track_caller]
    pub(crate) fn session(&self, listener: &str) -> Session {
        self.host.enter(|| Session::open(listener.parse().unwrap()))
    }

    /// Returns the listening sockets as the kernel reports them.
    pub(crate) fn listening_sockets(&self) -> Vec<SocketAddr> {
        let table = run(self.host.command("ss").args(["--listening", "--tcp", "--numeric", "-H"]));
        table.lines().map(|row| row.split_whitespace().nth(3).unwrap().parse().unwrap()).collect()
    }

    fn listeners(&self) -> BTreeSet<SocketAddr> {
        self.listening_sockets().into_iter().collect()
    }

    /// Waits until exactly these listeners are open, and checks where each leads.
    #[track_caller]
    pub(crate) fn wait_for_routes(&self, routes: &[Route]) {
        let expected = addresses(routes);
        wait_until(&format!("only {expected:?} to listen"), WAIT_TIMEOUT, || {
            self.listeners() == expected
        });
        for &(listener, port) in routes {
            assert_eq!(self.session(listener).backend.port(), port, "through {listener}");
        }
    }

    /// Like [`Node::wait_for_routes`], but also asserts that hawser has never taken another port,
    /// and takes none when it reads the files again.
    #[track_caller]
    pub(crate) fn assert_only_ever(&self, hawser: &Hawser, routes: &[Route]) {
        self.wait_for_routes(routes);
        thread::sleep(TWO_POLLS);
        assert_eq!(hawser.exit_status(), None);
        assert_eq!(self.listeners(), addresses(routes));
        assert_eq!(BTreeSet::from_iter(hawser.addresses()), addresses(routes));
        assert_eq!(hawser.events_named("released").len(), 0);
    }
}

impl Deref for Node {
    type Target = NodeFiles;

    fn deref(&self) -> &NodeFiles {
        &self.files
    }
}

fn addresses(routes: &[Route]) -> BTreeSet<SocketAddr> {
    let mut addresses = BTreeSet::new();
    for (listener, _) in routes {
        let address: SocketAddr = listener.parse().unwrap();
        addresses.extend([address, (Ipv6Addr::LOCALHOST, address.port()).into()]);
    }
    addresses
}

pub(crate) fn is_note(event: &Event, words: &str) -> bool {
    event.is("node") && event.text("reason").contains(words)
}

#[track_caller]
pub(crate) fn wait_for_note(hawser: &Hawser, words: &str) {
    hawser.wait_for_event(&format!("a note with {words:?}"), WAIT_TIMEOUT, |e| is_note(e, words));
}
