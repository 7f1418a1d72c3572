//! The machine as a k3s agent, with stand-ins for k3s and its servers.

use std::net::SocketAddr;
use std::thread;

use hawser_e2e::{Pki, Role, Server};
use hawser_rig::{WAIT_TIMEOUT, command, wait_for};
use serde_json::{Value, json};

use crate::{assert_disposable, sh, write};

pub(crate) const SERVERS: [&str; 2] = ["10.9.0.1:6443", "10.9.0.2:6443"];

pub(crate) struct Node {
    pub(crate) listener: SocketAddr,
    pub(crate) servers: [Server; 2],
}

impl Node {
    /// Sets the machine up with k3s enabled but not yet started.
    pub(crate) fn new() -> Self {
        assert_disposable();
        let pki = Pki::default();
        let listener = "127.0.0.1:6444".parse().unwrap();
        let servers = SERVERS.map(|address| {
            let address: SocketAddr = address.parse().unwrap();
            sh(&format!("ip address replace {}/32 dev lo", address.ip()));
            let server = pki.secure(Server::start_at(address));
            server.set_path("/ping", 200, "pong");
            server.set_path("/v1-k3s/readyz", 200, "ok");
            server.set_path("/v1-k3s/apiservers", 200, &json!(SERVERS).to_string());
            server.with_role(Role::Apiserver { watchable: Some("services") })
        });
        write("/etc/rancher/k3s/config.yaml", &format!("server: https://{}\n", SERVERS[0]));
        let agent = |name, text: &str| write(&format!("/var/lib/rancher/k3s/agent/{name}"), text);
        agent("server-ca.crt", &pki.ca.pem());
        agent("client-kubelet.crt", &pki.client.cert_pem);
        agent("client-kubelet.key", &pki.client.key_pem);
        let balancer = format!("exec /payload/builtin_balancer {listener} {}", SERVERS[0]);
        write("/usr/local/bin/k3s", &format!("#!/bin/sh\n{balancer}\n"));
        write(
            "/etc/systemd/system/k3s-agent.service",
            "[Service]\nExecStart=/usr/local/bin/k3s agent\n[Install]\nWantedBy=multi-user.target\n",
        );
        sh("chmod -R go= /etc/rancher /var/lib/rancher; chmod +x /usr/local/bin/k3s
            systemctl enable k3s-agent");
        Self { listener, servers }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", sh("journalctl --no-pager --lines 40 --unit hawser"));
        }
        sh("systemctl stop k3s-agent hawser || true; systemctl reset-failed
            dpkg --purge hawser; rpm --erase hawser || true
            rm -rf /usr/local/bin/hawser /usr/local/lib/systemd /etc/hawser /var/lib/hawser
            systemctl disable hawser || true
            rm -rf /etc/systemd/system/hawser.service /opt/hawser /var/cache/hawser
            rm -rf /run/systemd/system/hawser.service.d /var/lib/private/hawser");
    }
}

/// Waits until the only running hawser listens and has two ready servers, and returns its status.
#[track_caller]
pub(crate) fn wait_until_serving(binary: &str) -> Value {
    wait_for("hawser to serve", 3 * WAIT_TIMEOUT, || {
        let output = command(binary).args(["status", "--json"]).output().unwrap();
        let status: Value = serde_json::from_slice(&output.stdout).ok()?;
        let service = &status["services"][0];
        let ready = service["backends"].as_array()?.iter().filter(|it| it["state"] == "ready");
        (ready.count() == 2 && service["ports"][0]["listening"] == true).then_some(status)
    })
}
