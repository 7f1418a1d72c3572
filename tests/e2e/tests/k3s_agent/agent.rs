//! A confined k3s agent, with hawser installed before its first start.

use hawser_rig::kube::{Containerd, RealNode};
use hawser_rig::{
    Confinement, Daemon, Driver, Hawser, Network, Process, WAIT_TIMEOUT, hawser_binary, wait_until,
};
use serde_json::json;

use crate::host::{configure, start_k3s};
use crate::servers::Servers;

pub(crate) const NODE: &str = "worker";

const BALANCER_PORT: u16 = 6444;
const KUBELET_CONFIG: &str = "/etc/rancher/k3s/kubelet.json";

/// k3s refuses to start without these controllers, although its kubelet is told to use no cgroups.
/// Few machines pass them all down to a test, so a file that lists them covers the real list. The
/// cgroups stay read-only.
const LIST_CGROUP_CONTROLLERS: &str = "
    echo cpuset cpu memory pids >/run/cgroup.controllers
    mount --no-mtab --bind -o ro /run/cgroup.controllers /sys/fs/cgroup/cgroup.controllers
";

/// The kubelet accepts only the real list. Its configuration is read after k3s's checks and before
/// its own, so that file is a FIFO, and the real list is restored while the reader waits on it.
const SEND_KUBELET_CONFIG: &str = r#"
    exec >"$0"
    umount --no-mtab --lazy /sys/fs/cgroup/cgroup.controllers
    printf %s "$1"
"#;

pub(crate) struct Agent {
    pub(crate) hawser: Hawser,
    k3s: Daemon,
    _containerd: Containerd,
    host: Confinement,
}

impl Agent {
    /// Starts hawser and then k3s, and returns once the Node is Ready.
    pub(crate) fn join(network: &Network, servers: &Servers) -> Self {
        let mut programs = Confinement::programs(&Containerd::PROGRAMS);
        programs.extend(Confinement::programs(&["k3s"]));
        programs.push(("hawser", hawser_binary().to_owned()));
        let host = Confinement::new(network, NODE, &programs);
        host.shell(LIST_CGROUP_CONTROLLERS);
        // The containerd of k3s is not used, because each release configures it differently.
        let containerd = Containerd::start(&host);
        let config = json!({
            "server": servers.join_url(),
            "container-runtime-endpoint": Containerd::ENDPOINT,
            "kubelet-arg": [format!("config={KUBELET_CONFIG}")],
        });
        configure(&host, config);

        let builder = Hawser::builder(Driver::Uring).launcher(host.command("hawser"));
        let hawser = builder.args(["--node", "k3s", "--role", "agent"]).spawn();
        hawser.wait_for_event("hawser to listen", WAIT_TIMEOUT, |event| event.is("listening"));

        host.shell(&format!("mkfifo {KUBELET_CONFIG}"));
        let mut sender = host.command("sh");
        sender.args(["-ec", SEND_KUBELET_CONFIG, KUBELET_CONFIG]);
        sender.arg(RealNode::kubelet_config().to_string());
        let sender = Process::spawn(sender);
        let k3s = start_k3s(&host, "agent");
        k3s.wait_until_ready(|| sender.exit_status().is_some());
        assert!(sender.wait_for_exit(WAIT_TIMEOUT).success());
        k3s.wait_until_ready(|| servers.ready_since(NODE).is_some());
        Self { hawser, k3s, _containerd: containerd, host }
    }

    /// Waits until hawser finds every server ready, and carries all of the agent's connections.
    #[track_caller]
    pub(crate) fn wait_until_protected(&self, servers: &Servers) {
        for address in servers.addresses() {
            // A standby backend's readiness is probed only about once a minute.
            self.hawser.wait_for_state(address, "ready", 4 * WAIT_TIMEOUT);
        }
        wait_until("hawser to carry every connection", 3 * WAIT_TIMEOUT, || {
            assert_eq!(self.k3s.exit_status(), None, "the agent exited");
            let connections = self.host.loopback_connections(BALANCER_PORT);
            !connections.is_empty() && connections.iter().all(|c| c.acceptor == "hawser")
        });
        self.host.wait_until_hawser_reports_protection();
    }
}
