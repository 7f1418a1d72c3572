//! What every k3s server and agent needs of its confinement.

use hawser_rig::{Confinement, Daemon};
use serde_json::Value;

pub(crate) const TOKEN: &str = "a-token-for-this-test";

/// Writes `config.yaml`, which both k3s and hawser read. JSON is valid YAML.
pub(crate) fn configure(host: &Confinement, mut config: Value) {
    config["token"] = TOKEN.into();
    config["node-ip"] = host.ip().to_string().into();
    // k3s would replace a resolver on loopback with a public one.
    config["resolv-conf"] = "/etc/resolv.conf".into();
    host.write("/etc/rancher/k3s/config.yaml", &format!("{config:#}\n"));
}

/// Starts `k3s server` or `k3s agent`.
pub(crate) fn start_k3s(host: &Confinement, role: &str) -> Daemon {
    let mut k3s = host.command("k3s");
    k3s.arg(role);
    Daemon::spawn(format!("k3s on {}", host.name()), k3s)
}
