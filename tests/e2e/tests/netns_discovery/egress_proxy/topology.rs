//! A node, a gateway that runs the proxy, and two servers that only the gateway may reach.

use std::net::{SocketAddr, TcpStream};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use hawser_e2e::{NameServer, Pki, Server, after_mounts, assert_new_client_is_reset, covering};
use hawser_rig::{Daemon, Hawser, HawserBuilder, Host, Network, run};
use tempfile::TempDir;

use crate::{apiserver, wait_for_named};

const USER: &str = "gatekeeper";
const PASSWORD: &str = "hunter2";
/// `USER` and `PASSWORD` as they appear in a URL, with one character percent-encoded.
pub(super) const LOGIN: &str = "gatekeeper:hunter%32";
pub(super) const PROXY_PORT: u16 = 3128;
/// A name that only the proxy's host can resolve.
pub(super) const INNER_NAME: &str = "api.inner.test";

pub(super) struct Topology {
    pub(super) node: Host,
    pub(super) gateway: Host,
    pub(super) hosts: [Host; 2],
    pub(super) pki: Pki,
    pub(super) scheme: &'static str,
    files: TempDir,
}

/// Runs `test` inside the node, once with each kind of proxy, in parallel.
pub(super) fn with_each_proxy(test: impl Fn(&Topology) + Sync) {
    thread::scope(|scope| {
        scope.spawn(|| with_proxy("socks5", &test));
        with_proxy("http", &test);
    });
}

pub(super) fn with_proxy(scheme: &'static str, test: impl FnOnce(&Topology) + Send) {
    let network = Network::new();
    let node = network.host();
    let gateway = network.host();
    let hosts = [network.host(), network.host()];
    let topology = Topology {
        node,
        gateway,
        hosts,
        pki: Pki::default(),
        scheme,
        files: TempDir::new().unwrap(),
    };
    topology.nft(&format!(
        "add table ip wall
         add chain ip wall out {{ type filter hook output priority 0; }}
         add rule ip wall out oifname eth0 ip daddr != {} counter reject",
        topology.gateway.ip()
    ));
    topology.node.enter(|| test(&topology));
}

impl Topology {
    pub(super) fn start_proxy(&self) -> Daemon {
        let ip = self.gateway.ip();
        let is_http = self.scheme == "http";
        let program = if is_http { "tinyproxy" } else { "microsocks" };
        let hosts = covering("/etc/hosts", &format!("{} {INNER_NAME}", self.hosts[0].ip()));
        let mut command = after_mounts(&self.gateway, &hosts, program);
        if is_http {
            let file = self.files.path().join("tinyproxy.conf");
            let settings = format!("Listen {ip}\nPort {PROXY_PORT}\nBasicAuth {USER} {PASSWORD}\n");
            fs::write(&file, settings + "Timeout 600\nMaxClients 100\n").unwrap();
            command.args(["-d", "-c"]).arg(file);
        } else {
            command.args(format!("-i {ip} -p {PROXY_PORT} -u {USER} -P {PASSWORD}").split(' '));
        }
        let daemon = Daemon::spawn(program, command);
        daemon.wait_until_ready(|| TcpStream::connect(self.proxy_address()).is_ok());
        daemon
    }

    pub(super) fn proxy_address(&self) -> SocketAddr {
        self.gateway.address(PROXY_PORT)
    }

    pub(super) fn url(&self, login: &str) -> String {
        format!("{}://{login}@{}", self.scheme, self.proxy_address())
    }

    pub(super) fn apiservers(&self) -> [Server; 2] {
        self.hosts.each_ref().map(|host| host.enter(|| apiserver(&self.pki, host.address(6443))))
    }

    /// Starts hawser with `variables` as its only `*_PROXY` environment variables.
    pub(super) fn start(&self, builder: HawserBuilder, variables: &[(&str, &str)]) -> Hawser {
        let mut launcher = NameServer::client(&self.node);
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().to_uppercase().contains("_PROXY") {
                launcher.env_remove(name);
            }
        }
        launcher.envs(variables.iter().copied());
        builder.launcher(launcher).start()
    }

    pub(super) fn start_proxied(&self, builder: HawserBuilder) -> Hawser {
        self.start(builder.arg("--egress-proxy"), &[("HTTPS_PROXY", &self.url(LOGIN))])
    }

    pub(super) fn nft(&self, script: &str) -> String {
        run(self.node.command("nft").arg(script))
    }

    pub(super) fn has_tried_direct_egress(&self) -> bool {
        !self.nft("list chain ip wall out").contains("packets 0 ")
    }

    #[track_caller]
    pub(super) fn assert_blames_the_proxy(&self, hawser: &Hawser, words: &str) {
        assert_new_client_is_reset(hawser.address());
        for event in ["dial_failed", "cannot_probe"] {
            let reason = wait_for_named(hawser, event).text("reason").to_owned();
            assert!(reason.contains(&format!("the proxy {} {words}", self.proxy_address())));
        }
    }
}

#[track_caller]
pub(super) fn assert_no_login_in_the_log(hawser: &Hawser) {
    let encoded = BASE64_STANDARD.encode(format!("{USER}:hunter"));
    for event in hawser.events() {
        let secrets = [USER, "hunter", &encoded[..16]];
        assert!(!secrets.iter().any(|secret| event.line.contains(secret)), "{event:?}");
    }
}
