//! A stand-in for an RKE2 or k3s node: its files, and a hawser that sees them at their usual paths.

use std::array;
use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use hawser_e2e::{Pki, Session};
use hawser_rig::{
    Driver, Event, Hawser, Host, Identity, Network, Validity, WAIT_TIMEOUT, hawser_binary, run,
    wait_until,
};
use serde_json::json;
use tempfile::TempDir;

use crate::common::server_host::{ServerHost, TOKEN};

/// Long enough for hawser to have read the node's files again.
const TWO_POLLS: Duration = Duration::from_secs(5);

/// The binary is opened first, because the mounts may hide it.
const WITH_PRIVATE_FILES: &str = r#"exec 9<"$1" && shift &&
    for place in var/lib run etc; do mount --no-mtab --bind "$0/$place" "/$place" || exit; done &&
    exec /proc/self/fd/9 "$@""#;

/// One of hawser's IPv4 listen addresses, and the server port that it relays to. hawser listens on
/// the same port of `[::1]` too.
pub(crate) type Route = (&'static str, u16);

pub(crate) const RKE2_AGENT: &[Route] = &[("127.0.0.1:6443", 6443), ("127.0.0.1:6444", 9345)];
pub(crate) const K3S_AGENT: &[Route] = &[("127.0.0.1:6444", 6443)];
pub(crate) const ETCD: &[Route] = &[("127.0.0.1:2379", 2379)];

pub(crate) struct Node {
    pub(crate) host: Host,
    pub(crate) servers: [ServerHost; 2],
    pub(crate) pki: Pki,
    program: &'static str,
    root: TempDir,
}

impl Node {
    /// Makes a node with the distribution installed, no unit enabled, and no configuration.
    pub(crate) fn new(program: &'static str) -> Self {
        let network = Network::new();
        let pki = Pki::default();
        let servers: [_; 2] = array::from_fn(|_| ServerHost::start(network.host(), &pki, program));
        let root = TempDir::new().unwrap();
        let node = Self { host: network.host(), servers, pki, program, root };
        for directory in ["/run/systemd/units", "/var/lib/hawser"] {
            fs::create_dir_all(node.path(directory)).unwrap();
        }
        node.write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        for role in ["agent", "server"] {
            let unit = format!(
                "[Service]\nEnvironmentFile=-/etc/default/%N\nExecStart=/usr/local/bin/{program} \\\n    {role} \\\n\n"
            );
            node.write(&format!("/etc/systemd/system/{}", node.unit(role)), &unit);
        }
        node
    }

    fn unit(&self, role: &str) -> String {
        match (self.program, role) {
            ("k3s", "server") => "k3s.service".to_owned(),
            (program, role) => format!("{program}-{role}.service"),
        }
    }

    pub(crate) fn enable(&self, role: &str) {
        let wants = self.path("/etc/systemd/system/multi-user.target.wants");
        fs::create_dir_all(&wants).unwrap();
        let unit = self.unit(role);
        symlink(format!("/etc/systemd/system/{unit}"), wants.join(unit)).unwrap();
    }

    pub(crate) fn mark_running(&self, role: &str) {
        let link = format!("/run/systemd/units/invocation:{}", self.unit(role));
        symlink("0123456789abcdef", self.path(&link)).unwrap();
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
        let program = self.program;
        let issue = |user: &str| self.pki.ca.client(user, None, Validity::current());
        let write_pair = |name: &str, identity: &Identity| {
            self.write_data(&format!("{name}.crt"), &identity.cert_pem);
            self.write_data(&format!("{name}.key"), &identity.key_pem);
        };
        self.write_data("agent/server-ca.crt", &self.pki.ca.pem());
        write_pair("agent/client-kubelet", &self.pki.client);
        let controller = issue(&format!("system:{program}-controller"));
        write_pair(&format!("agent/client-{program}-controller"), &controller);
        self.write_data("server/tls/etcd/server-ca.crt", &self.pki.ca.pem());
        write_pair("server/tls/etcd/client", &issue("etcd-client"));
    }

    pub(crate) fn write_kubeconfig(&self, server: &str) {
        let text = format!(
            "apiVersion: v1\nclusters:\n- cluster:\n    server: https://{server}\n  name: local\n\
             contexts:\n- context:\n    cluster: local\n  name: Default\nkind: Config\n"
        );
        self.write_data("agent/kubelet.kubeconfig", &text);
    }

    fn write_state(&self, name: &str, port: u16) {
        let addresses = self.servers.each_ref().map(|server| server.address(port).to_string());
        let state =
            json!({"ServerURL": format!("https://{}", addresses[0]), "ServerAddresses": addresses});
        self.write_data(&format!("{name}-load-balancer.json"), &format!("{state:#}"));
    }

    pub(crate) fn write_data(&self, path: &str, text: &str) {
        self.write(&format!("/var/lib/rancher/{}/{path}", self.program), text);
    }

    /// Replaces the file atomically, so that hawser sees a partial file only when a test writes one
    /// on purpose.
    pub(crate) fn write(&self, path: &str, text: &str) {
        let path = self.path(path);
        let draft = self.path("draft");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, text).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// Returns the real location of the file that hawser sees at `path`.
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path.trim_start_matches('/'))
    }

    /// Starts `hawser run --node`, followed by `flags`.
    pub(crate) fn start(&self, flags: &str) -> Hawser {
        let mut launcher = self.host.command("unshare");
        launcher.args(["--mount", "--propagation=private", "sh", "-c", WITH_PRIVATE_FILES]);
        launcher.arg(self.root.path()).arg(hawser_binary());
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
