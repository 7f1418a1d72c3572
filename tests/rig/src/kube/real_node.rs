//! A real kubelet and kube-proxy in a confinement.

use std::fs;

use serde_json::{Value, json};

use super::{Containerd, ControlPlane, User};
use crate::{Confinement, Daemon};

/// The daemons of a Node. They connect to `127.0.0.1:6443`, where the test must put a balancer.
pub struct RealNode {
    pub kubelet: Daemon,
    pub kube_proxy: Daemon,
    _containerd: Containerd,
}

impl RealNode {
    /// The programs that the confinement must have, besides [`Containerd::PROGRAMS`].
    pub const PROGRAMS: [&str; 3] = ["kubelet", "kube-proxy", "nft"];

    /// Starts the daemons of a Node that is named after `host`, and does not wait for it to
    /// register.
    pub fn start(plane: &ControlPlane, host: &Confinement) -> Self {
        let containerd = Containerd::start(host);
        Self {
            kubelet: start_kubelet(plane, host),
            kube_proxy: start_kube_proxy(plane, host),
            _containerd: containerd,
        }
    }

    /// Writes a kubeconfig for `user` and `127.0.0.1:6443` inside `host`.
    pub fn write_kubeconfig(host: &Confinement, path: &str, user: &User) {
        host.write(path, &fs::read_to_string(&user.inline_kubeconfig).expect("read a kubeconfig"));
    }

    /// Returns the settings that any kubelet needs in a confinement. They also make it renew its
    /// Lease every 2 s, where the default is 10 s.
    pub fn kubelet_config() -> Value {
        json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "featureGates": {"KubeletInUserNamespace": true},
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": false,
            "enforceNodeAllocatable": [],
            "failSwapOn": false,
            "localStorageCapacityIsolation": false,
            "makeIPTablesUtilChains": false,
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            // However full the machine's disk is, the pods and their image must stay.
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "nodeLeaseDurationSeconds": 8,
        })
    }
}

fn start_kubelet(plane: &ControlPlane, host: &Confinement) -> Daemon {
    let mut config = RealNode::kubelet_config();
    config["containerRuntimeEndpoint"] = json!(Containerd::ENDPOINT);
    config["staticPodPath"] = json!("/etc/kubernetes/manifests");
    // The apiservers have no client certificate for kubelets.
    config["authentication"] =
        json!({"anonymous": {"enabled": true}, "webhook": {"enabled": false}});
    config["authorization"] = json!({"mode": "AlwaysAllow"});
    host.write("/etc/kubernetes/kubelet.json", &config.to_string());
    RealNode::write_kubeconfig(
        host,
        "/etc/kubernetes/kubelet.kubeconfig",
        &plane.node_user(host.name()),
    );

    let mut kubelet = host.command("kubelet");
    kubelet.arg("--config=/etc/kubernetes/kubelet.json");
    kubelet.arg("--kubeconfig=/etc/kubernetes/kubelet.kubeconfig");
    Daemon::spawn(format!("kubelet {}", host.name()), kubelet)
}

fn start_kube_proxy(plane: &ControlPlane, host: &Confinement) -> Daemon {
    let kubeconfig = "/etc/kubernetes/kube-proxy.kubeconfig";
    let config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig},
        "mode": "nftables",
        // Zero leaves each sysctl alone.
        "conntrack": {
            "maxPerCore": 0,
            "min": 0,
            "tcpEstablishedTimeout": "0s",
            "tcpCloseWaitTimeout": "0s",
        },
    });
    host.write("/etc/kubernetes/kube-proxy.json", &config.to_string());
    RealNode::write_kubeconfig(host, kubeconfig, &plane.user("system:kube-proxy", None));

    let mut kube_proxy = host.command("kube-proxy");
    kube_proxy.arg("--config=/etc/kubernetes/kube-proxy.json");
    Daemon::spawn(format!("kube-proxy {}", host.name()), kube_proxy)
}
